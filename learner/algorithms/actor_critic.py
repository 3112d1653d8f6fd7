"""What the policy-gradient algorithms share: a policy, K value heads, and GAE for each."""

from __future__ import annotations

import abc
import math

from greenroom.core.batching import Batching
from greenroom.core.config import Config
from greenroom.core.rollout import Rollout
from greenroom.core.settings import (
    BOX_ACTION,
    CorrelatedNoise,
    Epochs,
    Fraction,
    Needs,
    NonNegative,
    Real,
    Schedule,
    Several,
    WarmUp,
    setting,
)
from greenroom.core.spec import Spec
from greenroom.learner.algorithm import Algorithm, Decision, Loss, Step, Tensors, Trained, stepwise
from greenroom.learner.algorithms.auxiliary import AuxiliaryTasks
from greenroom.learner.deferred import (
    distributions,
    encoders,
    keras,
    losses,
    networks,
    normalisers,
    pixel_control,
    tf,
)

GROUP = "policy gradient"
_ENTROPY = Needs("entropy_cost", lambda config, spec: config.entropy_cost)
_MAGNET = Needs("self_play or warm_up_steps", lambda config, spec: config.self_play or config.warm_up_steps)


class ActorCritic(Algorithm):
    class Settings(WarmUp, AuxiliaryTasks, CorrelatedNoise, Epochs):
        value_scale: Several[NonNegative] = setting(
            (0.5,), "Value loss scale: one, or one each.", group=GROUP, per_head=True
        )
        normalize_values: bool = setting(
            True, "Standardise each head's returns (PopArt).", group=GROUP, shapes_network=True
        )
        initial_log_std: Real = setting(
            -0.5, "Log σ of Box actions, whose range is [-1, 1].", group=GROUP, needs=BOX_ACTION
        )
        squash_mean: bool = setting(
            False,
            "The mean of a bounded Box action is a tanh, as in a cloned policy.",
            group=GROUP,
            shapes_network=True,
        )
        entropy_cost: NonNegative = setting(
            0.0, "The weight of the entropy bonus.", group=GROUP, schedule="entropy_schedule"
        )
        entropy_schedule: Schedule = setting(
            "constant", "How it falls to 0 over --steps.", group=GROUP, needs=_ENTROPY
        )
        magnet_cost: NonNegative = setting(
            0.5,
            "The weight of the KL from the magnet, a slow copy of the policy.",
            group=GROUP,
            needs=_MAGNET,
        )
        magnet_rate: Fraction = setting(
            0.002,
            "How far each gradient step moves the magnet to the policy. It falls as the learning rate does.",
            group=GROUP,
            needs=_MAGNET,
            schedule="learning_rate_schedule",
        )

    largest_ratio = 2.0  # Bounds π/μ, so that one action that was unlikely cannot dominate a minibatch.
    has_critic = True

    def __init__(self, spec: Spec, config: Config) -> None:
        super().__init__(spec, config)
        self.torso = networks.Torso(spec, config)
        # Apart, policy and values do not pull on each other. Convolutions and memory cost too much twice.
        self.value_torso, self._recalled = self.torso, config.memory_size if config.memory else 0
        if spec.privileged or not (spec.has_images or config.memory):
            # Actors keep only the policy's memory, so a critic that sees more borrows that.
            forgetful = config.model_copy(update={"memory": None})
            self.value_torso = networks.Torso(spec, forgetful, self._recalled, is_critic=True)
        self.policy = distributions.PolicyHead(
            spec, self.torso.width, self.settings.initial_log_std, self.settings.squash_mean
        )
        self.baselines = normalisers.ValueHeads(
            self.value_torso.width, self.heads.count, self.settings.normalize_values
        )
        self.pixel_control = pixel_control.PixelControl(spec, self.torso.width, self.settings.pixel_control)
        layers = [self.torso, self.policy, self.value_torso, self.baselines, self.pixel_control]
        self.optimisers = {"network": Trained(layers)}
        if _MAGNET.is_on(config, spec):
            self.has_target, self.target_rate_setting = True, "magnet_rate"

    @classmethod
    def batching(cls, config: Config) -> Batching:
        has_pixel_control = config.as_group(AuxiliaryTasks).pixel_control
        return Batching.fresh(config, by_sequence=True) if has_pixel_control else super().batching(config)

    @classmethod
    def check(cls, config: Config, spec: Spec) -> None:
        AuxiliaryTasks.check(config, spec)

    @abc.abstractmethod
    def policy_loss(self, rollout: Rollout, log_probs: tf.Tensor, step: Step) -> tuple[tf.Tensor, Tensors]:
        """The loss of each step, and any statistics of each step."""

    def estimate(
        self, rollout: Rollout, values: tf.Tensor, log_ratios: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Each head's returns and advantages [T, B, K], from values [T+1, B, K] and log π/μ [T, B]."""
        td = losses.multi_baseline_td_lambda(
            values[:-1],
            rollout.rewards,
            rollout.discounts,
            values[-1],
            discount=self.settings.discount,
            lambda_=self.settings.lambda_,
            weights=rollout.weights,
        ).extra
        return td.discounted_returns, td.temporal_differences

    def ratios(self, log_ratios: tf.Tensor) -> tf.Tensor:
        return tf.exp(tf.minimum(log_ratios, math.log(self.largest_ratio)))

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

    def value(self, inputs: encoders.Inputs, memory: tf.Tensor) -> tf.Tensor:
        return self._values(inputs, self.torso.step(inputs, memory)[0])

    def prepare(self, rollout: Rollout) -> tuple[Tensors, Tensors]:
        """Targets are `returns`, `advantages` and the `log_probs` of the policy before the update."""
        log_probs, _, values, _ = self._evaluate(rollout)
        log_ratios = (log_probs - rollout.log_probs) * rollout.weights
        returns, advantages = self.estimate(rollout, values, log_ratios)
        self.baselines.rescale(returns, rollout.weights)
        advantages = self._standardised(advantages, rollout.weights)

        _, spread = losses.masked_moments(returns, rollout.weights)
        _, unexplained = losses.masked_moments(returns - values[:-1], rollout.weights)
        statistics = {
            "explained_variance": tf.math.divide_no_nan(spread - unexplained, spread),
            "behaviour_gap": losses.masked_mean(tf.abs(log_ratios), rollout.weights),
        }
        targets = {
            "returns": returns,
            "advantages": advantages * self.ratios(log_ratios),
            "log_probs": log_probs,
        }
        return targets, statistics

    @stepwise
    def loss(self, rollout: Rollout, step: Step) -> Loss:
        is_warm = step.scheduled["warmth"] >= 1 if self.config.warm_up_steps else None
        log_probs, policy, values, auxiliary = self._evaluate(rollout, is_warm)
        entropy = networks.over_time(tf.broadcast_to(policy.entropy(), [math.prod(log_probs.shape)]), rollout)
        policy_loss, statistics = self.policy_loss(rollout, log_probs, step)
        errors = (values[: log_probs.shape[0]] - step.targets["returns"]) / self.baselines.scale
        terms = {
            "policy": policy_loss,
            "value": 0.5 * self.settings.value_scale * tf.square(errors),
            "entropy": -self.settings.entropy_cost * entropy,
        }
        # The pull toward its own recent past damps cycles of best responses, and lets a new critic keep up.
        if _MAGNET.is_on(self.config, self.spec):
            with step.target_network():
                magnet, _ = self._policy(self.preprocessor.inputs(rollout.states), rollout)
            terms["magnet"] = self.settings.magnet_cost * networks.over_time(policy.kl(magnet), rollout)
        if is_warm is not None:
            terms |= {
                name: term * tf.cast(is_warm, tf.float32) for name, term in terms.items() if name != "value"
            }
        terms, statistics = tf.nest.map_structure(
            lambda steps: losses.masked_mean(steps, rollout.weights),
            (terms, statistics | {"entropy": entropy}),
        )
        return Loss(terms | auxiliary, statistics, ends_update=self.ends_update(statistics))

    def ends_update(self, statistics: Tensors) -> tf.Tensor | None:
        return None

    def _standardised(self, advantages: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        """Their weighted sum [T, B]. Where a policy always does the same, they are only the critic's errors.

        At full size those would soon undo it, so a spread that the critic cannot resolve stays small.
        """
        total = tf.reduce_sum(advantages * self.settings.reward_weights, -1)
        spread = tf.sqrt(losses.masked_moments(total, weights)[1])
        resolution = tf.norm(self.baselines.resolution * self.settings.reward_weights)
        return losses.normalize(total, weights) * tf.where(spread < resolution, spread / resolution, 1.0)

    def _values(self, inputs: encoders.Inputs, features: tf.Tensor) -> tf.Tensor:
        """`features` are the policy's."""
        if self.value_torso is not self.torso:
            features = self.value_torso.present(
                inputs, features[:, -self._recalled :] if self._recalled else None
            )
        return self.baselines.values(features)

    def _policy(
        self, inputs: encoders.Inputs, rollout: Rollout
    ) -> tuple[distributions.Distribution, tf.Tensor]:
        """That of each step, and the features of each state."""
        steps, width = rollout.weights.shape
        features = self.torso.unroll(inputs, rollout)
        return self.policy.distribution(features[: steps * width], rollout.masks[:steps]), features

    def _evaluate(
        self, rollout: Rollout, is_warm: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, distributions.Distribution, tf.Tensor, Tensors]:
        """The log-probability and policy of each step, the values of each state, and auxiliary losses."""
        inputs = self.preprocessor.inputs(rollout.states)
        policy, features = self._policy(inputs, rollout)
        # Until then, values must not move the layers that they share with the policy.
        if is_warm is not None:
            features = tf.where(is_warm, features, tf.stop_gradient(features))
        log_probs = networks.over_time(policy.log_prob(rollout.actions), rollout)
        values = networks.over_time(self._values(inputs, features), rollout)
        return log_probs, policy, values, self.pixel_control.terms(inputs, features, rollout)
