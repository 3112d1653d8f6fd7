"""Projection of categorical distributions, and the KL divergence of Gaussians."""

import tensorflow as tf

from greenroom.losses.arguments import TensorLike, checked, no_autograph


@no_autograph
def l2_project(z_p: TensorLike, p: TensorLike, z_q: TensorLike) -> tf.Tensor:
    """Moves the mass `p` on the atoms `z_p` to the two nearest atoms of `z_q`, in proportion to nearness.

    Args:
        z_p: [..., N], or [N] for the whole batch. Atoms outside `z_q` go to its nearer end.
        p: [..., N].
        z_q: [M], strictly increasing but not necessarily evenly spaced.

    Returns:
        [..., M].
    """
    with checked("l2_project") as check:
        p = check.floats("p", p, "*N")
        z_p = check.floats("z_p", z_p, "*N", "N")
        z_q = check.floats("z_q", z_q, "M")
        gaps = z_q[1:] - z_q[:-1]
        # After clipping nothing lies beyond the ends, so any gap will do there.
        gap_below, gap_above = (tf.pad(gaps, [side], constant_values=1) for side in ([1, 0], [0, 1]))
        offsets = tf.clip_by_value(z_p, z_q[0], z_q[-1])[..., None] - z_q
        shares = tf.nn.relu(1 - tf.where(offsets >= 0, offsets / gap_above, -offsets / gap_below))
        return tf.reduce_sum(p[..., None] * shares, -2)


@no_autograph
def factorised_kl_gaussian(
    dist1_mean: TensorLike,
    dist1_covariance_or_scale: TensorLike,
    dist2_mean: TensorLike,
    dist2_covariance_or_scale: TensorLike,
    both_diagonal: bool = False,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the parts of KL(dist1 ‖ dist2) that are due to the means and to the covariances, each [...].

    The means are [..., D]. The spreads are covariances [..., D, D], or with `both_diagonal` standard
    deviations [..., D].
    """
    with checked("factorised_kl_gaussian") as check:
        difference = check.floats("dist1_mean", dist1_mean, "*D") - check.floats(
            "dist2_mean", dist2_mean, "*D"
        )
        pattern = "*D" if both_diagonal else "*DD"
        first = check.floats("dist1_covariance_or_scale", dist1_covariance_or_scale, pattern)
        second = check.floats("dist2_covariance_or_scale", dist2_covariance_or_scale, pattern)
        # In the coordinates that whiten dist2, dist1 has the mean `offset` and the scale `ratio`.
        if both_diagonal:
            offset, diagonal = difference / second, first / second
            variances = tf.square(diagonal)
        else:
            factor = tf.linalg.cholesky(second)
            offset = tf.linalg.triangular_solve(factor, difference[..., None])[..., 0]
            ratio = tf.linalg.triangular_solve(factor, tf.linalg.cholesky(first))
            diagonal, variances = tf.linalg.diag_part(ratio), tf.reduce_sum(tf.square(ratio), -1)
        mean_part = 0.5 * tf.reduce_sum(tf.square(offset), -1)
        return mean_part, tf.reduce_sum(0.5 * (variances - 1) - tf.math.log(diagonal), -1)
