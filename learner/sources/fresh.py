"""Batches of the rollouts that the actors have just made."""

from collections.abc import Sequence

from greenroom.core.rollout import Fragment, Rollout, join
from greenroom.learner import staging
from greenroom.learner.learner import Learner
from greenroom.learner.sources.base import Batch, Source


class FreshRollouts(Source):
    def __init__(self, learner: Learner, policy: int) -> None:
        self._learner, self._policy = learner, policy

    def next_batch(self, fragments: Sequence[Fragment], version: int) -> Batch | None:
        rollout = join([fragment.rollouts[self._policy] for fragment in fragments], staging.concatenate)
        return Batch(rollout) if rollout.weights.any() else None  # Its agents may have had no turn.

    def stage(self, rollout: Rollout) -> Rollout:
        return self._learner.stage(rollout)
