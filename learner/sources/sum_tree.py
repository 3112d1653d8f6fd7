"""Draws indices in proportion to their priorities, in O(log n) for each."""

import numpy as np

# Wide nodes make for few levels, and so for few calls of NumPy.
BRANCHES, LARGEST_ROOT = 16, 2048


class SumTree:
    def __init__(self, capacity: int) -> None:
        self._levels: list[np.ndarray] = []  # From the leaves up.
        while capacity > LARGEST_ROOT:
            capacity = -(-capacity // BRANCHES)
            self._levels.append(np.zeros(capacity * BRANCHES))
        self._levels.append(np.zeros(capacity))

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        return self._levels[0][indices]

    def __setitem__(self, indices: np.ndarray, priorities: np.ndarray | float) -> None:
        """Sums are made anew, not adjusted, so no rounding error builds up."""
        self._levels[0][indices] = priorities
        for children, parents in zip(self._levels, self._levels[1:], strict=False):
            indices = indices // BRANCHES
            parents[indices] = children.reshape(-1, BRANCHES).take(indices, axis=0).sum(axis=1)

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        """An index whose priority is 0 is never drawn."""
        bounds = self._levels[-1].cumsum()
        indices = bounds.searchsorted(random.random(count) * bounds[-1], side="right")
        for level in self._levels[-2::-1]:
            bounds = level.reshape(-1, BRANCHES).take(indices, axis=0).cumsum(axis=1)
            indices = indices * BRANCHES + (bounds > random.random((count, 1)) * bounds[:, -1:]).argmax(
                axis=1
            )
        return indices
