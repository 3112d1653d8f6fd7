"""The deterministic policy gradient (Lillicrap et al., 2016) with twin critics (Fujimoto et al., 2018)."""

from __future__ import annotations

from greenroom.core.presets import FOR_ANY_ALGORITHM, MANY_DIMENSIONS, ByDimensions, BySteps, always, when
from greenroom.core.settings import Exploration
from greenroom.learner.algorithm import Decision, Loss, Step
from greenroom.learner.algorithms.twin_critics import FOR_GOALS, WITH_A_HEAD_START, TwinCritics
from greenroom.learner.deferred import distributions, encoders, losses, tf

SATURATION_COST = 1e-4  # Far out on tanh's flat ends, the critic could no longer move the policy.


class DDPG(TwinCritics):
    """The deterministic policy gradient, with twin critics."""

    class Settings(Exploration, TwinCritics.Settings):
        """Its ε is the σ of its noise."""

    presets = [
        *TwinCritics.presets,
        always.use(epsilon_end=0.3, lambda_=0.8, learning_rate=1e-3, target_rate=0.02),
        # On new critics' first guess the policy would rush to the actions' bounds, and replay would hold only
        # what happens there. In few dimensions that is a way to explore, and a short run cannot wait.
        always.use(warm_up_steps=ByDimensions(0, {MANY_DIMENSIONS: BySteps(0, {4e4: 3000, 2e5: 7000})})),
        when(observations="goals").use(warm_up_steps=0),
        when(start="dataset").use(warm_up_steps=0),
        FOR_GOALS,
        *WITH_A_HEAD_START,
        when(start="clone").use(epsilon_start=0.2, epsilon_end=0.2),
        *FOR_ANY_ALGORITHM,
    ]

    def act(
        self,
        inputs: encoders.Inputs,
        memory: tf.Tensor,
        masks: tf.Tensor,
        noise: tf.Tensor,
        epsilon: tf.Tensor,
    ) -> Decision:
        log_std = tf.math.log(tf.maximum(epsilon, 1e-3)) + tf.zeros(self.spec.continuous_size)
        exploring = distributions.Distribution(self.spec, tf.tanh(self.outputs(inputs)), log_std, masks)
        actions = exploring.sample(noise * tf.sign(epsilon))
        return Decision(actions, exploring.log_prob(actions), memory)

    def bootstrap(self, after: encoders.Inputs, step: Step) -> tuple[tf.Tensor, tf.Tensor]:
        with step.target_network():
            values = self.lower_values(after, tf.tanh(self.outputs(after)), step)
        return values, tf.zeros(values.shape[0])

    def multistep(
        self, rewards: tf.Tensor, continuations: tf.Tensor, next_values: tf.Tensor, weights: tf.Tensor
    ) -> tf.Tensor:
        lambda_ = self.settings.lambda_[0]
        return losses.multistep_forward_view(rewards, continuations, next_values, lambda_, weights=weights)

    def propose(self, inputs: encoders.Inputs) -> tuple[tf.Tensor, Loss]:
        unsquashed = self.outputs(inputs)
        saturation = SATURATION_COST * tf.reduce_sum(tf.square(unsquashed), -1)
        return tf.tanh(unsquashed), Loss({"saturation": saturation}, {})
