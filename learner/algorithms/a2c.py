"""Advantage actor-critic (Mnih et al., 2016) on multi-baseline TD(λ) advantages."""

from __future__ import annotations

from greenroom.core.presets import AFTER_A_CLONE, FOR_ANY_ALGORITHM, TO_EQUILIBRIUM, always, when
from greenroom.core.rollout import Rollout
from greenroom.learner.algorithm import Step, Tensors
from greenroom.learner.algorithms.actor_critic import ActorCritic
from greenroom.learner.deferred import tf


class A2C(ActorCritic):
    """The policy gradient on GAE for each value head."""

    presets = [
        always.use(num_envs=32, unroll_length=8, learning_rate=1e-3, cost_period=100),
        when(actions="discrete").use(entropy_cost=0.01),
        *FOR_ANY_ALGORITHM,
        *TO_EQUILIBRIUM,
        AFTER_A_CLONE,
    ]

    def policy_loss(self, rollout: Rollout, log_probs: tf.Tensor, step: Step) -> tuple[tf.Tensor, Tensors]:
        return -log_probs * step.targets["advantages"], {}
