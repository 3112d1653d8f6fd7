"""What the policy-gradient losses share, whether policies come as logits or as distributions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf
import tree

from greenroom.losses.arguments import Arguments, Nest, TensorLike
from greenroom.losses.base_ops import LossOutput
from greenroom.losses.masking import Mask, keep


class EntropyExtra(NamedTuple):
    entropy: tf.Tensor


class ActorCriticExtra(NamedTuple):
    entropy: tf.Tensor | None
    entropy_loss: tf.Tensor | None
    baseline_loss: tf.Tensor
    policy_gradient_loss: tf.Tensor
    advantages: tf.Tensor
    discounted_returns: tf.Tensor


def heads(check: Arguments, argument: str, policies: Nest) -> list[tuple[str, Any]]:
    """Returns each head of a nested policy, after the path to it such as "['turn']"."""
    leaves = tree.flatten_with_path(policies)
    check.require(bool(leaves), f"{argument} is empty")
    return [("".join(f"[{key!r}]" for key in path), head) for path, head in leaves]


def heads_with_actions(
    check: Arguments, argument: str, policies: Nest, actions: Nest
) -> list[tuple[str, Any, TensorLike]]:
    try:
        head_actions = tree.flatten_up_to(policies, actions, check_types=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{check.function}: actions is not nested as {argument} is: {error}") from None
    return [
        (*head, action) for head, action in zip(heads(check, argument, policies), head_actions, strict=True)
    ]


def score_loss(log_probs: tf.Tensor, action_values: tf.Tensor, valid: Mask) -> tf.Tensor:
    """Returns the loss whose gradient is minus the policy gradient. `log_probs` is 0 at padding."""
    return -log_probs * tf.stop_gradient(keep(valid, action_values))


def actor_critic_loss(
    check: Arguments,
    baseline: LossOutput,
    baseline_cost: TensorLike,
    log_probs: tf.Tensor,
    entropy: Callable[[], LossOutput],
    entropy_cost: TensorLike | None,
) -> LossOutput:
    """Adds up the terms over time. `entropy` is called only if it has a cost: not every policy has one."""
    advantages, returns = baseline.extra
    baseline_loss = check.floats("baseline_cost", baseline_cost, "") * baseline.loss
    policy_loss = tf.reduce_sum(score_loss(log_probs, advantages, None), 0)
    loss, total_entropy, entropy_loss = baseline_loss + policy_loss, None, None
    if entropy_cost is not None:
        step_losses, extra = entropy()
        total_entropy = tf.reduce_sum(extra.entropy, 0)
        entropy_loss = check.floats("entropy_cost", entropy_cost, "") * tf.reduce_sum(step_losses, 0)
        loss += entropy_loss
    return LossOutput(
        loss, ActorCriticExtra(total_entropy, entropy_loss, baseline_loss, policy_loss, advantages, returns)
    )
