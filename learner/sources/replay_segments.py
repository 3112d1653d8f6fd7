"""Replay as it is saved: segments of consecutive unrolls, each written once."""

import itertools
from typing import NamedTuple

import numpy as np

LARGEST_SEGMENT_BYTES = 2**26


class Segment(NamedTuple):
    first: int  # The number of its first unroll. Unrolls are numbered as they arrive.
    previous: np.ndarray  # [N]: the number of the unroll that leads up to each.
    arrays: list[np.ndarray]  # Each [N, time, ...], in the order of a flattened `Rollout`.

    @property
    def end(self) -> int:
        return self.first + len(self.previous)

    def split(self, count: int) -> list[Segment]:
        bounds = itertools.pairwise(np.linspace(0, len(self.previous), count + 1, dtype=int).tolist())
        return [
            Segment(self.first + start, self.previous[start:end], [array[start:end] for array in self.arrays])
            for start, end in bounds
        ]

    def moved_to(self, first: int) -> Segment:
        """Into another buffer, which lacks the unrolls before it."""
        previous = np.where(self.previous < self.first, -1, self.previous + first - self.first)
        return Segment(first, previous, self.arrays)


class Increment(NamedTuple):
    segment: Segment
    oldest: int  # Unrolls before this one have left replay.
    is_last: bool
