"""Proximal policy optimisation (Schulman et al., 2017) on multi-baseline TD(λ) advantages.

With a lag, the policy that acted is older than the one that the update starts from. The ratio is clipped
around the latter, and the advantages carry the ratio between the two (Hilton et al., 2021), so that the lag
uses up none of the clipping range. At lag 0 this is plain PPO.
"""

from __future__ import annotations

from greenroom.core.presets import (
    AFTER_A_CLONE,
    FOR_ANY_ALGORITHM,
    LONG_RUN,
    MANY_DIMENSIONS,
    TO_EQUILIBRIUM,
    ByDimensions,
    BySteps,
    ByTimeLimit,
    always,
    when,
)
from greenroom.core.rollout import Rollout
from greenroom.core.settings import Positive, Schedule, setting
from greenroom.learner.algorithm import Step, Tensors
from greenroom.learner.algorithms.actor_critic import ActorCritic
from greenroom.learner.deferred import losses, tf

KL_TOLERANCE = 1.5  # As in Stable-Baselines3, so that a target carries over.
# A short run needs small batches, to get enough updates, and more of each.
BY_TASK = (
    always.use(num_envs=16, discount=ByTimeLimit(), learning_rate_schedule="late", entropy_schedule="linear"),
    when(actions="discrete").use(
        num_envs=BySteps(16, {LONG_RUN: 32}),
        unroll_length=BySteps(32, {3e5: 64}),
        epochs=BySteps(8, {LONG_RUN: 6, 2e6: 3}),
        minibatches=BySteps(4, {LONG_RUN: 8}),
        learning_rate=1e-3,
        lambda_=BySteps(0.9, {3e5: 0.95}),
        entropy_cost=0.03,
    ),
    when(actions="continuous").use(
        unroll_length=BySteps(32, {1.5e5: 64, LONG_RUN: 128}),
        epochs=10,
        minibatches=BySteps(4, {1.5e5: 8, LONG_RUN: 16}),
        hidden=[128, 128],
        learning_rate=BySteps(4e-4, {LONG_RUN: 2.5e-4}),
        lambda_=ByDimensions(0.94, {MANY_DIMENSIONS: 0.92, 8: 0.88}),
        initial_log_std=ByDimensions(-0.1, {MANY_DIMENSIONS: -0.8, 8: -1.1}),
        # Over very many updates, a policy of few dimensions would narrow until its steps overshoot.
        num_envs=ByDimensions(BySteps(16, {2e6: 32}), {MANY_DIMENSIONS: 16}),
        entropy_cost=ByDimensions(BySteps(0.003, {2e6: 0.01}), {MANY_DIMENSIONS: 0.003}),
        noise_correlation=ByDimensions(0.98, {MANY_DIMENSIONS: 0.0}),
        noise_correlation_if_stuck=True,
        noise_correlation_steps=BySteps(1e4, {1.5e5: 3e4, LONG_RUN: 5e4}),
    ),
    when(agents="several").use(num_envs=BySteps(32, {1.5e5: 64, LONG_RUN: 128}), unroll_length=32),
    when(agents="several").use(hidden=[128, 128], activation="relu"),
    when(agents="several", actions="discrete").use(epochs=4, minibatches=8, lambda_=0.9),
    when(agents="self-play", actions="discrete").use(epochs=2, minibatches=4, learning_rate=3e-3),
    when(memory="lstm gru").use(num_envs=BySteps(32, {3e5: 64}), unroll_length=32, minibatches=4),
    *FOR_ANY_ALGORITHM,
    when(observations="images").use(epochs=4, minibatches=4),
    when(observations="grids").use(epochs=BySteps(4, {2e6: 3}), learning_rate=1.5e-3, entropy_cost=0.04),
    when(observations="atari").use(num_envs=16, unroll_length=64, epochs=4, minibatches=4, clip=0.1),
    when(observations="atari").use(
        entropy_cost=0.01, entropy_schedule="constant", learning_rate_schedule="linear"
    ),
    *TO_EQUILIBRIUM,
    AFTER_A_CLONE,
    when(start="clone").use(magnet_rate=1e-3),  # It takes many more gradient steps.
)
# The defaults for Atari have not been shown to come within a tenth of it.
PONG = when(env="ALE/Pong-v* Pong-v*").use(
    steps=4e6, unroll_length=128, epochs=3, minibatches=8, clip=0.2, learning_rate=6e-4, discount=0.98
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

    presets = [*BY_TASK, PONG]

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
