"""Policy-gradient losses for any distribution.

`policies` is an object with `log_prob`, `entropy`, `batch_shape` and `event_shape`, or a nest of them,
one for each independent head, and `actions` is nested alike. `policy_vars` is accepted and not used.

`weights` hides the actions at padding, but cannot reach into a distribution: its parameters must
be finite there for their gradients to be 0.
"""

from collections.abc import Callable

import tensorflow as tf

from greenroom.losses.actor_critic import (
    ActorCriticExtra,
    EntropyExtra,
    actor_critic_loss,
    heads,
    heads_with_actions,
    score_loss,
)
from greenroom.losses.arguments import Arguments, Nest, TensorLike, checked, no_autograph
from greenroom.losses.base_ops import LossOutput
from greenroom.losses.masking import Mask, keep
from greenroom.losses.value_ops import baseline_loss

PolicyEntropyExtra = EntropyExtra
SequenceA2CExtra = ActorCriticExtra
type ScaleOp = Callable[[Nest], TensorLike]


@no_autograph
def policy_gradient(
    policies: Nest,
    actions: Nest,
    action_values: TensorLike,
    policy_vars: Nest = None,
    name: str = "policy_gradient",
    weights: TensorLike | None = None,
) -> tf.Tensor:
    """Returns -log π(actions) * action_values, as [...]. Only the policies get a gradient."""
    with checked("policy_gradient", name) as check:
        return _gradient_loss(check, policies, actions, action_values, weights, "*")


@no_autograph
def policy_gradient_loss(
    policies: Nest,
    actions: Nest,
    action_values: TensorLike,
    policy_vars: Nest = None,
    name: str = "policy_gradient_loss",
    weights: TensorLike | None = None,
) -> tf.Tensor:
    """Returns `policy_gradient` of a [T, B] sequence summed over time, as [B]."""
    with checked("policy_gradient_loss", name) as check:
        return tf.reduce_sum(_gradient_loss(check, policies, actions, action_values, weights, "TB"), 0)


@no_autograph
def policy_entropy_loss(
    policies: Nest,
    policy_vars: Nest = None,
    scale_op: ScaleOp | None = None,
    name: str = "policy_entropy_loss",
    weights: TensorLike | None = None,
) -> LossOutput:
    """Returns minus the `entropy` [...] of all heads, times `scale_op(policies)` if that is given."""
    with checked("policy_entropy_loss", name) as check:
        return _entropy_loss(check, policies, scale_op, "*", check.mask("weights", weights, "*"))


@no_autograph
def sequence_a2c_loss(
    policies: Nest,
    baseline_values: TensorLike,
    actions: Nest,
    rewards: TensorLike,
    pcontinues: TensorLike,
    bootstrap_value: TensorLike,
    policy_vars: Nest = None,
    lambda_: TensorLike = 1,
    entropy_cost: TensorLike | None = None,
    baseline_cost: TensorLike = 1,
    entropy_scale_op: ScaleOp | None = None,
    name: str = "SequenceA2CLoss",
    weights: TensorLike | None = None,
) -> LossOutput:
    """`sequence_advantage_actor_critic_loss` for distributions whose batch shape is [T, B]."""
    with checked("sequence_a2c_loss", name) as check:
        values = check.floats("baseline_values", baseline_values, "TB")
        valid = check.mask("weights", weights, "TB")
        return actor_critic_loss(
            check,
            baseline_loss(check, values, rewards, pcontinues, bootstrap_value, lambda_, valid),
            baseline_cost,
            _log_probs(check, policies, actions, "TB", valid),
            lambda: _entropy_loss(check, policies, entropy_scale_op, "TB", valid),
            entropy_cost,
        )


def _log_probs(check: Arguments, policies: Nest, actions: Nest, batch: str, valid: Mask) -> tf.Tensor:
    log_probs = []
    for path, policy, taken in heads_with_actions(check, "policies", policies, actions):
        # A distribution would broadcast an action, or itself, that lacks an axis.
        check.forget("EFGH")
        taken = check.tensor(f"actions{path}", taken, batch + "EFGH"[: len(policy.event_shape)])
        expected = tf.TensorShape(policy.batch_shape).concatenate(policy.event_shape)
        check.require(
            taken.shape.is_compatible_with(expected),
            f"actions{path} has shape {list(taken.shape)}, but policies{path} has shape {list(expected)}",
        )
        # One half is inside the support of the usual continuous distributions, where 0 is on its edge.
        taken = keep(valid, tf.stop_gradient(taken), fill=0.5 if taken.dtype.is_floating else 0)
        log_probs.append(check.floats(f"policies{path}.log_prob", policy.log_prob(taken), batch))
    return keep(valid, tf.add_n(log_probs))


def _gradient_loss(
    check: Arguments,
    policies: Nest,
    actions: Nest,
    action_values: TensorLike,
    weights: TensorLike | None,
    batch: str,
) -> tf.Tensor:
    action_values = check.floats("action_values", action_values, batch)
    valid = check.mask("weights", weights, batch)
    return score_loss(_log_probs(check, policies, actions, batch, valid), action_values, valid)


def _entropy_loss(
    check: Arguments, policies: Nest, scale_op: ScaleOp | None, batch: str, valid: Mask
) -> LossOutput:
    entropies = [
        check.floats(f"policies{path}.entropy", policy.entropy(), batch)
        for path, policy in heads(check, "policies", policies)
    ]
    entropy = keep(valid, tf.add_n(entropies))
    scale = 1 if scale_op is None else check.floats("the entropy scale", scale_op(policies), "", batch)
    return LossOutput(keep(valid, -scale * entropy), EntropyExtra(entropy))
