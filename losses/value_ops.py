"""Losses for state values."""

from typing import NamedTuple

import tensorflow as tf

from greenroom.losses.arguments import Arguments, TensorLike, checked, no_autograph
from greenroom.losses.base_ops import LossOutput
from greenroom.losses.masking import Mask, keep, successors
from greenroom.losses.regression import TDExtra as TDExtra
from greenroom.losses.regression import regress
from greenroom.losses.scan import discounted
from greenroom.losses.sequence_ops import lambda_returns


class TDLambdaExtra(NamedTuple):
    temporal_differences: tf.Tensor
    discounted_returns: tf.Tensor


class MultiBaselineExtra(NamedTuple):
    temporal_differences: tf.Tensor
    discounted_returns: tf.Tensor
    head_losses: tf.Tensor


@no_autograph
def td_learning(
    v_tm1: TensorLike, r_t: TensorLike, pcont_t: TensorLike, v_t: TensorLike, name: str = "TDLearning"
) -> LossOutput:
    """Regresses v_tm1 on r_t + pcont_t * v_t. The arguments, the loss and its `TDExtra` are [B]."""
    with checked("td_learning", name) as check:
        v_tm1 = check.floats("v_tm1", v_tm1, "B")
        return regress(v_tm1, one_step_return(check, r_t, pcont_t, check.floats("v_t", v_t, "B")))


@no_autograph
def qv_max(
    v_tm1: TensorLike, r_t: TensorLike, pcont_t: TensorLike, q_t: TensorLike, name: str = "QVMAX"
) -> LossOutput:
    """Regresses v_tm1 on r_t + pcont_t * max q_t. `q_t` is [B, A]; the rest is as in `td_learning`."""
    with checked("qv_max", name) as check:
        v_tm1 = check.floats("v_tm1", v_tm1, "B")
        v_t = tf.reduce_max(check.floats("q_t", q_t, "BA"), -1)
        return regress(v_tm1, one_step_return(check, r_t, pcont_t, v_t))


@no_autograph
def generalized_lambda_returns(
    rewards: TensorLike,
    pcontinues: TensorLike,
    values: TensorLike,
    bootstrap_value: TensorLike,
    lambda_: TensorLike = 1,
    name: str = "generalized_lambda_returns",
    weights: TensorLike | None = None,
) -> tf.Tensor:
    """Returns the λ-returns that `td_lambda` regresses on, as [T, B] without gradient."""
    with checked("generalized_lambda_returns", name) as check:
        values = check.floats("values", values, "TB")
        valid = check.mask("weights", weights, "TB")
        baseline = baseline_loss(check, values, rewards, pcontinues, bootstrap_value, lambda_, valid)
        return baseline.extra.discounted_returns


@no_autograph
def td_lambda(
    state_values: TensorLike,
    rewards: TensorLike,
    pcontinues: TensorLike,
    bootstrap_value: TensorLike,
    lambda_: TensorLike = 1,
    name: str = "BaselineLoss",
    weights: TensorLike | None = None,
) -> LossOutput:
    """Regresses V[t] on G[t] = r[t] + p[t] * ((1 - λ[t]) * V[t + 1] + λ[t] * G[t + 1]).

    Args:
        state_values: [T, B]; row t is the value of the state that step t leaves.
        rewards, pcontinues: [T, B], the reward and the discount that follow it.
        bootstrap_value: [B], the value of the state that the last step arrives in.
        lambda_: scalar or [T, B].
        weights: [T, B], 0 for padding.

    Returns:
        The loss [B], half the squared errors summed over time. `temporal_differences` (G - V, the
        generalised advantage estimate) and `discounted_returns` (G) are [T, B].
    """
    with checked("td_lambda", name) as check:
        state_values = check.floats("state_values", state_values, "TB")
        valid = check.mask("weights", weights, "TB")
        return baseline_loss(check, state_values, rewards, pcontinues, bootstrap_value, lambda_, valid)


@no_autograph
def multi_baseline_td_lambda(
    state_values: TensorLike,
    rewards: TensorLike,
    pcontinues: TensorLike,
    bootstrap_value: TensorLike,
    discount: TensorLike = 1.0,
    lambda_: TensorLike = 1.0,
    scale: TensorLike = 1.0,
    weights: TensorLike | None = None,
) -> LossOutput:
    """`td_lambda` for K value heads, each with its own reward, discount, λ and loss scale.

    Args:
        state_values, rewards: [T, B, K].
        pcontinues: [T, B], shared by the heads and multiplied by `discount`.
        bootstrap_value: [B, K].
        discount, lambda_, scale: each scalar, [K] or [T, B, K].
        weights: [T, B], 0 for padding.

    Returns:
        The loss [B], which is the sum of `head_losses` [B, K]. Those include `scale`;
        `temporal_differences` and `discounted_returns` [T, B, K] do not.
    """
    with checked("multi_baseline_td_lambda") as check:
        state_values = check.floats("state_values", state_values, "TBK")
        rewards = check.floats("rewards", rewards, "TBK")
        pcontinues = check.floats("pcontinues", pcontinues, "TB")
        next_values = successors(state_values, check.floats("bootstrap_value", bootstrap_value, "BK"))
        discount = check.floats("discount", discount, "", "K", "TBK")
        lambda_ = check.floats("lambda_", lambda_, "", "K", "TBK")
        scale = check.floats("scale", scale, "", "K", "TBK")
        valid = check.mask("weights", weights, "TB")
        returns = lambda_returns(rewards, pcontinues[..., None] * discount, next_values, lambda_, valid)
        losses, (returns, errors) = regress(state_values, returns, valid)
        head_losses = tf.reduce_sum(losses * (keep(valid, scale) if scale.shape.rank == 3 else scale), 0)
        return LossOutput(tf.reduce_sum(head_losses, -1), MultiBaselineExtra(errors, returns, head_losses))


def one_step_return(check: Arguments, r_t: TensorLike, pcont_t: TensorLike, v_t: tf.Tensor) -> tf.Tensor:
    return check.floats("r_t", r_t, "B") + discounted(check.floats("pcont_t", pcont_t, "B"), v_t)


def baseline_loss(
    check: Arguments,
    values: tf.Tensor,
    rewards: TensorLike,
    pcontinues: TensorLike,
    bootstrap_value: TensorLike,
    lambda_: TensorLike,
    valid: Mask,
) -> LossOutput:
    """`td_lambda`, with its errors reported in the name of the caller."""
    rewards = check.floats("rewards", rewards, "TB")
    pcontinues = check.floats("pcontinues", pcontinues, "TB")
    next_values = successors(values, check.floats("bootstrap_value", bootstrap_value, "B"))
    lambda_ = check.floats("lambda_", lambda_, "", "TB")
    returns = lambda_returns(rewards, pcontinues, next_values, lambda_, valid)
    losses, (returns, errors) = regress(values, returns, valid)
    return LossOutput(tf.reduce_sum(losses, 0), TDLambdaExtra(errors, returns))
