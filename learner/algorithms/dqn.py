"""Deep Q-learning (Mnih et al., 2015) with double Q, n-step or Q(λ) targets, and a categorical option."""

import tensorflow as tf

from greenroom import losses
from greenroom.core.rollout import Rollout
from greenroom.learner.algorithms.q_learning import QLearning
from greenroom.learner.layers.distributions import ILLEGAL_LOGIT


class DQN(QLearning):
    def errors(self, rollout: Rollout, online: tf.Tensor, target: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        rewards, continuations = self.rewards_and_continuations(rollout)
        selector = tf.where(
            rollout.masks, self.action_values(online if self.config.double_q else target), ILLEGAL_LOGIT
        )
        if self.atoms is not None:
            return self._categorical(rollout, online, target, selector)

        next_values = losses.batched_index(
            self.action_values(target[1:]), tf.argmax(selector[1:], -1, tf.int32)
        )
        if self.config.q_target == "lambda":
            lambda_ = self.heads.lambda_[0]
            returns = losses.multistep_forward_view(
                rewards, continuations, next_values, lambda_, weights=rollout.weights
            )
        else:
            returns = losses.n_step_returns(
                rewards, continuations, next_values, self.config.n_step, rollout.weights
            )
        errors = tf.stop_gradient(returns) - losses.batched_index(
            self.action_values(online[:-1]), rollout.actions[0]
        )
        return 0.5 * tf.square(errors), tf.abs(errors)

    def _categorical(
        self, rollout: Rollout, online: tf.Tensor, target: tf.Tensor, selector: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        def n_steps(rewards: tf.Tensor, continuations: tf.Tensor, next_values: tf.Tensor) -> tf.Tensor:
            returns = losses.n_step_returns(
                rewards, continuations, next_values, self.config.n_step, rollout.weights
            )
            return tf.reshape(returns, [-1])

        def flat(array: tf.Tensor) -> tf.Tensor:
            return tf.reshape(array, [-1, *array.shape[2:]])

        # An n-step return is linear in its parts, so it also yields its discount and the state where it ends.
        rewards, continuations = self.rewards_and_continuations(rollout)
        zeros, ones = tf.zeros_like(rewards), tf.ones_like(rewards)
        steps, width = rewards.shape
        successors = tf.reshape(tf.range(width, (steps + 1) * width, dtype=tf.float32), rewards.shape)
        ends = tf.cast(tf.round(n_steps(zeros, ones, successors)), tf.int32)
        cross_entropy, _ = losses.categorical_dist_double_qlearning(
            self.atoms,
            flat(online[:-1]),
            flat(rollout.actions[0]),
            n_steps(rewards, continuations, zeros),
            n_steps(zeros, continuations, ones),
            self.atoms,
            tf.gather(flat(target), ends),
            tf.gather(flat(selector), ends),
        )
        cross_entropy = tf.reshape(cross_entropy, rewards.shape)
        return cross_entropy, cross_entropy
