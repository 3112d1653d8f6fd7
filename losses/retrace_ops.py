"""Retrace for discrete actions (Munos et al., 2016)."""

from typing import NamedTuple

import tensorflow as tf

from greenroom.losses.action_value_ops import taken_value
from greenroom.losses.arguments import TensorLike, checked, no_autograph
from greenroom.losses.base_ops import LossOutput
from greenroom.losses.indexing_ops import expectation, pick
from greenroom.losses.masking import Mask, bootstrapping, both, followed, keep
from greenroom.losses.scan import backward_scan, discounted


class RetraceCoreExtra(NamedTuple):
    retrace_weights: tf.Tensor
    target: tf.Tensor


class _States(NamedTuple):
    """All that Retrace needs to know of states and the actions taken in them, each [T, B]."""

    value: tf.Tensor
    taken_value: tf.Tensor
    target_prob: tf.Tensor
    behaviour_prob: tf.Tensor


@no_autograph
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
        states = _summarise(
            check.floats("target_policy_probs", target_policy_probs, "TBA"),
            check.floats("behaviour_policy_probs", behaviour_policy_probs, "TB"),
            check.floats("targnet_qs", targnet_qs, "TBA"),
            actions,
        )
        # Slicing comes after the action axis is gone, where it copies far less.
        loss, _ = _retrace(
            lambda_[:-1] if lambda_.shape.rank else lambda_,
            pick(qs, actions)[:-1],
            check.floats("rewards", rewards, "TB")[:-1],
            check.floats("pcontinues", pcontinues, "TB")[:-1],
            _States(*(field[1:] for field in states)),
            stop_targnet_gradients,
            None if valid is None else valid[:-1],
        )
        return LossOutput(loss, None)


@no_autograph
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
        next_states = _summarise(
            check.floats("target_policy_t", target_policy_t, "TBA"),
            check.floats("behaviour_policy_t", behaviour_policy_t, "TB"),
            check.floats("targnet_q_t", targnet_q_t, "TBA"),
            check.integers("a_t", a_t, "TB"),
        )
        return _retrace(
            check.floats("lambda_", lambda_, "", "TB"),
            taken,
            check.floats("r_t", r_t, "TB"),
            check.floats("pcont_t", pcont_t, "TB"),
            next_states,
            stop_targnet_gradients,
            check.mask("weights", weights, "TB"),
        )


def _summarise(policy: tf.Tensor, behaviour_prob: tf.Tensor, qs: tf.Tensor, actions: tf.Tensor) -> _States:
    return _States(expectation(policy, qs), pick(qs, actions), pick(policy, actions), behaviour_prob)


def _retrace(
    lambda_: tf.Tensor,
    taken: tf.Tensor,
    rewards: tf.Tensor,
    pcontinues: tf.Tensor,
    next_states: _States,
    fixed_target: bool,
    valid: Mask,
) -> LossOutput:
    bootstraps, continues = bootstrapping(valid, pcontinues), followed(valid, rewards)
    traced = None if valid is None else both(bootstraps, continues)
    ratios = keep(traced, next_states.target_prob) / keep(traced, next_states.behaviour_prob, fill=1)
    traces = keep(traced, lambda_ * tf.minimum(ratios, 1))

    pcontinues = keep(valid, pcontinues)
    decay = discounted(pcontinues, keep(continues, traces))
    # An action that the target policy rules out may have the value -inf.
    next_taken = keep((decay != 0) | tf.math.is_finite(next_states.taken_value), next_states.taken_value)
    terms = (
        keep(valid, rewards)
        + discounted(pcontinues, keep(bootstraps, next_states.value))
        - decay * next_taken
    )
    target = backward_scan(terms, decay)
    if fixed_target:
        target = tf.stop_gradient(target)
    return LossOutput(0.5 * tf.square(target - keep(valid, taken)), RetraceCoreExtra(traces, target))
