"""Batches of the rollouts that the actors have just made."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from greenroom.core.rollout import Fragment, Rollout, join
from greenroom.learner import staging
from greenroom.learner.learner import Learner
from greenroom.learner.sources.base import Batch, Source


class FreshRollouts(Source):
    def __init__(self, learner: Learner, policy: int) -> None:
        self._learner, self._policy = learner, policy
        # The last batch's arrays, to fill again. New memory costs as much as the copy into it.
        self._room: dict[int, np.ndarray] = {}

    def next_batch(self, fragments: Sequence[Fragment], version: int) -> Batch | None:
        def concatenate(arrays: Sequence[Any], axis: int) -> Any:
            place = next(places)
            if isinstance(joined := staging.concatenate(arrays, axis, self._room.get(place)), np.ndarray):
                self._room[place] = joined
            return joined

        places = itertools.count()
        rollout = join([fragment.rollouts[self._policy] for fragment in fragments], concatenate)
        return Batch(rollout) if rollout.weights.any() else None  # Its agents may have had no turn.

    def stage(self, rollout: Rollout) -> Rollout:
        return self._learner.stage(rollout)
