"""Proximal policy optimisation (Schulman et al., 2017) on multi-baseline TD(λ) advantages.

With a lag, the policy that acted is older than the one that the update starts from. The ratio is clipped
around the latter, and the advantages carry the ratio between the two (Hilton et al., 2021), so that the lag
uses up none of the clipping range. At lag 0 this is plain PPO.
"""

import tensorflow as tf

from greenroom import losses
from greenroom.core.rollout import Rollout
from greenroom.learner.algorithm import Step, Tensors
from greenroom.learner.algorithms.actor_critic import ActorCritic


class PPO(ActorCritic):
    def policy_loss(self, rollout: Rollout, log_probs: tf.Tensor, step: Step) -> tuple[tf.Tensor, Tensors]:
        loss, extra = losses.clipped_ppo_loss(
            log_probs,
            step.targets["log_probs"],
            step.targets["advantages"],
            step.scheduled["clip"],
            rollout.weights,
        )
        return loss, {"kl": extra.approx_kl, "clipped_fraction": extra.clipped}
