"""Keeps the weights that earned a run's highest score."""

import bisect

import numpy as np

SNAPSHOTS = 16


class BestPolicy:
    """A window's score is known only after its episodes, so some of the weights that played them are kept."""

    def __init__(self, score: float | None = None, vector: np.ndarray | None = None) -> None:
        self.score, self.vector = score, None if score is None else vector
        self._versions: list[int] = []
        self._vectors: list[np.ndarray] = []

    def offer(self, score: float, vector: np.ndarray) -> None:
        """The earlier policy keeps a tie."""
        if self.score is None or score > self.score:
            self.score, self.vector = score, vector

    def remember(self, version: int, vector: np.ndarray) -> None:
        """Every version while few are in play, and beyond that an even spread."""
        versions = self._versions
        if not versions or version - versions[-1] > (version - versions[0]) // SNAPSHOTS:
            versions.append(version)
            self._vectors.append(vector)
        if len(versions) > 2 * SNAPSHOTS:
            del versions[1::2], self._vectors[1::2]

    def judge(self, score: float | None, version: float) -> None:
        """Credits the score to the weights that were acting at that version, and forgets those before."""
        place = bisect.bisect_right(self._versions, version) - 1
        if place >= 0:
            del self._versions[:place], self._vectors[:place]
            if score is not None:
                self.offer(score, self._vectors[0])
