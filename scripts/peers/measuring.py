"""How every system is timed. The peers import this in their own virtual environments."""

import contextlib
import json
import time
from collections.abc import Iterable
from typing import Any

import numpy as np
import psutil

WARM_UP_SECONDS = 2
SOLVED_RETURN = 475
MOST_SECONDS_TO_SOLVE = 120


class Stopwatch:
    """Takes the count of steps at moments when all have been trained on, until it has a workload's figure.

    That is steps a second over a steady stretch or, for `until_solved`, the seconds since the process began.
    """

    def __init__(self, workload: dict[str, Any]) -> None:
        self._workload = workload
        self._marks: list[tuple[float, float]] = []
        self.is_done = False

    def mark(self, steps: float, returns: Any = ()) -> None:
        """`returns` are those of the latest episodes."""
        if self._marks and steps <= self._marks[-1][1]:
            return
        now = time.time()
        self._marks.append((now, steps))
        if self._workload.get("until_solved"):
            age = now - self._workload["began"]
            if len(returns) >= 100 and np.mean(returns) >= SOLVED_RETURN:
                self._finish(age)
            elif age > MOST_SECONDS_TO_SOLVE:
                self._finish(float("inf"))
        elif len(self._marks) > 2:  # The first update may compile.
            steady = self._marks[1][0] + WARM_UP_SECONDS
            if now > steady + self._workload["seconds"]:
                then, steps_then = next(mark for mark in self._marks if mark[0] >= steady)
                if now > then:
                    self._finish((steps - steps_then) / (now - then))

    def _finish(self, figure: float) -> None:
        if not self.is_done:
            print("\nresult", json.dumps([figure, megabytes(psutil.Process())]), flush=True)
        self.is_done = True


def read_result(lines: Iterable[str]) -> Any:
    """A peer's figure and megabytes, as soon as it prints them; None if it never does."""
    results = (json.loads(line.removeprefix("result ")) for line in lines if line.startswith("result "))
    return next(results, None)


def megabytes(root: psutil.Process) -> float:
    """The proportional set size of a process and its descendants."""
    total = 0
    for process in (root, *root.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 1e6
