"""What every loss on replayed unrolls does: weigh them by importance, and give them new priorities."""

import tensorflow as tf

from greenroom import losses
from greenroom.core.rollout import Rollout
from greenroom.learner.algorithm import Loss, Step

SHARE_OF_LARGEST_ERROR = 0.9  # A mean alone would hide one surprising step in a long unroll.


def replayed_loss(
    name: str, step_losses: tf.Tensor, errors: tf.Tensor, values: tf.Tensor, rollout: Rollout, step: Step
) -> Loss:
    """Takes each step's loss, size of error and predicted value, all [T, B]."""
    weights = rollout.weights
    largest, mean = tf.reduce_max(errors * weights, 0), losses.masked_mean(errors, weights, axis=0)
    return Loss(
        terms={name: losses.masked_mean(step_losses * step.targets["importance"], weights)},
        statistics={
            "q_value": losses.masked_mean(values, weights),
            "td_error": losses.masked_mean(errors, weights),
        },
        priorities=SHARE_OF_LARGEST_ERROR * largest + (1 - SHARE_OF_LARGEST_ERROR) * mean,
    )
