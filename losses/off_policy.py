"""The checked inputs that V-trace and continuous Retrace have in common."""

from typing import NamedTuple

import tensorflow as tf

from greenroom.losses.arguments import Arguments, TensorLike
from greenroom.losses.masking import Mask, keep, successors
from greenroom.losses.scan import discounted


class Steps(NamedTuple):
    """Tensors without gradient that are 0 at padding, apart from a `lambda_` with no time axis."""

    discounts: tf.Tensor
    one_step_returns: tf.Tensor
    values: tf.Tensor
    lambda_: tf.Tensor
    valid: Mask


def checked_steps(
    check: Arguments,
    discounts: TensorLike,
    rewards: TensorLike,
    values: TensorLike,
    bootstrap_value: TensorLike,
    lambda_: TensorLike,
    weights: TensorLike | None,
) -> Steps:
    values = check.floats("values", values, "TB*")
    rewards = check.floats("rewards", rewards, "TB*")
    discounts = check.floats("discounts", discounts, "TB~")
    next_values = successors(values, check.floats("bootstrap_value", bootstrap_value, "B*"))
    lambda_ = check.floats("lambda_", lambda_, "", "TB~", *(["*"] if values.shape.rank > 2 else []))
    valid = check.mask("weights", weights, "TB")
    if lambda_.shape.rank == values.shape.rank:
        lambda_ = keep(valid, lambda_)
    returns = rewards + discounted(discounts, next_values)
    discounts, returns, values = (
        tf.stop_gradient(keep(valid, each)) for each in (discounts, returns, values)
    )
    return Steps(discounts, returns, values, tf.stop_gradient(lambda_), valid)
