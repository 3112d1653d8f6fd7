"""What the policy-gradient algorithms share: a policy, K baselines, and multi-baseline advantages."""

import abc
import math

import tensorflow as tf

from greenroom import losses
from greenroom.core.config import Config
from greenroom.core.rollout import Rollout
from greenroom.core.spec import Spec
from greenroom.learner.algorithm import Algorithm, Decision, Loss, Step, Tensors, Trained
from greenroom.learner.encoders import Inputs
from greenroom.learner.layers.distributions import PolicyHead
from greenroom.learner.layers.normalisers import ValueHeads
from greenroom.learner.layers.pixel_control import PixelControl
from greenroom.learner.networks import Torso, over_time


class ActorCritic(Algorithm):
    largest_ratio = 2.0  # Bounds π/μ, so that one action that was unlikely cannot dominate a minibatch.

    def __init__(self, spec: Spec, config: Config) -> None:
        super().__init__(spec, config)
        self.torso = Torso(spec, config)
        # Apart, policy and values do not pull on each other. Convolutions and memory cost too much twice.
        self.value_torso = self.torso if spec.has_images or config.memory else Torso(spec, config)
        self.policy = PolicyHead(spec, config, self.torso.width)
        self.baselines = ValueHeads(self.torso.width, self.heads.count, config.normalize_values)
        self.pixel_control = PixelControl(spec, config, self.torso.width)
        layers = [self.torso, self.policy, self.value_torso, self.baselines, self.pixel_control]
        self.optimisers = {"network": Trained(layers, config.learning_rate)}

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
            discount=self.heads.discount,
            lambda_=self.heads.lambda_,
            weights=rollout.weights,
        ).extra
        return td.discounted_returns, td.temporal_differences

    def ratios(self, log_ratios: tf.Tensor) -> tf.Tensor:
        return tf.exp(tf.minimum(log_ratios, math.log(self.largest_ratio)))

    def act(
        self, inputs: Inputs, memory: tf.Tensor, masks: tf.Tensor, noise: tf.Tensor, epsilon: tf.Tensor
    ) -> Decision:
        features, memory = self.torso.step(inputs, memory)
        policy = self.policy.distribution(features, masks)
        actions = policy.sample(noise)
        return Decision(actions, policy.log_prob(actions), memory)

    def value(self, inputs: Inputs, memory: tf.Tensor) -> tf.Tensor:
        return self.baselines.values(self.value_torso.step(inputs, memory)[0])

    def prepare(self, rollout: Rollout) -> tuple[Tensors, Tensors]:
        """Targets are `returns`, `advantages` and the `log_probs` of the policy before the update."""
        log_probs, _, values, _ = self._evaluate(rollout)
        log_ratios = (log_probs - rollout.log_probs) * rollout.weights
        returns, advantages = self.estimate(rollout, values, log_ratios)
        self.baselines.rescale(returns, rollout.weights)
        advantages = losses.normalize(
            tf.reduce_sum(advantages * self.heads.reward_weights, -1), rollout.weights
        )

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

    def loss(self, rollout: Rollout, step: Step) -> Loss:
        log_probs, entropy, values, auxiliary = self._evaluate(rollout)
        policy_loss, statistics = self.policy_loss(rollout, log_probs, step)
        errors = (values[: log_probs.shape[0]] - step.targets["returns"]) / self.baselines.returns.scale
        terms = {
            "policy": policy_loss,
            "value": 0.5 * self.heads.value_scale * tf.square(errors),
            "entropy": -step.scheduled["entropy_cost"] * entropy,
        }
        terms, statistics = tf.nest.map_structure(
            lambda steps: losses.masked_mean(steps, rollout.weights),
            (terms, statistics | {"entropy": entropy}),
        )
        return Loss(terms | auxiliary, statistics)

    def _evaluate(self, rollout: Rollout) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor, Tensors]:
        """The log-probability and entropy of each step, the values of each state, and auxiliary losses."""
        steps, width = rollout.weights.shape
        inputs = self.preprocessor.inputs(rollout.states)
        features = self.torso.unroll(inputs, rollout)
        value_features = (
            features if self.value_torso is self.torso else self.value_torso.unroll(inputs, rollout)
        )
        policy = self.policy.distribution(features[: steps * width], rollout.masks[:steps])
        log_probs = over_time(policy.log_prob(rollout.actions), rollout)
        entropy = over_time(tf.broadcast_to(policy.entropy(), [steps * width]), rollout)
        values = over_time(self.baselines.values(value_features), rollout)
        return log_probs, entropy, values, self.pixel_control.terms(inputs, features, rollout)
