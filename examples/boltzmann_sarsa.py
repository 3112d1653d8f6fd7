"""An algorithm with a setting, state and noise of its own: SARSA(λ) whose temperature holds an entropy.

python examples/boltzmann_sarsa.py
greenroom train --env CartPole-v1 --algo boltzmann_sarsa:Sarsa --entropy-share 0.4     (from this folder)
"""

import math

import keras
import tensorflow as tf

import greenroom
from greenroom import losses
from greenroom.core.config import Config
from greenroom.core.presets import always
from greenroom.core.rollout import Rollout
from greenroom.core.settings import Epochs, Fraction, setting
from greenroom.core.spec import Spec
from greenroom.learner.algorithm import ONE_DISCRETE, Algorithm, Decision, Loss, Step, Trained
from greenroom.learner.encoders import Inputs
from greenroom.learner.networks import Torso, dense, over_time


class Sarsa(Algorithm):
    class Settings(Epochs):
        entropy_share: Fraction = setting(0.5, "The policy's entropy, as a share of the most possible.")

    actions = ONE_DISCRETE
    presets = (always.use(num_envs=32, unroll_length=32, epochs=4, minibatches=4, learning_rate=2e-3),)

    def __init__(self, spec: Spec, config: Config) -> None:
        super().__init__(spec, config)
        self.torso = Torso(spec, config)
        self.head = dense(self.torso.width, spec.mask_size, gain=0.1)
        self.optimisers = {"q": Trained([self.torso, self.head])}
        self.log_temperature = keras.Variable(0.0, trainable=False)  # Saved, and sent to the actors.

    def log_policy(self, q: tf.Tensor, masks: tf.Tensor) -> tf.Tensor:
        return tf.nn.log_softmax(tf.where(masks, q / tf.exp(self.log_temperature.value), -1e9))

    def act(
        self, inputs: Inputs, memory: tf.Tensor, masks: tf.Tensor, noise: tf.Tensor, epsilon: tf.Tensor
    ) -> Decision:
        features, memory = self.torso.step(inputs, memory)
        log_probs = self.log_policy(self.head(features), masks)
        actions = tf.argmax(log_probs + noise, -1, tf.int32)  # The noise is Gumbel, so this samples.
        return Decision([actions], losses.batched_index(log_probs, actions), memory)

    def loss(self, rollout: Rollout, step: Step) -> Loss:
        features = self.torso.unroll(self.preprocessor.inputs(rollout.states), rollout)
        q = over_time(self.head(features), rollout)  # [T+1, B, actions]
        log_probs = self.log_policy(tf.stop_gradient(q), rollout.masks)
        gumbel = -tf.math.log(1e-9 - tf.math.log(self.noise.uniform(q.shape) + 1e-9))
        sampled_q = losses.batched_index(q, tf.argmax(log_probs + gumbel, -1, tf.int32))
        rewards, continuations = self.rewards_and_continuations(rollout)
        returns = losses.multistep_forward_view(
            rewards / step.reward_unit,
            continuations,
            sampled_q[1:],
            self.settings.lambda_[0],
            weights=rollout.weights,
        )
        errors = tf.stop_gradient(returns) - losses.batched_index(q[:-1], rollout.actions[0])

        entropy = -losses.masked_mean(tf.reduce_sum(tf.exp(log_probs) * log_probs, -1)[:-1], rollout.weights)
        shortfall = self.settings.entropy_share - entropy / math.log(self.spec.mask_size)
        self.log_temperature.assign_add(0.05 * shortfall)
        statistics = {"entropy": entropy, "temperature": tf.exp(self.log_temperature.value)}
        return Loss({"q": losses.masked_mean(0.5 * tf.square(errors), rollout.weights)}, statistics)


if __name__ == "__main__":
    result = greenroom.train("CartPole-v1", algo=Sarsa, entropy_share=0.4, steps=500_000)
    print(f"Greedy return: {greenroom.evaluate(result.run_dir)['return_mean']:.0f}")
