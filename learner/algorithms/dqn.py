"""Deep Q-learning (Mnih et al., 2015) with double Q, n-step or Q(λ) targets, and a categorical option."""

from __future__ import annotations

from typing import Literal

from greenroom.core.config import Config
from greenroom.core.errors import UsageError
from greenroom.core.presets import always, when
from greenroom.core.rollout import Rollout
from greenroom.core.settings import Count, Needs, NStep, Real, setting
from greenroom.core.spec import Spec
from greenroom.learner.algorithm import Step
from greenroom.learner.algorithms.q_learning import QLearning
from greenroom.learner.deferred import distributions, losses, tf

DEFAULT_VALUE_RANGE = (-10.0, 10.0)
_ATOMS = Needs("atoms above 1", lambda config, spec: config.atoms > 1)


class DQN(QLearning):
    """Double, duelling Q-learning from replay."""

    class Settings(NStep, QLearning.Settings):
        q_target: Literal["n_step", "lambda"] = setting(
            "n_step", "n-step returns, or Peng's Q(λ).", group="DQN"
        )
        atoms: Count = setting(
            1, "More than 1 learns a categorical distribution of returns.", group="DQN", shapes_network=True
        )
        value_range: tuple[Real, Real] | None = setting(
            DEFAULT_VALUE_RANGE,
            "The lowest and highest atom, in reward units; if not given, in units of a typical reward.",
            group="DQN",
            needs=_ATOMS,
            shapes_network=True,
        )

    mixes_logs = True
    presets = [
        always.use(value_range=None),
        # Random actions that are held go places. Where rewards guide the policy, that only slows it.
        when(observations="vectors grids").use(
            noise_correlation=0.9, noise_correlation_steps=1e5, noise_correlation_if_stuck=True
        ),
        *QLearning.presets,
    ]

    def __init__(self, spec: Spec, config: Config) -> None:
        super().__init__(spec, config)
        self._value_range, count = self.settings.value_range, self.settings.atoms
        self.atoms = (
            tf.linspace(*self._value_range or DEFAULT_VALUE_RANGE, count).numpy() if count > 1 else None
        )

    @classmethod
    def check(cls, config: Config, spec: Spec) -> None:
        super().check(config, spec)
        own = config.as_group(DQN.Settings)
        if own.atoms > 1 and own.q_target != "n_step":
            raise UsageError("Categorical Q-learning (atoms) needs q_target n_step.")
        if own.value_range and own.value_range[0] >= own.value_range[1]:
            raise UsageError("value_range must go from low to high.")

    @classmethod
    def unused(cls, config: Config) -> dict[str, str]:
        is_n_step = config.as_group(DQN.Settings).q_target == "n_step"
        own = {"lambda": "q_target lambda"} if is_n_step else {"n_step": "q_target n_step"}
        return super().unused(config) | own

    @property
    def outputs_per_action(self) -> int:
        return self.settings.atoms

    def units(self, step: Step) -> tuple[tf.Tensor | float, tf.Tensor | float]:
        if self.atoms is None:
            return super().units(step)
        return 1.0 if self._value_range else step.reward_unit, 1.0

    def action_values(self, outputs: tf.Tensor) -> tf.Tensor:
        if self.atoms is None:
            return super().action_values(outputs)
        return tf.reduce_sum(tf.nn.softmax(outputs) * self.atoms, -1)

    def errors(self, rollout: Rollout, online: tf.Tensor, target: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        rewards, continuations = self.rewards_and_continuations(rollout)
        selector = tf.where(
            rollout.masks,
            self.action_values(online if self.settings.double_q else target),
            distributions.ILLEGAL_LOGIT,
        )
        if self.atoms is not None:
            return self._categorical(rollout, online, target, selector)

        next_values = losses.batched_index(
            self.action_values(target[1:]), tf.argmax(selector[1:], -1, tf.int32)
        )
        if self.settings.q_target == "lambda":
            lambda_ = self.settings.lambda_[0]
            returns = losses.multistep_forward_view(
                rewards, continuations, next_values, lambda_, weights=rollout.weights
            )
        else:
            returns = losses.n_step_returns(
                rewards, continuations, next_values, self.settings.n_step, rollout.weights
            )
        errors = tf.stop_gradient(returns) - losses.batched_index(
            self.action_values(online[:-1]), rollout.actions[0]
        )
        return 0.5 * tf.square(errors), tf.abs(errors)

    def _categorical(
        self, rollout: Rollout, online: tf.Tensor, target: tf.Tensor, selector: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        def n_steps(rewards: tf.Tensor, continuations: tf.Tensor, next_values: tf.Tensor) -> tf.Tensor:
            returns = losses.n_step_returns(
                rewards, continuations, next_values, self.settings.n_step, rollout.weights
            )
            return tf.reshape(returns, [-1])

        def flat(array: tf.Tensor) -> tf.Tensor:
            return tf.reshape(array, [-1, *array.shape[2:]])

        # An n-step return is linear in its parts, so it also yields its discount and the state where it ends.
        rewards, continuations = self.rewards_and_continuations(rollout)
        zeros, ones = tf.zeros_like(rewards), tf.ones_like(rewards)
        steps, width = rewards.shape
        successors = tf.reshape(tf.range(width, (steps + 1) * width, dtype=tf.float32), rewards.shape)
        ends = tf.cast(tf.round(n_steps(zeros, ones, successors)), tf.int32)
        cross_entropy, _ = losses.categorical_dist_double_qlearning(
            self.atoms,
            flat(online[:-1]),
            flat(rollout.actions[0]),
            n_steps(rewards, continuations, zeros),
            n_steps(zeros, continuations, ones),
            self.atoms,
            tf.gather(flat(target), ends),
            tf.gather(flat(selector), ends),
        )
        cross_entropy = tf.reshape(cross_entropy, rewards.shape)
        return cross_entropy, cross_entropy
