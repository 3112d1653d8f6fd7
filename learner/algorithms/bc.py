"""Behaviour cloning: the policy under which the logged actions are most likely."""

from __future__ import annotations

from greenroom.core.config import Config
from greenroom.core.presets import FOR_ANY_ALGORITHM, BySteps, WholeEpisodes, always, when
from greenroom.core.rollout import Rollout
from greenroom.core.settings import Offline
from greenroom.core.spec import Spec
from greenroom.learner.algorithm import Algorithm, Decision, Loss, Step, Trained
from greenroom.learner.deferred import distributions, encoders, keras, losses, networks, tf

INITIAL_LOG_STD = -0.5
# Logs of a deterministic controller would narrow σ without end, and leave nothing to explore with later.
SMALLEST_STD = 0.05
OFFLINE = (
    always.use(hidden=[128, 128], activation="relu", learning_rate=1e-3, max_gradient_norm=10),
    always.use(learning_rate_schedule="cosine", minibatches=BySteps(2, {1e5: 16, 1e6: 64})),
    *FOR_ANY_ALGORITHM,
    when(observations="images atari").use(steps=1e6, batch_size=64, minibatches=4),
    when(observations="atari").use(unroll_length=4),
)


class BC(Algorithm):
    """Behaviour cloning from a dataset."""

    class Settings(Offline):
        """It has none of its own."""

    is_offline = has_critic = True  # Keys for a critic are for the run that goes on from it.
    presets = [
        always.use(steps=5e6, unroll_length=1),
        *OFFLINE,
        when(memory="lstm gru").use(steps=2e6, unroll_length=WholeEpisodes(), batch_size=1024, minibatches=4),
    ]

    def __init__(self, spec: Spec, config: Config) -> None:
        super().__init__(spec, config)
        self.torso = networks.Torso(spec, config)
        self.policy = distributions.PolicyHead(spec, self.torso.width, INITIAL_LOG_STD, squashes=True)
        self.optimisers = {"policy": Trained([self.torso, self.policy])}

    @classmethod
    def unused(cls, config: Config) -> dict[str, str]:
        return dict.fromkeys(("discount", "lambda"), "an algorithm that learns values")

    def act(
        self,
        inputs: encoders.Inputs,
        memory: tf.Tensor,
        masks: tf.Tensor,
        noise: tf.Tensor,
        epsilon: tf.Tensor,
    ) -> Decision:
        features, memory = self.torso.step(inputs, memory)
        return Decision(*self.policy.sample(features, masks, noise), memory)

    def adopt(self, torso: keras.Layer, policy: distributions.PolicyHead) -> None:
        self.torso.set_weights(torso.get_weights())
        self.policy.set_weights(policy.get_weights())

    def loss(self, rollout: Rollout, step: Step) -> Loss:
        return Loss({"policy": -losses.masked_mean(self.log_probs(rollout), rollout.weights)}, {})

    def log_probs(self, rollout: Rollout) -> tf.Tensor:
        """Of the logged actions [T, B], in the mean over noise of SMALLEST_STD on each Box dimension."""
        inputs = self.preprocessor.inputs([states[:-1] for states in rollout.states])
        features = self.torso.unroll(inputs, rollout._replace(weights=rollout.weights[:-1]))
        policy = self.policy.distribution(features, rollout.masks[:-1])
        blur = 0.5 * tf.reduce_sum(SMALLEST_STD**2 * tf.exp(-2 * self.policy.log_std.value))
        return networks.over_time(policy.log_prob(rollout.actions), rollout) - blur
