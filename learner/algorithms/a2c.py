"""Advantage actor-critic (Mnih et al., 2016) on multi-baseline TD(λ) advantages."""

from __future__ import annotations

from greenroom.core.presets import FOR_ANY_ALGORITHM, always, when
from greenroom.core.rollout import Rollout
from greenroom.learner.algorithm import (
    Step,
    Tensors,
)
from greenroom.learner.algorithms.actor_critic import ActorCritic
from greenroom.learner.deferred import (
    tf,
)


class A2C(ActorCritic):
    """The policy gradient on GAE for each value head."""

    presets = [
        always.use(num_envs=32, unroll_length=16, learning_rate=2e-3),
        when(actions="discrete").use(entropy_cost=0.01),
        *FOR_ANY_ALGORITHM,
        when(env="CartPole-v*").use(
            steps=9.9e5, unroll_length=32, discount=0.995, learning_rate=2.5e-3, entropy_cost=0.02
        ),
    ]

    def policy_loss(self, rollout: Rollout, log_probs: tf.Tensor, step: Step) -> tuple[tf.Tensor, Tensors]:
        return -log_probs * step.targets["advantages"], {}
