"""What SAC and DDPG share: twin critics (Fujimoto et al., 2018), and a policy that climbs them."""

from __future__ import annotations

import abc

from greenroom.core.config import Config
from greenroom.core.presets import ASYNCHRONOUS, MANY_DIMENSIONS, ByDimensions, BySteps, ToAGoal, always, when
from greenroom.core.rollout import Rollout
from greenroom.core.settings import CorrelatedNoise, Replay, TargetNetwork, WarmUp, setting
from greenroom.core.spec import Spec
from greenroom.learner.algorithm import BOUNDED_BOX, Algorithm, Loss, Step, Tensors, Trained
from greenroom.learner.deferred import distributions, encoders, keras, losses, networks, tf
from greenroom.learner.priorities import check_replays, replayed_loss

POLICY_STRIDE = 2  # The policy learns from every second step. The critics are what needs the time.
REPLAY_START = BySteps(2000, {2e5: 5000})
FIRST_REACH, WARM_UPS_ON_A_LEASH = 0.1, 10
WITH_A_HEAD_START = (
    when(start="dataset").use(replay_start=256, replay_ratio=256),
    when(start="clone").use(replay_start=1000, noise_correlation=0, warm_up_steps=1e4, learning_rate=1e-3),
)
# Hindsight teaches only where chance has moved what is achieved. That takes wide noise, and is rare.
FOR_GOALS = when(observations="goals").use(
    replay_start=BySteps(1000, {1e5: 1e4, 5e5: 4e4}),
    priority_exponent=0.7,
    recency=0,
    learning_rate=1e-3,
    discount=ToAGoal(),
)


