"""IMPALA (Espeholt et al., 2018): the actor-critic on V-trace targets, one for each baseline."""

import tensorflow as tf

from greenroom import losses
from greenroom.core.rollout import Rollout
from greenroom.learner.algorithms.a2c import A2C


class Impala(A2C):
    largest_ratio = 1.0

    def estimate(
        self, rollout: Rollout, values: tf.Tensor, log_ratios: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        returns, advantages = losses.vtrace_from_importance_weights(
            log_ratios[..., None],
            rollout.discounts[..., None] * self.heads.discount,
            rollout.rewards,
            values[:-1],
            values[-1],
            weights=rollout.weights,
            lambda_=self.heads.lambda_,
        )
        # V-trace's own weight on the advantage is put back once the advantages are standardised.
        return returns, tf.math.divide_no_nan(advantages, self.ratios(log_ratios)[..., None])
