"""Proximal policy optimisation (Schulman et al., 2017) on multi-baseline TD(λ) advantages.

With a lag, the policy that acted is older than the one that the update starts from. The ratio is clipped
around the latter, and the advantages carry the ratio between the two (Hilton et al., 2021), so that the lag
uses up none of the clipping range. At lag 0 this is plain PPO.
"""

from __future__ import annotations

from greenroom.core.presets import FOR_ANY_ALGORITHM, when
from greenroom.core.rollout import Rollout
from greenroom.core.settings import (
    Positive,
    Schedule,
    setting,
)
from greenroom.learner.algorithm import (
    Step,
    Tensors,
)
from greenroom.learner.algorithms.actor_critic import ActorCritic
from greenroom.learner.deferred import (
    losses,
    tf,
)

KL_TOLERANCE = 1.5  # As in Stable-Baselines3, so that a target carries over.
BY_SPACES = (
    when(actions="discrete").use(num_envs=32, unroll_length=64, epochs=4, minibatches=4, learning_rate=1e-3),
    when(actions="discrete").use(entropy_cost=0.01, entropy_schedule="linear"),
    when(actions="continuous").use(
        num_envs=32, unroll_length=64, epochs=10, minibatches=8, learning_rate=5e-4
    ),
    when(memory="lstm gru").use(num_envs=64, unroll_length=32),
    *FOR_ANY_ALGORITHM,
    when(observations="atari").use(num_envs=16, unroll_length=64, clip=0.1, entropy_schedule="constant"),
)
BY_ENVIRONMENT = (
    when(env="CartPole-v*", memory="none").use(unroll_length=32, epochs=8, minibatches=2, lambda_=0.9),
    when(env="CartPole-v*", memory="none").use(
        learning_rate=2e-3, entropy_cost=0.005, entropy_schedule="constant"
    ),
    when(env="Pendulum-v*").use(steps=4e5, discount=0.95, learning_rate=1e-3),
    when(env="LunarLander-v*").use(steps=6e5, discount=0.997, lambda_=0.97, epochs=6, minibatches=8),
    when(env="HalfCheetah-v* Hopper-v* Walker2d-v* mo-hopper-v*").use(
        steps=9.9e5, num_envs=16, unroll_length=128
    ),
    when(env="Hopper-v*").use(hidden=[128, 128], discount=0.993, minibatches=16, learning_rate=3e-4),
    when(env="Hopper-v*").use(entropy_cost=0.002, initial_log_std=-0.1),
    when(env="HalfCheetah-v*").use(hidden=[128, 128], activation="relu", discount=0.98, lambda_=0.92),
    when(env="ALE/Pong-v* Pong-v*").use(steps=4e6, unroll_length=128, epochs=3, minibatches=8, clip=0.2),
    when(env="ALE/Pong-v* Pong-v*").use(learning_rate=6e-4, discount=0.98),
)


class PPO(ActorCritic):
    """Clipped policy steps on GAE for each value head."""

    class Settings(ActorCritic.Settings):
        clip: Positive = setting(
            0.2, "The bound on the change of a probability ratio.", group="PPO", schedule="clip_schedule"
        )
        clip_schedule: Schedule = setting("constant", "How it falls to 0 over --steps.", group="PPO")
        target_kl: Positive | None = setting(
            None, "End an update's epochs once the KL passes 1.5 times this.", group="PPO"
        )

    presets = [*BY_SPACES, *BY_ENVIRONMENT]

    def policy_loss(self, rollout: Rollout, log_probs: tf.Tensor, step: Step) -> tuple[tf.Tensor, Tensors]:
        loss, extra = losses.clipped_ppo_loss(
            log_probs,
            step.targets["log_probs"],
            step.targets["advantages"],
            self.settings.clip,
            rollout.weights,
        )
        return loss, {"kl": extra.approx_kl, "clipped_fraction": extra.clipped}

    def ends_update(self, statistics: Tensors) -> tf.Tensor | None:
        target = self.settings.target_kl
        return None if target is None else statistics["kl"] > KL_TOLERANCE * target