class TwinCritics(Algorithm):
    """A critic has H heads: one for the task's weighted reward, and then the extra ones.

    Each learns values in a unit of its own, so the units of rewards and costs do not matter.
    """

    class Settings(WarmUp, CorrelatedNoise, TargetNetwork, Replay):
        layer_norm: bool = setting(
            False, "Normalise the critics' dense layers.", group="critics", shapes_network=True
        )
        share_encoder: bool = setting(
            False, "The two critics have one encoder.", group="critics", shapes_network=True
        )

    actions = BOUNDED_BOX
    takes_memory = False
    has_critic = has_target = mixes_logs = True
    presets = [
        ASYNCHRONOUS,
        always.use(num_envs=16, unroll_length=4, hidden=[128, 128], activation="relu", layer_norm=True),
        always.use(replay_size=1e6, priority_exponent=0, cost_period=100),
        always.use(replay_start=REPLAY_START, replay_ratio=BySteps(128, {2e5: 64})),
        always.use(learning_rate=2e-3, max_gradient_norm=100, target_rate=0.04, recency=1.5),
        always.use(
            learning_rate_schedule="late", noise_correlation=ByDimensions(0.9, {MANY_DIMENSIONS: 0.0})
        ),
        when(observations="images atari").use(share_encoder=True),
    ]
    outputs_per_dimension = 1

    def __init__(self, spec: Spec, config: Config) -> None:
        super().__init__(spec, config)
        self.torso = networks.Torso(spec, config)
        width, size = self.torso.width, spec.continuous_size
        self.head = networks.dense(width, self.outputs_per_dimension * size, gain=0.01)
        layer_norm, heads = self.settings.layer_norm, 1 + self.heads.extra
        first = networks.Critic(spec, config, size, layer_norm, heads)
        shared = first.torso.encoder if self.settings.share_encoder else None
        self.critics = [first, networks.Critic(spec, config, size, layer_norm, heads, shared)]
        self.optimisers = {"policy": Trained([self.torso, self.head]), "critics": Trained(self.critics)}

    @classmethod
    def check(cls, config: Config, spec: Spec) -> None:
        check_replays(config)

    @abc.abstractmethod
    def bootstrap(self, after: encoders.Inputs, step: Step) -> tuple[tf.Tensor, tf.Tensor]:
        """The values [N, H] of the states that steps arrive in, and the bonus [N] for being there."""

    @abc.abstractmethod
    def multistep(
        self, rewards: tf.Tensor, continuations: tf.Tensor, next_values: tf.Tensor, weights: tf.Tensor
    ) -> tf.Tensor:
        """One head's targets, from arguments that are all [T, B]."""

    @abc.abstractmethod
    def propose(self, inputs: encoders.Inputs) -> tuple[tf.Tensor, Loss]:
        """The actions whose value the policy climbs, and its other terms and statistics, each [N]."""

    def returns(self, rollout: Rollout, step: Step) -> tf.Tensor:
        """The critics' targets [T, B, H]."""
        next_values, bonus = self.bootstrap(self.inputs(rollout, slice(1, None)), step)
        next_values = tf.unstack(networks.over_time(next_values, rollout), axis=-1)
        count, settings = self.heads.of_task, self.settings
        continuations = [
            settings.discount[head] * rollout.discounts for head in (0, *range(count, self.heads.count))
        ]
        task = tf.reduce_sum(rollout.rewards[..., :count] * settings.reward_weights[:count], -1)
        rewards = [
            task / step.value_unit + continuations[0] * tf.reshape(bonus, task.shape),
            *tf.unstack(rollout.rewards[..., count:] / step.extra_units, axis=-1),
        ]
        heads = zip(rewards, continuations, next_values, strict=True)
        return tf.stop_gradient(tf.stack([self.multistep(*head, rollout.weights) for head in heads], -1))

    def loss(self, rollout: Rollout, step: Step) -> Loss:
        unit, returns = step.value_unit, self.returns(rollout, step)
        # The environment got the recorded actions clipped to their range.
        taken = tf.clip_by_value(distributions.as_features(self.spec, rollout.actions), -1, 1)
        values = self.values(self.inputs(rollout, slice(-1)), taken)
        values = [networks.over_time(value, rollout) for value in values]
        errors = [returns - value for value in values]
        step_losses = 0.5 * tf.reduce_sum(tf.add_n([tf.square(error) for error in errors]), -1)
        error, value = tf.abs(errors[0][..., 0]), values[0][..., 0] * unit
        loss = replayed_loss("q", step_losses, error, value, rollout, step, unit)

        inputs = self.inputs(rollout, slice(0, -1, POLICY_STRIDE))
        actions, (terms, statistics, *_) = self.propose(inputs)
        value, slope = self._slope(inputs, actions, step)
        # Minus the lower critic's value. Its gradient reaches the actions, and not the critics.
        terms = {"policy": -value - tf.reduce_sum(slope * (actions - tf.stop_gradient(actions)), -1)} | terms
        if self.config.warm_up_steps:
            taken = networks.over_time(taken, rollout)[::POLICY_STRIDE]
            terms = self._held_back(terms, inputs, taken, slope, step)
        weights = tf.reshape(rollout.weights[::POLICY_STRIDE], [-1])
        terms, statistics = tf.nest.map_structure(
            lambda each: losses.masked_mean(each, weights), (terms, statistics)
        )
        return loss._replace(terms=loss.terms | terms, statistics=loss.statistics | statistics)

    def adopt(self, torso: keras.Layer, policy: distributions.PolicyHead) -> None:
        self.torso.set_weights(torso.get_weights())
        self.head.set_weights(
            [part[..., : self.head.units] for part in distributions.squashed_weights(policy)]
        )

    def inputs(self, rollout: Rollout, times: slice) -> encoders.Inputs:
        rows = list(range(rollout.states[0].shape[0]))[times]  # A slice with a stride copies byte by byte.
        return self.preprocessor.inputs(
            [tf.gather(states, rows) if times.step else states[times] for states in rollout.states]
        )

    def outputs(self, inputs: encoders.Inputs) -> tf.Tensor:
        return self.head(self.torso.present(inputs))

    def values(self, inputs: encoders.Inputs, actions: tf.Tensor) -> list[tf.Tensor]:
        return networks.values_of_each(self.critics, inputs, actions)

    def lower_values(self, inputs: encoders.Inputs, actions: tf.Tensor, step: Step) -> tf.Tensor:
        """Those [N, H] of the critic whose weighted sum of them is lower."""
        first, second = self.values(inputs, actions)
        return tf.where((self._weighted(first - second, step) <= 0)[:, None], first, second)

    def _held_back(
        self, terms: Tensors, inputs: encoders.Inputs, taken: tf.Tensor, slope: tf.Tensor, step: Step
    ) -> Tensors:
        """New critics know only replay's actions. The policy waits for them, and then leaves those slowly."""
        warmth, size = step.scheduled["warmth"], self.spec.continuous_size
        greedy, taken = tf.tanh(self.outputs(inputs)[:, :size]), tf.reshape(taken, [-1, size])
        # In units of the critics' slope, so that the reach is one of actions.
        steepness = tf.reduce_mean(tf.abs(slope))
        pull = steepness / (2 * FIRST_REACH) * tf.maximum(1 - warmth / WARM_UPS_ON_A_LEASH, 0) ** 2
        terms = terms | {"leash": pull * tf.reduce_sum(tf.square(greedy - taken), -1)}
        return {name: term * tf.cast(warmth >= 1, tf.float32) for name, term in terms.items()}

    def _slope(self, inputs: encoders.Inputs, actions: tf.Tensor, step: Step) -> tuple[tf.Tensor, tf.Tensor]:
        """The lower critic's value [N] and its slope in the actions, as constants."""
        with tf.GradientTape() as tape:
            tape.watch(actions)
            value = self._weighted(self.lower_values(inputs, actions, step), step)
        return tf.stop_gradient(value), tf.stop_gradient(tape.gradient(value, actions))

    def _weighted(self, values: tf.Tensor, step: Step) -> tf.Tensor:
        """The weights add up to 1 in size, so a large multiplier does not drown the policy's other terms."""
        extra = self.settings.reward_weights[self.heads.of_task :] * step.extra_units / step.value_unit
        weights = tf.concat([[1.0], tf.cast(extra, tf.float32)], 0)
        return tf.reduce_sum(values * weights / tf.reduce_sum(tf.abs(weights)), -1)
