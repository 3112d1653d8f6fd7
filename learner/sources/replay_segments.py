"""Replay as it is saved: segments of consecutive unrolls, each written once."""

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


class Increment(NamedTuple):
    segment: Segment
    oldest: int  # Unrolls before this one have left replay.
    is_last: bool
