"""What the trainer needs of a source of batches."""

import abc
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from greenroom.core.rollout import Fragment, Rollout
from greenroom.learner.sources.replay_segments import Increment, Segment


class Batch(NamedTuple):
    arrivals: Sequence[
        Fragment
    ]  # The experience that is new with this batch, and counts as the run's progress.
    rollout: Rollout | None  # None while there is too little to train on.
    importance: np.ndarray | None = None  # [B], for unrolls that were drawn by priority


class Source(abc.ABC):
    description = ""  # For the line that a run starts with.

    @abc.abstractmethod
    def next_batch(self, version: int) -> Batch | None:
        """None until more has arrived."""

    def stage(self, fragment: Fragment) -> Fragment:
        """Readies a fragment on its arrival. It may be called during an update."""
        return fragment

    def finish_batch(self, errors: np.ndarray | None) -> None:
        """Takes the size of each unroll's error, unless the update was left out."""

    def increment(self) -> Increment | None:
        """The next part of what it holds that has not been saved."""
        return None

    def restore(self, segment: Segment) -> bool:
        """Returns whether it could use what was saved."""
        return False

    def metrics(self) -> dict[str, float]:
        return {}
