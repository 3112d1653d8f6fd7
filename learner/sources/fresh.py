"""Batches of the rollouts that the actors have just made."""

from greenroom.core.rollout import Fragment
from greenroom.learner.learner import Learner
from greenroom.learner.sources.base import Batch, Source
from greenroom.learner.sources.intake import Intake


class FreshRollouts(Source):
    def __init__(self, intake: Intake, learner: Learner) -> None:
        self._intake, self._learner = intake, learner

    def next_batch(self, version: int) -> Batch | None:
        fragments = self._intake.take_batch()
        return Batch(fragments, self._learner.join([one.rollout for one in fragments])) if fragments else None

    def stage(self, fragment: Fragment) -> Fragment:
        return fragment._replace(rollout=self._learner.stage(fragment.rollout))
