"""Implicit Q-learning (Kostrikov et al., 2022): clones the logged actions that did better than usual."""

from __future__ import annotations

import math

from greenroom.core.config import Config
from greenroom.core.presets import always
from greenroom.core.rollout import Rollout
from greenroom.core.settings import Fraction, NonNegative, TargetNetwork, setting
from greenroom.core.spec import Spec
from greenroom.learner.algorithm import Loss, Step, Trained
from greenroom.learner.algorithms.bc import BC, OFFLINE
from greenroom.learner.deferred import distributions, encoders, losses, networks, tf
from greenroom.learner.priorities import check_one_value

LARGEST_WEIGHT = 100.0


class IQL(BC):
    """Implicit Q-learning from a dataset."""

    class Settings(TargetNetwork, BC.Settings):
        expectile: Fraction = setting(
            0.7, "Of the logged actions' values, that a state's value learns.", group="IQL"
        )
        advantage_scale: NonNegative = setting(
            2.0, "An action counts exp(this × its advantage in standard deviations); 0 is bc.", group="IQL"
        )

    takes_memory, has_target = False, True
    presets = [always.use(steps=2e7, unroll_length=4, target_rate=0.02), *OFFLINE]

    def __init__(self, spec: Spec, config: Config) -> None:
        super().__init__(spec, config)
        size = spec.mask_size + spec.continuous_size
        self.baseline, *self.critics = (
            networks.Critic(spec, config, inputs, True) for inputs in (0, size, size)
        )
        self.optimisers["critics"] = Trained([self.baseline, *self.critics])

    @classmethod
    def check(cls, config: Config, spec: Spec) -> None:
        check_one_value(config)

    @classmethod
    def unused(cls, config: Config) -> dict[str, str]:
        return {"lambda": "an algorithm with λ-returns"}

    def loss(self, rollout: Rollout, step: Step) -> Loss:
        def mean(each: tf.Tensor) -> tf.Tensor:
            return losses.masked_mean(each, rollout.weights)

        inputs = self.preprocessor.inputs([states[:-1] for states in rollout.states])
        actions = distributions.as_features(self.spec, rollout.actions)
        values = networks.over_time(
            self.baseline.values(self.preprocessor.inputs(rollout.states))[:, 0], rollout
        )
        with step.target_network():
            advantages = tf.stop_gradient(tf.minimum(*self._q_values(inputs, actions, rollout))) - values[:-1]
        rewards, continuations = self.rewards_and_continuations(rollout)
        returns = tf.stop_gradient(rewards / step.value_unit + continuations * values[1:])
        q_values = self._q_values(inputs, actions, rollout)

        expectile, spread = self.settings.expectile, tf.sqrt(mean(tf.square(advantages)) + 1e-12)
        exponents = self.settings.advantage_scale * advantages / spread
        weights = tf.stop_gradient(tf.exp(tf.minimum(exponents, math.log(LARGEST_WEIGHT))) * rollout.weights)
        terms = {
            "policy": -tf.math.divide_no_nan(mean(weights * self.log_probs(rollout)), mean(weights)),
            "baseline": mean(tf.where(advantages > 0, expectile, 1 - expectile) * tf.square(advantages)),
            "q": mean(0.5 * tf.add_n([tf.square(returns - q) for q in q_values])),
        }
        statistics = {"q_value": mean(q_values[0]), "td_error": mean(tf.abs(returns - q_values[0]))}
        return Loss(terms, {name: value * step.value_unit for name, value in statistics.items()})

    def _q_values(self, inputs: encoders.Inputs, actions: tf.Tensor, rollout: Rollout) -> list[tf.Tensor]:
        each = networks.values_of_each(self.critics, inputs, actions)
        return [networks.over_time(values[:, 0], rollout) for values in each]
