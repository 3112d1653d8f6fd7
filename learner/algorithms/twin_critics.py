"""What SAC and DDPG share: twin critics (Fujimoto et al., 2018), and a policy that climbs them."""

from __future__ import annotations

import abc

from greenroom.core.config import Config
from greenroom.core.presets import ASYNCHRONOUS, MANY_DIMENSIONS, ByDimensions, BySteps, always
from greenroom.core.rollout import Rollout
from greenroom.core.settings import CorrelatedNoise, Replay, TargetNetwork, setting
from greenroom.core.spec import Spec
from greenroom.learner.algorithm import BOUNDED_BOX, Algorithm, Loss, Step, Trained
from greenroom.learner.deferred import encoders, losses, networks, tf
from greenroom.learner.priorities import check_replays, replayed_loss

POLICY_STRIDE = 2  # The policy learns from every second step. The critics are what needs the time.
REPLAY_START = BySteps(2000, {2e5: 5000})


class TwinCritics(Algorithm):
    """The critics learn values in `step.value_unit`, so the reward's own unit does not matter."""

    class Settings(CorrelatedNoise, TargetNetwork, Replay):
        layer_norm: bool = setting(
            False, "Normalise the critics' dense layers.", group="critics", shapes_network=True
        )

    actions = BOUNDED_BOX
    takes_memory = False
    has_critic = has_target = True
    presets = [
        ASYNCHRONOUS,
        always.use(num_envs=16, unroll_length=4, hidden=[128, 128], activation="relu", layer_norm=True),
        always.use(replay_size=1e6, priority_exponent=0),
        always.use(replay_start=REPLAY_START, replay_ratio=BySteps(128, {2e5: 64})),
        always.use(learning_rate=2e-3, max_gradient_norm=100, target_rate=0.04, recency=1.5),
        always.use(
            learning_rate_schedule="late", noise_correlation=ByDimensions(0.9, {MANY_DIMENSIONS: 0.0})
        ),
    ]
    outputs_per_dimension = 1

    def __init__(self, spec: Spec, config: Config) -> None:
        super().__init__(spec, config)
        self.torso = networks.Torso(spec, config)
        width, size = self.torso.width, spec.continuous_size
        self.head = networks.dense(width, self.outputs_per_dimension * size, gain=0.01)
        self.critics = [
            (
                networks.Torso(spec, config, size, self.settings.layer_norm, is_critic=True),
                networks.dense(width, 1, gain=0.1),
            )
            for _ in range(2)
        ]
        self.optimisers = {
            "policy": Trained([self.torso, self.head]),
            "critics": Trained([layer for critic in self.critics for layer in critic]),
        }

    @classmethod
    def check(cls, config: Config, spec: Spec) -> None:
        check_replays(config)

    @abc.abstractmethod
    def returns(self, rollout: Rollout, step: Step) -> tf.Tensor:
        """The critics' targets [T, B], for rewards that are in their unit."""

    @abc.abstractmethod
    def policy_loss(self, inputs: encoders.Inputs) -> Loss:
        """Its terms and statistics for each state [N]."""

    def loss(self, rollout: Rollout, step: Step) -> Loss:
        unit = step.value_unit
        returns = self.returns(rollout._replace(rewards=rollout.rewards / unit), step)
        # The environment got the recorded actions clipped to their range.
        leaves = zip(rollout.actions, self.spec.actions, strict=True)
        taken = tf.concat([tf.reshape(action, [-1, leaf.size]) for action, leaf in leaves], -1)
        values = self.values(self.inputs(rollout, slice(-1)), tf.clip_by_value(taken, -1, 1))
        values = [networks.over_time(value, rollout) for value in values]
        errors = [tf.stop_gradient(returns) - value for value in values]
        step_losses = 0.5 * tf.add_n([tf.square(error) for error in errors])
        loss = replayed_loss("q", step_losses, tf.abs(errors[0]), values[0] * unit, rollout, step, unit)

        times = slice(0, -1, POLICY_STRIDE)
        weights = tf.reshape(rollout.weights[::POLICY_STRIDE], [-1])
        terms, statistics = tf.nest.map_structure(
            lambda each: losses.masked_mean(each, weights), self.policy_loss(self.inputs(rollout, times))[:2]
        )
        return loss._replace(terms=loss.terms | terms, statistics=loss.statistics | statistics)

    def inputs(self, rollout: Rollout, times: slice) -> encoders.Inputs:
        return self.preprocessor.inputs([states[times] for states in rollout.states])

    def outputs(self, inputs: encoders.Inputs) -> tf.Tensor:
        return self.head(self.torso.present(inputs))

    def values(self, inputs: encoders.Inputs, actions: tf.Tensor) -> list[tf.Tensor]:
        return [tf.squeeze(head(torso.present(inputs, actions)), -1) for torso, head in self.critics]

    def ascent(self, inputs: encoders.Inputs, actions: tf.Tensor) -> tf.Tensor:
        """Minus the lower critic's value [N]. Its gradient reaches the actions, and not the critics."""
        with tf.GradientTape() as tape:
            tape.watch(actions)
            value = tf.minimum(*self.values(inputs, actions))
        slope = tf.stop_gradient(tape.gradient(value, actions))
        return -tf.stop_gradient(value) - tf.reduce_sum(slope * (actions - tf.stop_gradient(actions)), -1)
