"""What the trainer needs of a source of batches."""

import abc
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from greenroom.core.rollout import Fragment, Rollout
from greenroom.learner.sources.replay_segments import Increment, Segment


class Batch(NamedTuple):
    rollout: Rollout
    importance: np.ndarray | None = None  # [B], for unrolls that were drawn by priority


class Source(abc.ABC):
    """Feeds one policy."""

    stored_bytes = stored_steps = 0
    held_out: Rollout | None = None  # A batch that is never trained on.

    @abc.abstractmethod
    def next_batch(self, fragments: Sequence[Fragment], version: int) -> Batch | None:
        """Takes the experience that is new. Returns None while there is too little to train on."""

    def stage(self, rollout: Rollout) -> Rollout:
        """Readies a rollout on its arrival. It may be called during an update."""
        return rollout

    def finish_batch(self, errors: np.ndarray | None) -> None:
        """Takes the size of each unroll's error, unless the update was left out."""

    def increment(self) -> Increment | None:
        """The next part of what it holds that has not been saved."""
        return None

    def restore(self, segment: Segment) -> bool:
        """Returns whether it could use what was saved."""
        return False
