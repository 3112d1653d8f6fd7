"""Soft actor-critic (Haarnoja et al., 2018), with a learned temperature and n-step targets."""

from __future__ import annotations

import math

from greenroom.core.config import Config
from greenroom.core.presets import FOR_ANY_ALGORITHM, MANY_DIMENSIONS, ByDimensions, BySteps, always, when
from greenroom.core.settings import NStep, Positive, Real, setting
from greenroom.core.spec import Spec
from greenroom.learner.algorithm import Decision, Loss, Step, Trained
from greenroom.learner.algorithms.twin_critics import FOR_GOALS, REPLAY_START, WITH_A_HEAD_START, TwinCritics
from greenroom.learner.deferred import distributions, encoders, keras, losses, tf


class SAC(TwinCritics):
    """Soft actor-critic, with a learned temperature and n-step targets."""

    class Settings(NStep, TwinCritics.Settings):
        target_entropy: Real = setting(
            -0.5, "The entropy that the temperature aims at, for each dimension of the action.", group="SAC"
        )
        initial_temperature: Positive = setting(
            0.01, "The weight of entropy at the start, in the critics' unit of value.", group="SAC"
        )

    presets = [
        *TwinCritics.presets,
        # Training narrows the noise at once. In one or two dimensions it can reach a distant goal first.
        always.use(replay_start=ByDimensions(BySteps(2000, {5e4: 10_000}), {3: REPLAY_START})),
        always.use(noise_correlation=ByDimensions(0.97, {3: 0.9, MANY_DIMENSIONS: 0.0})),
        # With few dimensions, old actions stay nearer to the policy, so more of their rewards can be used.
        always.use(n_step=ByDimensions(3, {MANY_DIMENSIONS: 2})),
        always.use(batches_per_update=1),  # More are quicker, but have been scored on one task only.
        FOR_GOALS,
        when(observations="goals").use(target_entropy=0.35),
        *WITH_A_HEAD_START,
        *FOR_ANY_ALGORITHM,
    ]
    outputs_per_dimension = 2

    def __init__(self, spec: Spec, config: Config) -> None:
        super().__init__(spec, config)
        self.log_temperature = keras.Variable(math.log(self.settings.initial_temperature), dtype="float32")
        self.optimisers["temperature"] = Trained([self.log_temperature])

    @classmethod
    def unused(cls, config: Config) -> dict[str, str]:
        return {"lambda": "an algorithm with λ-returns, since sac has n_step"}

    @property
    def temperature(self) -> tf.Tensor:
        return tf.stop_gradient(tf.exp(self.log_temperature.value))

    def act(
        self,
        inputs: encoders.Inputs,
        memory: tf.Tensor,
        masks: tf.Tensor,
        noise: tf.Tensor,
        epsilon: tf.Tensor,
    ) -> Decision:
        actions, log_probs = distributions.squashed_sample(self.outputs(inputs), noise)
        return Decision(distributions.by_leaf(self.spec, actions), log_probs, memory)

    def bootstrap(self, after: encoders.Inputs, step: Step) -> tuple[tf.Tensor, tf.Tensor]:
        actions, log_probs = self._sample(after)
        with step.target_network():
            values = self.lower_values(after, actions, step)
        # Each state on the way earns the present policy's entropy.
        return values, -self.temperature * log_probs

    def multistep(
        self, rewards: tf.Tensor, continuations: tf.Tensor, next_values: tf.Tensor, weights: tf.Tensor
    ) -> tf.Tensor:
        return losses.n_step_returns(rewards, continuations, next_values, self.settings.n_step, weights)

    def propose(self, inputs: encoders.Inputs) -> tuple[tf.Tensor, Loss]:
        actions, log_probs = self._sample(inputs)
        entropy = -tf.stop_gradient(log_probs)
        surplus = entropy - self.settings.target_entropy * self.spec.continuous_size
        terms = {"entropy": self.temperature * log_probs, "temperature": self.log_temperature.value * surplus}
        statistics = {"entropy": entropy, "temperature": self.temperature + tf.zeros_like(entropy)}
        return actions, Loss(terms, statistics)

    def _sample(self, inputs: encoders.Inputs) -> tuple[tf.Tensor, tf.Tensor]:
        outputs = self.outputs(inputs)
        noise = self.noise.normal([outputs.shape[0], self.spec.continuous_size])
        return distributions.squashed_sample(outputs, noise)
