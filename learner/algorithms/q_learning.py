"""What the Q-learning algorithms share: a duelling network, ε-greedy acting, and regression from replay."""

from __future__ import annotations

import abc

from greenroom.core.config import Config
from greenroom.core.errors import UsageError
from greenroom.core.presets import ASYNCHRONOUS, FOR_ANY_ALGORITHM, ByTimeLimit, always, when
from greenroom.core.rollout import Rollout
from greenroom.core.settings import CorrelatedNoise, Exploration, Replay, TargetNetwork, setting
from greenroom.core.spec import Spec
from greenroom.learner.algorithm import ONE_DISCRETE, Algorithm, Decision, Loss, Step, Trained
from greenroom.learner.algorithms.auxiliary import AuxiliaryTasks
from greenroom.learner.deferred import distributions, encoders, losses, networks, pixel_control, tf
from greenroom.learner.priorities import check_replays, replayed_loss

GROUP = "Q-learning"


class QLearning(Algorithm):
    """The network learns values in units of a typical reward, so the reward's own unit does not matter."""

    class Settings(AuxiliaryTasks, Exploration, CorrelatedNoise, TargetNetwork, Replay):
        double_q: bool = setting(True, "The online network picks the target's action.", group=GROUP)
        duelling: bool = setting(
            True, "Learn a state value and advantages apart.", group=GROUP, shapes_network=True
        )

    actions = ONE_DISCRETE
    has_target = True
    presets = [
        ASYNCHRONOUS,
        # With tanh: a ReLU network that has learned negative values makes unseen states look worse still.
        always.use(num_envs=32, unroll_length=8, hidden=[128, 128], learning_rate=1e-3, max_gradient_norm=10),
        always.use(replay_size=2e5, replay_ratio=16, target_rate=0.02, discount=ByTimeLimit(), lambda_=0.9),
        always.use(epsilon_end=0.15, epsilon_spread=2, epsilon_steps=5e4),
        # Once the early failures have left replay, a policy with memory forgets how to recover.
        when(memory="lstm gru").use(hidden=[64], learning_rate=2e-3, replay_size=6e5, replay_ratio=8),
        *FOR_ANY_ALGORITHM,
        when(observations="images").use(replay_ratio=8),
        when(observations="atari").use(num_envs=16, learning_rate=1e-4),
        when(observations="atari").use(replay_size=5e5, replay_start=2e4, replay_ratio=4, batch_size=128),
        when(observations="atari").use(
            target_period=500, target_rate=1, epsilon_end=0.1, epsilon_steps=2.5e5
        ),
    ]

    def __init__(self, spec: Spec, config: Config) -> None:
        super().__init__(spec, config)
        self.torso = networks.Torso(spec, config)
        # One more row than there are actions, for the state's value.
        self._rows = spec.mask_size + self.settings.duelling
        self.head = networks.dense(self.torso.width, self._rows * self.outputs_per_action, gain=0.1)
        self.pixel_control = pixel_control.PixelControl(spec, self.torso.width, self.settings.pixel_control)
        layers = [self.torso, self.head, self.pixel_control]
        self.optimisers = {"network": Trained(layers)}

    @classmethod
    def check(cls, config: Config, spec: Spec) -> None:
        check_replays(config)
        AuxiliaryTasks.check(config, spec)
        if config.cost_limits:
            raise UsageError(
                f"{config.algo} takes no cost_limits: a policy must often mix actions to meet one. Use ppo."
            )

    @classmethod
    def unused(cls, config: Config) -> dict[str, str]:
        return {"curiosity_discount": "an algorithm with a value head for curiosity"}

    @property
    def outputs_per_action(self) -> int:
        return 1

    def units(self, step: Step) -> tuple[tf.Tensor | float, tf.Tensor | float]:
        """Those of the network's values and of its errors."""
        return step.reward_unit, step.reward_unit

    @abc.abstractmethod
    def errors(self, rollout: Rollout, online: tf.Tensor, target: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each step's loss and size of error, from both networks' outputs [T+1, B, A, atoms]."""

    def action_values(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.squeeze(outputs, -1)

    def act(
        self,
        inputs: encoders.Inputs,
        memory: tf.Tensor,
        masks: tf.Tensor,
        noise: tf.Tensor,
        epsilon: tf.Tensor,
    ) -> Decision:
        features, memory = self.torso.step(inputs, memory)
        probs = losses.epsilon_greedy(self.action_values(self._outputs(features)), epsilon, masks).probs
        log_probs = tf.where(probs > 0, tf.math.log(tf.maximum(probs, 1e-30)), distributions.ILLEGAL_LOGIT)
        actions = tf.argmax(log_probs + noise, -1, tf.int32)
        return Decision(
            [actions], tf.reduce_sum(tf.one_hot(actions, self.spec.mask_size) * log_probs, -1), memory
        )

    def loss(self, rollout: Rollout, step: Step) -> Loss:
        inputs = self.preprocessor.inputs(rollout.states)
        features = self.torso.unroll(inputs, rollout)
        auxiliary = self.pixel_control.terms(inputs, features, rollout)
        online = networks.over_time(self._outputs(features), rollout)
        with step.target_network():
            target = tf.stop_gradient(
                networks.over_time(self._outputs(self.torso.unroll(inputs, rollout)), rollout)
            )

        # Steps before the unroll itself serve only to bring the stored memory up to date.
        burn_in = rollout.weights.shape[0] - self.config.unroll_length
        rollout, online, target = tf.nest.map_structure(
            lambda array: array[burn_in:], (rollout, online, target)
        )
        unit, error_unit = self.units(step)
        step_losses, errors = self.errors(rollout._replace(rewards=rollout.rewards / unit), online, target)
        taken = losses.batched_index(self.action_values(online[:-1]), rollout.actions[0])
        loss = replayed_loss("q", step_losses, errors, taken * unit, rollout, step, error_unit)
        return loss._replace(terms=loss.terms | auxiliary)

    def _outputs(self, features: tf.Tensor) -> tf.Tensor:
        outputs = tf.reshape(self.head(features), [-1, self._rows, self.outputs_per_action])
        if not self.settings.duelling:
            return outputs
        value, advantages = tf.split(outputs, [1, self._rows - 1], 1)
        return value + advantages - tf.reduce_mean(advantages, 1, keepdims=True)
