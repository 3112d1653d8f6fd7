"""What every loss on replayed unrolls does: weigh them by importance, and give them new priorities."""

from __future__ import annotations

from greenroom.core.config import Config
from greenroom.core.errors import UsageError
from greenroom.core.rollout import Rollout
from greenroom.learner.algorithm import Loss, Step
from greenroom.learner.deferred import losses, tf

SHARE_OF_LARGEST_ERROR = 0.9  # A mean alone would hide one surprising step in a long unroll.


def check_replays(config: Config) -> None:
    """For an algorithm that learns one value from replay."""
    if not config.replay_size:
        raise UsageError(f"{config.algo} learns from replay, so replay_size cannot be 0.")
    check_one_value(config)


def check_one_value(config: Config) -> None:
    if len({*config.discount}) > 1 or len({*config.lambda_}) > 1:
        raise UsageError(f"{config.algo} has no baselines, so it takes one discount and one lambda.")


def replayed_loss(
    name: str,
    step_losses: tf.Tensor,
    errors: tf.Tensor,
    values: tf.Tensor,
    rollout: Rollout,
    step: Step,
    error_unit: tf.Tensor | float = 1.0,
) -> Loss:
    """Takes each step's loss, size of error and predicted value, all [T, B]."""
    weights = rollout.weights
    largest, mean = tf.reduce_max(errors * weights, 0), losses.masked_mean(errors, weights, axis=0)
    return Loss(
        terms={name: losses.masked_mean(step_losses * step.targets["importance"], weights)},
        statistics={
            "q_value": losses.masked_mean(values, weights),
            "td_error": losses.masked_mean(errors, weights) * error_unit,
        },
        priorities=SHARE_OF_LARGEST_ERROR * largest + (1 - SHARE_OF_LARGEST_ERROR) * mean,
    )
