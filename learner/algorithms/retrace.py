"""Q-learning with Retrace(λ) (Munos et al., 2016), which corrects by the recorded behaviour probabilities."""

from __future__ import annotations

from greenroom.core.rollout import Rollout
from greenroom.learner.algorithms.q_learning import QLearning
from greenroom.learner.deferred import losses, tf


class Retrace(QLearning):
    """Q-learning with Retrace(λ) from replay."""

    def errors(self, rollout: Rollout, online: tf.Tensor, target: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        rewards, continuations = self.rewards_and_continuations(rollout)
        values, (actions,) = self.action_values(online), rollout.actions
        selector = tf.stop_gradient(values if self.settings.double_q else self.action_values(target))
        policy = losses.epsilon_greedy(selector[1:], 0.0, rollout.masks[1:])
        # No action follows the last state. The trace ends there, so what fills that row is never read.
        loss, extra = losses.retrace_core(
            self.settings.lambda_[0],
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
