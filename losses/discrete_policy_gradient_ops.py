"""Policy-gradient losses for softmax policies.

`policy_logits` is a tensor [..., A] or a nest of them, one for each independent head, and `actions`
is nested alike. A logit of -inf marks an illegal action.
"""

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
from greenroom.losses.indexing_ops import action_log_probs, softmax_entropy
from greenroom.losses.masking import Mask
from greenroom.losses.value_ops import baseline_loss

DiscretePolicyEntropyExtra = EntropyExtra
SequenceAdvantageActorCriticExtra = ActorCriticExtra


@no_autograph
def discrete_policy_entropy_loss(
    policy_logits: Nest,
    normalise: bool = False,
    name: str = "discrete_policy_entropy_loss",
    weights: TensorLike | None = None,
) -> LossOutput:
    """Returns minus the `entropy` [...] of all heads; with `normalise`, as a share of its maximum."""
    with checked("discrete_policy_entropy_loss", name) as check:
        return _entropy_loss(check, policy_logits, normalise, "*", check.mask("weights", weights, "*"))


@no_autograph
def discrete_policy_gradient(
    policy_logits: Nest,
    actions: Nest,
    action_values: TensorLike,
    name: str = "discrete_policy_gradient",
    weights: TensorLike | None = None,
) -> tf.Tensor:
    """Returns -log π(actions) * action_values, as [...]. `action_values` gets no gradient."""
    with checked("discrete_policy_gradient", name) as check:
        return _gradient_loss(check, policy_logits, actions, action_values, weights, "*")


@no_autograph
def discrete_policy_gradient_loss(
    policy_logits: Nest,
    actions: Nest,
    action_values: TensorLike,
    name: str = "discrete_policy_gradient_loss",
    weights: TensorLike | None = None,
) -> tf.Tensor:
    """Returns `discrete_policy_gradient` of a [T, B] sequence summed over time, as [B]."""
    with checked("discrete_policy_gradient_loss", name) as check:
        return tf.reduce_sum(_gradient_loss(check, policy_logits, actions, action_values, weights, "TB"), 0)


@no_autograph
def sequence_advantage_actor_critic_loss(
    policy_logits: Nest,
    baseline_values: TensorLike,
    actions: Nest,
    rewards: TensorLike,
    pcontinues: TensorLike,
    bootstrap_value: TensorLike,
    lambda_: TensorLike = 1,
    entropy_cost: TensorLike | None = None,
    baseline_cost: TensorLike = 1,
    normalise_entropy: bool = False,
    name: str = "SequenceAdvantageActorCriticLoss",
    weights: TensorLike | None = None,
) -> LossOutput:
    """Returns the A2C loss [B]: the policy gradient on the errors of `td_lambda`, its loss, and entropy.

    `policy_logits` is [T, B, A], `actions` [T, B], the costs are scalars, and the rest is as in
    `td_lambda`. The extras `advantages` and `discounted_returns` are [T, B]. The others are [B] and
    include their costs; `entropy` and `entropy_loss` are None without `entropy_cost`.
    """
    with checked("sequence_advantage_actor_critic_loss", name) as check:
        values = check.floats("baseline_values", baseline_values, "TB")
        valid = check.mask("weights", weights, "TB")
        return actor_critic_loss(
            check,
            baseline_loss(check, values, rewards, pcontinues, bootstrap_value, lambda_, valid),
            baseline_cost,
            _log_probs(check, policy_logits, actions, "TB", valid),
            lambda: _entropy_loss(check, policy_logits, normalise_entropy, "TB", valid),
            entropy_cost,
        )


def _head_logits(check: Arguments, path: str, logits: TensorLike, batch: str) -> tf.Tensor:
    check.forget("A")
    return check.floats(f"policy_logits{path}", logits, batch + "A")


def _log_probs(check: Arguments, policy_logits: Nest, actions: Nest, batch: str, valid: Mask) -> tf.Tensor:
    return tf.add_n(
        [
            action_log_probs(
                _head_logits(check, path, logits, batch),
                check.integers(f"actions{path}", taken, batch),
                valid,
            )
            for path, logits, taken in heads_with_actions(check, "policy_logits", policy_logits, actions)
        ]
    )


def _gradient_loss(
    check: Arguments,
    policy_logits: Nest,
    actions: Nest,
    action_values: TensorLike,
    weights: TensorLike | None,
    batch: str,
) -> tf.Tensor:
    valid = check.mask("weights", weights, batch)
    log_probs = _log_probs(check, policy_logits, actions, batch, valid)
    return score_loss(log_probs, check.floats("action_values", action_values, batch), valid)


def _entropy_loss(
    check: Arguments, policy_logits: Nest, normalise: bool, batch: str, valid: Mask
) -> LossOutput:
    all_logits = [_head_logits(check, *head, batch) for head in heads(check, "policy_logits", policy_logits)]
    entropy = tf.add_n([softmax_entropy(logits, valid) for logits in all_logits])
    if not normalise:
        return LossOutput(-entropy, EntropyExtra(entropy))
    action_counts = tf.cast([tf.shape(logits)[-1] for logits in all_logits], entropy.dtype)
    return LossOutput(
        -tf.math.divide_no_nan(entropy, tf.reduce_sum(tf.math.log(action_counts))), EntropyExtra(entropy)
    )
