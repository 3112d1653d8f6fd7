"""Tells a slow worker from a hung one."""

import time
from typing import Final

from greenroom.placement.base import Worker, WorkerDied

SECONDS_BETWEEN_CHECKS = 0.5
# With no timeout given, a worker hangs after this many times its longest silence so far, within these bounds.
HANG_FACTOR, SHORTEST_HANG_SECONDS, FIRST_HANG_SECONDS = 20, 60.0, 600.0


class Watched[Held]:
    """A worker that is asked for its health again and again, and never waited for."""

    def __init__(self, worker: Worker[Held]) -> None:
        self.worker: Final = worker
        self._has_answered = False
        self._ask()

    @property
    def is_up(self) -> bool:
        return self._has_answered or self._health.done()

    def check(self, seconds: float) -> None:
        """Raises its error or its death, or WorkerDied if it has been silent for so long."""
        if self._health.done():
            self._health.result()
            self._has_answered = True
            self._ask()
        elif not self.worker.placing.done():
            self._asked_at = time.monotonic()
        elif time.monotonic() > self._asked_at + seconds:
            raise WorkerDied(f"{self.worker.name} gave no answer in {seconds:.0f} s.")

    def _ask(self) -> None:
        self._health, self._asked_at = self.worker.health(), time.monotonic()


def hang_seconds(configured: float | None, longest_silence: float, is_starting: bool) -> float:
    if is_starting:  # A simulator may take long to start, and an update to compile.
        return max(configured or 0, FIRST_HANG_SECONDS)
    if not longest_silence:
        return configured or FIRST_HANG_SECONDS
    return configured or max(SHORTEST_HANG_SECONDS, HANG_FACTOR * longest_silence)
