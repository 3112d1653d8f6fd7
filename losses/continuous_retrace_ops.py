"""Retrace from state values and action values, which suits continuous actions."""

from typing import NamedTuple

import tensorflow as tf

from greenroom.losses.arguments import Arguments, TensorLike, checked, no_autograph
from greenroom.losses.masking import keep, shift
from greenroom.losses.off_policy import Steps, checked_steps
from greenroom.losses.scan import backward_scan, discounted


class QTraceReturns(NamedTuple):
    qs: tf.Tensor
    importance_weights: tf.Tensor
    log_importance_weights: tf.Tensor
    truncated_importance_weights: tf.Tensor
    deltas: tf.Tensor
    vs_minus_q_xs: tf.Tensor


@no_autograph
def retrace_from_importance_weights(
    log_rhos: TensorLike,
    discounts: TensorLike,
    rewards: TensorLike,
    q_values: TensorLike,
    values: TensorLike,
    bootstrap_value: TensorLike,
    lambda_: TensorLike = 1.0,
    name: str = "retrace_from_importance_weights",
    weights: TensorLike | None = None,
) -> QTraceReturns:
    """Returns the targets `qs` for the action values, and their parts, all without gradient.

        deltas[t] = r[t] + γ[t] * V[t + 1] - Q[t]
        truncated_importance_weights[t] = c[t] = λ[t] * min(1, ρ[t + 1]), with ρ = 1 past the end
        vs_minus_q_xs[t] = qs[t] - Q[t] = deltas[t] + γ[t] * c[t] * vs_minus_q_xs[t + 1]

    Args:
        log_rhos, discounts: [T, B, ...]; an axis after B may have size 1. ρ is target / behaviour.
        rewards: [T, B, ...].
        q_values: [T, B, ...], the values of the actions taken.
        values: [T, B, ...], the expected action values under the target policy.
        bootstrap_value: [B, ...].
        lambda_: scalar, shaped as `discounts` may be, or [...] for one λ per value head.
        weights: [T, B], 0 for padding.
    """
    with checked("retrace_from_importance_weights", name) as check:
        steps = checked_steps(check, discounts, rewards, values, bootstrap_value, lambda_, weights)
        return _retrace(check, steps, check.floats("log_rhos", log_rhos, "TB~"), q_values)


@no_autograph
def retrace_from_action_log_probs(
    behaviour_action_log_probs: TensorLike,
    target_action_log_probs: TensorLike,
    discounts: TensorLike,
    rewards: TensorLike,
    q_values: TensorLike,
    values: TensorLike,
    bootstrap_value: TensorLike,
    lambda_: TensorLike = 1.0,
    name: str = "retrace_from_action_log_probs",
    weights: TensorLike | None = None,
) -> QTraceReturns:
    """`retrace_from_importance_weights` with log_rhos = target - behaviour log-probability."""
    with checked("retrace_from_action_log_probs", name) as check:
        steps = checked_steps(check, discounts, rewards, values, bootstrap_value, lambda_, weights)
        behaviour = check.floats("behaviour_action_log_probs", behaviour_action_log_probs, "TB~")
        target = check.floats("target_action_log_probs", target_action_log_probs, "TB~")
        return _retrace(check, steps, target - behaviour, q_values)


def _retrace(check: Arguments, steps: Steps, log_rhos: tf.Tensor, q_values: TensorLike) -> QTraceReturns:
    q_values = tf.stop_gradient(keep(steps.valid, check.floats("q_values", q_values, "TB*")))
    log_rhos = tf.stop_gradient(keep(steps.valid, log_rhos))
    traces = keep(steps.valid, steps.lambda_ * tf.exp(tf.minimum(shift(log_rhos), 0)))
    deltas = steps.one_step_returns - q_values
    errors = backward_scan(deltas, discounted(steps.discounts, traces))
    return QTraceReturns(
        q_values + errors, keep(steps.valid, tf.exp(log_rhos)), log_rhos, traces, deltas, errors
    )
