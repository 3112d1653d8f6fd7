"""Retrace for discrete actions (Munos et al., 2016)."""

from typing import NamedTuple

import tensorflow as tf

from greenroom.losses.action_value_ops import taken_value
from greenroom.losses.arguments import TensorLike, checked
from greenroom.losses.base_ops import LossOutput
from greenroom.losses.indexing_ops import expectation, pick
from greenroom.losses.masking import Mask, bootstrapping, both, followed, keep
from greenroom.losses.scan import backward_scan, discounted


class RetraceCoreExtra(NamedTuple):
    retrace_weights: tf.Tensor
    target: tf.Tensor


def retrace(
    lambda_: TensorLike,
    qs: TensorLike,
    targnet_qs: TensorLike,
    actions: TensorLike,
    rewards: TensorLike,
    pcontinues: TensorLike,
    target_policy_probs: TensorLike,
    behaviour_policy_probs: TensorLike,
    stop_targnet_gradients: bool = True,
    name: str | None = None,
    weights: TensorLike | None = None,
) -> LossOutput:
    """`retrace_core` for sequences whose row t all belongs to state t. The loss is [T - 1, B].

    The last row serves only as a bootstrap: its reward, pcontinue, λ and weight are not used.

    Args:
        lambda_: scalar or [T, B].
        qs, targnet_qs, target_policy_probs: [T, B, A].
        actions, rewards, pcontinues, behaviour_policy_probs: [T, B].
        stop_targnet_gradients: whether the target is held fixed.
        weights: [T, B], 0 for padding.
    """
    with checked("retrace", name) as check:
        qs = check.floats("qs", qs, "TBA")
        actions = check.integers("actions", actions, "TB")
        lambda_ = check.floats("lambda_", lambda_, "", "TB")
        valid = check.mask("weights", weights, "TB")
        loss, _ = _retrace(
            lambda_[:-1] if lambda_.shape.rank else lambda_,
            pick(qs[:-1], actions[:-1]),
            check.floats("rewards", rewards, "TB")[:-1],
            check.floats("pcontinues", pcontinues, "TB")[:-1],
            check.floats("target_policy_probs", target_policy_probs, "TBA")[1:],
            check.floats("behaviour_policy_probs", behaviour_policy_probs, "TB")[1:],
            check.floats("targnet_qs", targnet_qs, "TBA")[1:],
            actions[1:],
            stop_targnet_gradients,
            None if valid is None else valid[:-1],
        )
        return LossOutput(loss, None)


def retrace_core(
    lambda_: TensorLike,
    q_tm1: TensorLike,
    a_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    target_policy_t: TensorLike,
    behaviour_policy_t: TensorLike,
    targnet_q_t: TensorLike,
    a_t: TensorLike,
    stop_targnet_gradients: bool = True,
    name: str | None = None,
    weights: TensorLike | None = None,
) -> LossOutput:
    """Regresses q_tm1[a_tm1] on G[t] = r_t + pcont_t * (Σ π * Q + c * (G[t + 1] - Q[a_t])).

    Here π is `target_policy_t`, Q is `targnet_q_t` and c = λ * min(1, π[a_t] / behaviour_policy_t).

    Args:
        lambda_: scalar or [T, B].
        q_tm1, target_policy_t, targnet_q_t: [T, B, A].
        a_tm1, r_t, pcont_t, a_t: [T, B].
        behaviour_policy_t: [T, B], the probability with which a_t was taken.
        stop_targnet_gradients: whether the target is held fixed.
        weights: [T, B], 0 for padding. Where a trace ends, a_t and its probability are not read.

    Returns:
        Half the squared error, with the extras `retrace_weights` (c) and `target` (G), all [T, B].
    """
    with checked("retrace_core", name) as check:
        taken = taken_value(check, q_tm1, a_tm1, "TB")
        return _retrace(
            check.floats("lambda_", lambda_, "", "TB"),
            taken,
            check.floats("r_t", r_t, "TB"),
            check.floats("pcont_t", pcont_t, "TB"),
            check.floats("target_policy_t", target_policy_t, "TBA"),
            check.floats("behaviour_policy_t", behaviour_policy_t, "TB"),
            check.floats("targnet_q_t", targnet_q_t, "TBA"),
            check.integers("a_t", a_t, "TB"),
            stop_targnet_gradients,
            check.mask("weights", weights, "TB"),
        )


def _retrace(
    lambda_: tf.Tensor,
    taken: tf.Tensor,
    rewards: tf.Tensor,
    pcontinues: tf.Tensor,
    next_policy: tf.Tensor,
    next_behaviour: tf.Tensor,
    next_qs: tf.Tensor,
    next_actions: tf.Tensor,
    fixed_target: bool,
    valid: Mask,
) -> LossOutput:
    bootstraps, continues = bootstrapping(valid, pcontinues), followed(valid, rewards)
    next_policy, next_qs = keep(bootstraps, next_policy), keep(bootstraps, next_qs)
    rewards, pcontinues = keep(valid, rewards), keep(valid, pcontinues)

    traced = None if valid is None else both(bootstraps, continues)
    ratios = keep(traced, pick(next_policy, next_actions)) / keep(traced, next_behaviour, fill=1)
    traces = keep(traced, lambda_ * tf.minimum(ratios, 1))
    cut_traces = keep(continues, traces)
    next_taken = pick(next_qs, next_actions)
    # An action that the target policy rules out may have the value -inf.
    next_taken = keep((cut_traces != 0) | tf.math.is_finite(next_taken), next_taken)
    terms = rewards + discounted(pcontinues, expectation(next_policy, next_qs) - cut_traces * next_taken)
    target = backward_scan(terms, discounted(pcontinues, cut_traces))
    if fixed_target:
        target = tf.stop_gradient(target)
    return LossOutput(0.5 * tf.square(target - keep(valid, taken)), RetraceCoreExtra(traces, target))
