"""Advantage actor-critic (Mnih et al., 2016) on multi-baseline TD(λ) advantages."""

import tensorflow as tf

from greenroom.core.rollout import Rollout
from greenroom.learner.algorithm import Step, Tensors
from greenroom.learner.algorithms.actor_critic import ActorCritic


class A2C(ActorCritic):
    def policy_loss(self, rollout: Rollout, log_probs: tf.Tensor, step: Step) -> tuple[tf.Tensor, Tensors]:
        return -log_probs * step.targets["advantages"], {}
