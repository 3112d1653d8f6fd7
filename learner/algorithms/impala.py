"""IMPALA (Espeholt et al., 2018): the actor-critic on V-trace targets, one for each baseline."""

from __future__ import annotations

from greenroom.core.presets import ASYNCHRONOUS
from greenroom.core.rollout import Rollout
from greenroom.learner.algorithms.a2c import A2C
from greenroom.learner.deferred import losses, tf


class Impala(A2C):
    """The asynchronous actor-critic on V-trace targets."""

    presets = [ASYNCHRONOUS, *A2C.presets]
    largest_ratio = 1.0

    def estimate(
        self, rollout: Rollout, values: tf.Tensor, log_ratios: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        returns, advantages = losses.vtrace_from_importance_weights(
            log_ratios[..., None],
            rollout.discounts[..., None] * self.settings.discount,
            rollout.rewards,
            values[:-1],
            values[-1],
            weights=rollout.weights,
            lambda_=self.settings.lambda_,
        )
        # V-trace's own weight on the advantage is put back once the advantages are standardised.
        return returns, tf.math.divide_no_nan(advantages, self.ratios(log_ratios)[..., None])
