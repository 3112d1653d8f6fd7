"""V-trace (Espeholt et al., 2018)."""

from typing import NamedTuple

import tensorflow as tf

from greenroom.losses.arguments import Arguments, TensorLike, checked, no_autograph
from greenroom.losses.indexing_ops import action_log_probs
from greenroom.losses.masking import keep, pad_rank, shift
from greenroom.losses.off_policy import Steps, checked_steps
from greenroom.losses.scan import backward_scan, discounted


class VTraceReturns(NamedTuple):
    vs: tf.Tensor
    pg_advantages: tf.Tensor


class VTraceFromLogitsReturns(NamedTuple):
    vs: tf.Tensor
    pg_advantages: tf.Tensor
    log_rhos: tf.Tensor
    behaviour_action_log_probs: tf.Tensor
    target_action_log_probs: tf.Tensor


@no_autograph
def vtrace_from_importance_weights(
    log_rhos: TensorLike,
    discounts: TensorLike,
    rewards: TensorLike,
    values: TensorLike,
    bootstrap_value: TensorLike,
    clip_rho_threshold: TensorLike | None = 1.0,
    clip_pg_rho_threshold: TensorLike | None = 1.0,
    name: str = "vtrace_from_importance_weights",
    weights: TensorLike | None = None,
    lambda_: TensorLike = 1.0,
) -> VTraceReturns:
    """Returns value targets and policy-gradient advantages, shaped as `values` and without gradient.

    With δ[t] = r[t] + γ[t] * V[t + 1] - V[t] and e = vs - V:

        e[t] = min(ρ[t], clip_rho) * δ[t] + γ[t] * λ[t] * min(ρ[t], 1) * e[t + 1]
        pg_advantages[t] = min(ρ[t], clip_pg_rho) * (δ[t] + γ[t] * λ[t] * e[t + 1])

    Args:
        log_rhos, discounts: [T, B, ...]; an axis after B may have size 1. ρ is target / behaviour.
        rewards, values: [T, B, ...].
        bootstrap_value: [B, ...].
        clip_rho_threshold, clip_pg_rho_threshold: scalars, or None for no clipping.
        weights: [T, B], 0 for padding.
        lambda_: scalar, shaped as `discounts` may be, or [...] for one λ per value head.
    """
    with checked("vtrace_from_importance_weights", name) as check:
        steps = checked_steps(check, discounts, rewards, values, bootstrap_value, lambda_, weights)
        log_rhos = keep(steps.valid, check.floats("log_rhos", log_rhos, "TB~"))
        return _vtrace(check, steps, log_rhos, clip_rho_threshold, clip_pg_rho_threshold)


@no_autograph
def vtrace_from_logits(
    behaviour_policy_logits: TensorLike,
    target_policy_logits: TensorLike,
    actions: TensorLike,
    discounts: TensorLike,
    rewards: TensorLike,
    values: TensorLike,
    bootstrap_value: TensorLike,
    clip_rho_threshold: TensorLike | None = 1.0,
    clip_pg_rho_threshold: TensorLike | None = 1.0,
    name: str = "vtrace_from_logits",
    weights: TensorLike | None = None,
    lambda_: TensorLike = 1.0,
) -> VTraceFromLogitsReturns:
    """`vtrace_from_importance_weights` for softmax policies: logits [T, B, A] and `actions` [T, B].

    It also returns `log_rhos` and both log-probabilities, which are [T, B] and carry gradients.
    """
    with checked("vtrace_from_logits", name) as check:
        steps = checked_steps(check, discounts, rewards, values, bootstrap_value, lambda_, weights)
        behaviour_logits = check.floats("behaviour_policy_logits", behaviour_policy_logits, "TBA")
        target_logits = check.floats("target_policy_logits", target_policy_logits, "TBA")
        actions = check.integers("actions", actions, "TB")
        behaviour = action_log_probs(behaviour_logits, actions, steps.valid)
        target = action_log_probs(target_logits, actions, steps.valid)
        log_rhos = target - behaviour
        per_head = pad_rank(log_rhos, steps.values.shape.rank)
        vs, advantages = _vtrace(check, steps, per_head, clip_rho_threshold, clip_pg_rho_threshold)
        return VTraceFromLogitsReturns(vs, advantages, log_rhos, behaviour, target)


@no_autograph
def log_probs_from_logits_and_actions(policy_logits: TensorLike, actions: TensorLike) -> tf.Tensor:
    """Returns log π(actions), as [T, B], for `policy_logits` [T, B, A]."""
    with checked("log_probs_from_logits_and_actions") as check:
        logits = check.floats("policy_logits", policy_logits, "TBA")
        return action_log_probs(logits, check.integers("actions", actions, "TB"))


def _vtrace(
    check: Arguments,
    steps: Steps,
    log_rhos: tf.Tensor,
    clip_rho: TensorLike | None,
    clip_pg_rho: TensorLike | None,
) -> VTraceReturns:
    rhos = tf.exp(tf.stop_gradient(log_rhos))

    def clipped_rhos(argument: str, threshold: TensorLike | None) -> tf.Tensor:
        if threshold is None:
            return rhos
        return tf.minimum(rhos, tf.stop_gradient(check.floats(argument, threshold, "")))

    deltas = steps.one_step_returns - steps.values
    decay = steps.discounts * steps.lambda_
    errors = backward_scan(clipped_rhos("clip_rho_threshold", clip_rho) * deltas, decay * tf.minimum(rhos, 1))
    advantages = deltas + discounted(decay, shift(errors))
    return VTraceReturns(
        steps.values + errors, clipped_rhos("clip_pg_rho_threshold", clip_pg_rho) * advantages
    )
