"""Q-learning with Retrace(λ) (Munos et al., 2016), which corrects by the recorded behaviour probabilities."""

import tensorflow as tf

from greenroom import losses
from greenroom.core.rollout import Rollout
from greenroom.learner.algorithms.q_learning import QLearning


class Retrace(QLearning):
    def errors(self, rollout: Rollout, online: tf.Tensor, target: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        rewards, continuations = self.rewards_and_continuations(rollout)
        values, (actions,) = self.action_values(online), rollout.actions
        selector = tf.stop_gradient(values if self.config.double_q else self.action_values(target))
        policy = losses.epsilon_greedy(selector[1:], 0.0, rollout.masks[1:])
        # No action follows the last state. The trace ends there, so what fills that row is never read.
        loss, extra = losses.retrace_core(
            self.heads.lambda_[0],
            values[:-1],
            actions,
            rewards,
            continuations,
            policy.probs,
            tf.exp(tf.roll(rollout.log_probs, -1, 0)),
            self.action_values(target[1:]),
            tf.roll(actions, -1, 0),
            weights=rollout.weights,
        )
        return loss, tf.abs(extra.target - losses.batched_index(values[:-1], actions))
