"""What the Q-learning algorithms share: a duelling network, ε-greedy acting, and regression from replay."""

import abc

import tensorflow as tf

from greenroom import losses
from greenroom.core.config import Config
from greenroom.core.rollout import Rollout
from greenroom.core.spec import Spec
from greenroom.learner.algorithm import Algorithm, Decision, Loss, Step, Trained
from greenroom.learner.encoders import Inputs
from greenroom.learner.layers.distributions import ILLEGAL_LOGIT
from greenroom.learner.layers.pixel_control import PixelControl
from greenroom.learner.networks import Torso, dense, over_time
from greenroom.learner.priorities import replayed_loss


class QLearning(Algorithm):
    has_target = True

    def __init__(self, spec: Spec, config: Config) -> None:
        super().__init__(spec, config)
        self.torso = Torso(spec, config)
        self.atoms = tf.linspace(*config.value_range, config.atoms).numpy() if config.atoms > 1 else None
        # One more row than there are actions, for the state's value.
        self.head = dense(self.torso.width, (spec.mask_size + config.duelling) * config.atoms, gain=0.1)
        self.pixel_control = PixelControl(spec, config, self.torso.width)
        layers = [self.torso, self.head, self.pixel_control]
        self.optimisers = {"network": Trained(layers, config.learning_rate)}

    @abc.abstractmethod
    def errors(self, rollout: Rollout, online: tf.Tensor, target: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each step's loss and size of error, from both networks' outputs [T+1, B, A, atoms]."""

    def action_values(self, outputs: tf.Tensor) -> tf.Tensor:
        if self.atoms is None:
            return tf.squeeze(outputs, -1)
        return tf.reduce_sum(tf.nn.softmax(outputs) * self.atoms, -1)

    def act(
        self, inputs: Inputs, memory: tf.Tensor, masks: tf.Tensor, noise: tf.Tensor, epsilon: tf.Tensor
    ) -> Decision:
        features, memory = self.torso.step(inputs, memory)
        probs = losses.epsilon_greedy(self.action_values(self._outputs(features)), epsilon, masks).probs
        log_probs = tf.where(probs > 0, tf.math.log(tf.maximum(probs, 1e-30)), ILLEGAL_LOGIT)
        actions = tf.argmax(log_probs + noise, -1, tf.int32)
        return Decision(
            [actions], tf.reduce_sum(tf.one_hot(actions, self.spec.mask_size) * log_probs, -1), memory
        )

    def loss(self, rollout: Rollout, step: Step) -> Loss:
        inputs = self.preprocessor.inputs(rollout.states)
        features = self.torso.unroll(inputs, rollout)
        auxiliary = self.pixel_control.terms(inputs, features, rollout)
        online = over_time(self._outputs(features), rollout)
        with step.target_network():
            target = tf.stop_gradient(over_time(self._outputs(self.torso.unroll(inputs, rollout)), rollout))

        # Steps before the unroll itself serve only to bring the stored memory up to date.
        burn_in = rollout.weights.shape[0] - self.config.unroll_length
        rollout, online, target = tf.nest.map_structure(
            lambda array: array[burn_in:], (rollout, online, target)
        )
        step_losses, errors = self.errors(rollout, online, target)
        taken = losses.batched_index(self.action_values(online[:-1]), rollout.actions[0])
        loss = replayed_loss("q", step_losses, errors, taken, rollout, step)
        return loss._replace(terms=loss.terms | auxiliary)

    def _outputs(self, features: tf.Tensor) -> tf.Tensor:
        rows = self.spec.mask_size + self.config.duelling
        outputs = tf.reshape(self.head(features), [-1, rows, self.config.atoms])
        if not self.config.duelling:
            return outputs
        value, advantages = tf.split(outputs, [1, rows - 1], 1)
        return value + advantages - tf.reduce_mean(advantages, 1, keepdims=True)
