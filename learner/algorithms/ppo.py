"""Proximal policy optimisation (Schulman et al., 2017) on multi-baseline TD(λ) advantages.

With a lag, the policy that acted is older than the one that the update starts from. The ratio is then
clipped around the latter, and each step weighted by how much likelier it makes the recorded action (Hilton
et al., 2021), so that the lag uses up none of the clipping range. At lag 0 this is plain PPO.
"""

import math

import tensorflow as tf

from greenroom import losses
from greenroom.core.rollout import Rollout
from greenroom.learner.actor_critic import ActorCritic
from greenroom.learner.algorithm import Tensors

LARGEST_LAG_WEIGHT = 2.0  # One unlikely action must not dominate a minibatch.


class PPO(ActorCritic):
    def estimate(
        self, rollout: Rollout, values: tf.Tensor, log_ratios: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        return self.lambda_returns(rollout, values)

    def policy_loss(
        self, rollout: Rollout, log_probs: tf.Tensor, targets: Tensors, scheduled: Tensors
    ) -> tuple[tf.Tensor, Tensors]:
        advantages = targets["advantages"] * self.lag_weights(targets["log_probs"] - rollout.log_probs)
        loss, extra = losses.clipped_ppo_loss(
            log_probs, targets["log_probs"], advantages, scheduled["clip"], rollout.weights
        )
        return loss, {"kl": extra.approx_kl, "clipped_fraction": extra.clipped}

    def lag_weights(self, log_ratios: tf.Tensor) -> tf.Tensor:
        return tf.exp(tf.minimum(log_ratios, math.log(LARGEST_LAG_WEIGHT)))
