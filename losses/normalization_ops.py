"""Statistics over the real entries of a padded batch.

`weights` has the leading axes of `values`, such as [T, B] for [T, B, K], and is 0 for padding.
By default the axes of `weights` are reduced and the others stay; without weights, all are reduced.
"""

from collections.abc import Sequence

import tensorflow as tf

from greenroom.losses.arguments import Arguments, TensorLike, checked, no_autograph
from greenroom.losses.masking import keep, pad_rank

type Axis = int | Sequence[int] | None


@no_autograph
def masked_mean(values: TensorLike, weights: TensorLike | None, axis: Axis = None) -> tf.Tensor:
    """Returns the mean of the real entries, or 0 where there are none."""
    with checked("masked_mean") as check:
        sample = _Sample(check, values, weights, axis)
        return tf.squeeze(sample.mean(sample.values), sample.axes)


@no_autograph
def masked_moments(
    values: TensorLike, weights: TensorLike | None, axis: Axis = None
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the mean and the population variance of the real entries, or 0 where there are none."""
    with checked("masked_moments") as check:
        sample = _Sample(check, values, weights, axis)
        mean, _, variance = sample.moments()
        return tf.squeeze(mean, sample.axes), tf.squeeze(variance, sample.axes)


@no_autograph
def normalize(
    values: TensorLike, weights: TensorLike | None = None, axis: Axis = None, epsilon: float = 1e-8
) -> tf.Tensor:
    """Returns (values - mean) / sqrt(variance + epsilon²) by the masked moments, and 0 at padding."""
    with checked("normalize") as check:
        _, deviations, variance = _Sample(check, values, weights, axis).moments()
        return deviations * tf.math.rsqrt(variance + epsilon**2)


class _Sample:
    """Checked values with their mask. Statistics keep the reduced axes, at size one."""

    def __init__(self, check: Arguments, values: TensorLike, weights: TensorLike | None, axis: Axis) -> None:
        values = check.floats("values", values, "*")
        rank = values.shape.rank
        weights = tf.ones_like(values, tf.bool) if weights is None else tf.convert_to_tensor(weights)
        leading = "TBCDEFGH"[: min(rank, weights.shape.rank or 0)]
        check.forget("*")
        self.values = check.tensor("values", values, leading + "*")
        self._valid = check.mask("weights", weights, leading)
        axes = range(len(leading)) if axis is None else tf.nest.flatten(axis)
        check.require(
            all(-rank <= each < rank for each in axes), f"values of rank {rank} have no axis {axis}"
        )
        self.axes = [each % rank for each in axes]
        # Counted in integers, which stay exact where a sum of float ones would not.
        ones = tf.cast(pad_rank(self._valid, rank), tf.int32)
        if any(each >= len(leading) for each in self.axes):
            ones = tf.broadcast_to(ones, tf.shape(values))
        self._count = tf.cast(tf.maximum(tf.reduce_sum(ones, self.axes, keepdims=True), 1), values.dtype)

    def mean(self, values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(keep(self._valid, values), self.axes, keepdims=True) / self._count

    def moments(self) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns the mean, the deviations from it and the variance."""
        rough_mean = tf.stop_gradient(self.mean(self.values))
        # Removes the rounding error of the first sum, which far from zero can exceed the spread.
        correction = self.mean(self.values - rough_mean)
        deviations = keep(self._valid, self.values - rough_mean - correction)
        return rough_mean + correction, deviations, self.mean(tf.square(deviations))
