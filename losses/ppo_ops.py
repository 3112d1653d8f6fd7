"""The clipped surrogate loss of proximal policy optimisation."""

from typing import NamedTuple

import tensorflow as tf

from greenroom.losses.arguments import TensorLike, checked, no_autograph
from greenroom.losses.base_ops import LossOutput
from greenroom.losses.masking import keep


class PPOExtra(NamedTuple):
    ratios: tf.Tensor
    clipped: tf.Tensor
    approx_kl: tf.Tensor


@no_autograph
def clipped_ppo_loss(
    log_probs: TensorLike,
    behaviour_log_probs: TensorLike,
    advantages: TensorLike,
    clip: TensorLike = 0.2,
    weights: TensorLike | None = None,
) -> LossOutput:
    """Returns -min(ρ * A, clip(ρ, 1 - clip, 1 + clip) * A), with ρ = exp(log_probs - behaviour_log_probs).

    `clip` is a scalar. The other arguments and all results have one shape, and only `log_probs` gets a
    gradient. The extras are `ratios` (ρ), `clipped` (1 where ρ is outside the range) and `approx_kl`
    (ρ - 1 - log ρ, whose mean estimates KL(behaviour ‖ policy)).
    """
    with checked("clipped_ppo_loss") as check:
        log_probs = check.floats("log_probs", log_probs, "*")
        behaviour_log_probs = check.floats("behaviour_log_probs", behaviour_log_probs, "*")
        advantages = check.floats("advantages", advantages, "*")
        clip = tf.stop_gradient(check.floats("clip", clip, ""))
        valid = check.mask("weights", weights, "*")
        advantages = tf.stop_gradient(keep(valid, advantages))
        log_ratios = keep(valid, log_probs - tf.stop_gradient(behaviour_log_probs))
        # Clipping the logarithm keeps the gradient at 0, not NaN, where a clipped ratio overflows.
        low, high = tf.math.log1p(-tf.minimum(clip, 1)), tf.math.log1p(clip)
        pessimistic = tf.where(advantages >= 0, tf.minimum(log_ratios, high), tf.maximum(log_ratios, low))
        extra = PPOExtra(
            ratios=keep(valid, tf.exp(log_ratios)),
            clipped=tf.cast((log_ratios < low) | (log_ratios > high), log_ratios.dtype),
            approx_kl=tf.math.expm1(log_ratios) - log_ratios,
        )
        return LossOutput(-tf.exp(pessimistic) * advantages, extra)
