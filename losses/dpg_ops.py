"""The deterministic policy gradient (Silver et al., 2014)."""

from typing import NamedTuple

import tensorflow as tf

from greenroom.losses.arguments import TensorLike, checked, no_autograph
from greenroom.losses.base_ops import LossOutput


class DPGExtra(NamedTuple):
    q_max: tf.Tensor
    a_max: tf.Tensor
    dqda: tf.Tensor


@no_autograph
def dpg(
    q_max: tf.Tensor,
    a_max: tf.Tensor,
    dqda_clipping: TensorLike | None = None,
    clip_norm: bool = False,
    name: str = "DpgLearning",
    tape: tf.GradientTape | None = None,
) -> LossOutput:
    """Returns a loss [...] whose gradient for `a_max` is -dq/da, and which gives the critic none.

    Args:
        q_max: [...] or [..., 1], the critic's value, computed from `a_max`.
        a_max: [..., D], the policy's action.
        dqda_clipping: a positive bound on each element of dq/da, or on its norm with `clip_norm`.
        tape: a tape that has watched `a_max` and recorded `q_max`. Only graphs can do without.
    """
    with checked("dpg", name) as check:
        actions = check.floats("a_max", a_max, "*D")
        check.floats("q_max", q_max, "*", "*1")
        if tape is None:
            check.require(not tf.executing_eagerly(), "eager execution needs the tape that recorded q_max")
            [dqda] = tf.gradients(q_max, [a_max])
        else:
            dqda = tape.gradient(q_max, a_max)
        check.require(dqda is not None, "q_max does not depend on a_max, or the tape did not watch a_max")
        dqda = tf.convert_to_tensor(dqda)
        if dqda_clipping is not None:
            positive = tf.is_tensor(dqda_clipping) or dqda_clipping > 0
            check.require(positive, f"dqda_clipping must be positive, not {dqda_clipping}")
            bound = check.floats("dqda_clipping", dqda_clipping, "")
            dqda = tf.clip_by_norm(dqda, bound, [-1]) if clip_norm else tf.clip_by_value(dqda, -bound, bound)
        # The bracket is exactly 0, so a slope that is tiny beside the action is not rounded away.
        error = tf.stop_gradient(dqda) + (tf.stop_gradient(actions) - actions)
        return LossOutput(0.5 * tf.reduce_sum(tf.square(error), -1), DPGExtra(q_max, a_max, dqda))
