"""The deterministic policy gradient (Lillicrap et al., 2016) with twin critics (Fujimoto et al., 2018)."""

from __future__ import annotations

from greenroom.core.config import Config
from greenroom.core.presets import ASYNCHRONOUS, FOR_ANY_ALGORITHM, always, when
from greenroom.core.rollout import Rollout
from greenroom.core.settings import (
    Exploration,
    Replay,
    TargetNetwork,
)
from greenroom.core.spec import Spec
from greenroom.learner.algorithm import (
    BOUNDED_BOX,
    Algorithm,
    Decision,
    Loss,
    Step,
    Trained,
)
from greenroom.learner.deferred import (
    distributions,
    encoders,
    losses,
    networks,
    tf,
)
from greenroom.learner.priorities import check_replays, replayed_loss

SATURATION_COST = 1e-3  # Far out on tanh's flat ends, the critic could no longer move the policy.


class DDPG(Algorithm):
    """The deterministic policy gradient, with twin critics that learn in units of a typical reward."""

    class Settings(Exploration, TargetNetwork, Replay):
        """It has none but those of the loop."""

    actions = BOUNDED_BOX
    takes_memory = False
    has_target = True
    presets = [
        ASYNCHRONOUS,
        always.use(num_envs=32, unroll_length=2, hidden=[128, 128], activation="relu", learning_rate=1e-3),
        always.use(replay_size=1e6, replay_start=5000, replay_ratio=64, priority_exponent=0),
        always.use(max_gradient_norm=100, target_rate=0.05, epsilon_end=0.2, lambda_=0.3),
        *FOR_ANY_ALGORITHM,
        when(env="Pendulum-v*").use(steps=4e4, actors=1, discount=0.98),
        when(env="HalfCheetah-v*").use(
            steps=2.5e5, actors=1, num_envs=64, discount=0.98, replay_start=1e4, epsilon_end=0.3
        ),
    ]

    def __init__(self, spec: Spec, config: Config) -> None:
        super().__init__(spec, config)
        self.torso = networks.Torso(spec, config)
        self.head = networks.dense(self.torso.width, spec.continuous_size, gain=0.01)
        self.critics = [
            (
                networks.Torso(spec, config, spec.continuous_size),
                networks.dense(self.torso.width, 1, gain=0.1),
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

    def act(
        self,
        inputs: encoders.Inputs,
        memory: tf.Tensor,
        masks: tf.Tensor,
        noise: tf.Tensor,
        epsilon: tf.Tensor,
    ) -> Decision:
        log_std = tf.math.log(tf.maximum(epsilon, 1e-3)) + tf.zeros(self.spec.continuous_size)
        exploring = distributions.Distribution(self.spec, tf.tanh(self._unsquashed(inputs)), log_std, masks)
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
            rewards / step.reward_unit,
            continuations,
            networks.over_time(next_values, rollout),
            self.settings.lambda_[0],
            weights=rollout.weights,
        )

        # The environment got the recorded actions clipped to their range.
        recorded = [
            tf.reshape(a, [-1, leaf.size]) for a, leaf in zip(rollout.actions, self.spec.actions, strict=True)
        ]
        taken = tf.clip_by_value(tf.concat(recorded, -1), -1, 1)
        values = tf.stack(
            [networks.over_time(self._q(critic, now, taken), rollout) for critic in self.critics]
        )
        errors = tf.stop_gradient(returns) - values
        step_losses, unit = 0.5 * tf.reduce_sum(tf.square(errors), 0), step.reward_unit
        loss = replayed_loss("q", step_losses, tf.abs(errors[0]), values[0] * unit, rollout, step, unit)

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
            name: losses.masked_mean(networks.over_time(term, rollout), rollout.weights)
            for name, term in terms.items()
        }
        return loss._replace(terms=loss.terms | means)

    def _unsquashed(self, inputs: encoders.Inputs) -> tf.Tensor:
        return self.head(self.torso.present(inputs))

    def _q(self, critic: tuple, inputs: encoders.Inputs, actions: tf.Tensor) -> tf.Tensor:
        torso, head = critic
        return tf.squeeze(head(torso.present(inputs, actions)), -1)
