"""The deterministic policy gradient (Lillicrap et al., 2016) with twin critics (Fujimoto et al., 2018)."""

import tensorflow as tf

from greenroom import losses
from greenroom.core.config import Config
from greenroom.core.rollout import Rollout
from greenroom.core.spec import Spec
from greenroom.learner.algorithm import Algorithm, Decision, Loss, Step, Trained
from greenroom.learner.encoders import Inputs
from greenroom.learner.layers.distributions import Distribution
from greenroom.learner.networks import Torso, dense, over_time
from greenroom.learner.priorities import replayed_loss

SATURATION_COST = 1e-3  # Far out on tanh's flat ends, the critic could no longer move the policy.


class DDPG(Algorithm):
    has_target = True

    def __init__(self, spec: Spec, config: Config) -> None:
        super().__init__(spec, config)
        self.torso = Torso(spec, config)
        self.head = dense(self.torso.width, spec.continuous_size, gain=0.01)
        self.critics = [
            (Torso(spec, config, spec.continuous_size), dense(self.torso.width, 1, gain=0.1))
            for _ in range(2)
        ]
        self.optimisers = {
            "policy": Trained([self.torso, self.head], config.learning_rate),
            "critics": Trained([layer for critic in self.critics for layer in critic], config.learning_rate),
        }

    def act(
        self, inputs: Inputs, memory: tf.Tensor, masks: tf.Tensor, noise: tf.Tensor, epsilon: tf.Tensor
    ) -> Decision:
        log_std = tf.math.log(tf.maximum(epsilon, 1e-3)) + tf.zeros(self.spec.continuous_size)
        exploring = Distribution(self.spec, tf.tanh(self._unsquashed(inputs)), log_std, masks)
        actions = exploring.sample(noise * tf.sign(epsilon))
        return Decision(actions, exploring.log_prob(actions), memory)

    def loss(self, rollout: Rollout, step: Step) -> Loss:
        now = self.preprocessor.inputs([states[:-1] for states in rollout.states])
        after = self.preprocessor.inputs([states[1:] for states in rollout.states])
        with step.target_network():
            next_actions = tf.tanh(self._unsquashed(after))
            next_values = tf.minimum(*(self._q(critic, after, next_actions) for critic in self.critics))
        rewards, continuations = self.rewards_and_continuations(rollout)
        returns = losses.multistep_forward_view(
            rewards,
            continuations,
            over_time(next_values, rollout),
            self.heads.lambda_[0],
            weights=rollout.weights,
        )

        # The environment got the recorded actions clipped to their range.
        recorded = [
            tf.reshape(a, [-1, leaf.size]) for a, leaf in zip(rollout.actions, self.spec.actions, strict=True)
        ]
        taken = tf.clip_by_value(tf.concat(recorded, -1), -1, 1)
        values = tf.stack([over_time(self._q(critic, now, taken), rollout) for critic in self.critics])
        errors = tf.stop_gradient(returns) - values
        loss = replayed_loss(
            "q", 0.5 * tf.reduce_sum(tf.square(errors), 0), tf.abs(errors[0]), values[0], rollout, step
        )

        unsquashed = self._unsquashed(now)
        actions = tf.tanh(unsquashed)
        with tf.GradientTape() as tape:
            tape.watch(actions)
            value = self._q(self.critics[0], now, actions)
        terms = {
            "policy": losses.dpg(value, actions, tape=tape).loss,
            "saturation": SATURATION_COST * tf.reduce_sum(tf.square(unsquashed), -1),
        }
        means = {
            name: losses.masked_mean(over_time(term, rollout), rollout.weights)
            for name, term in terms.items()
        }
        return loss._replace(terms=loss.terms | means)

    def _unsquashed(self, inputs: Inputs) -> tf.Tensor:
        return self.head(self.torso.present(inputs))

    def _q(self, critic: tuple, inputs: Inputs, actions: tf.Tensor) -> tf.Tensor:
        torso, head = critic
        return tf.squeeze(head(torso.present(inputs, actions)), -1)
