"""What the learner notes between reports, and the two kinds of bad numbers that can end a run."""

import collections
import copy
import dataclasses
import time
from typing import Any

import numpy as np

from greenroom.core.errors import RunError
from greenroom.core.rollout import Fragment

MOST_BAD_SHARE = 0.01
BAD_STEP_HORIZON = 10_000
MOST_SKIPPED_IN_A_ROW = 10


@dataclasses.dataclass
class Pace:
    """What tells a slow worker from a hung one."""

    longest_silence: float = 0.0  # Seconds that any actor has worked without a word.
    slowest_update: float = 0.0
    collecting: dict[int, int] = dataclasses.field(default_factory=dict)  # Steps of unfinished fragments.
    heard: set[int] = dataclasses.field(default_factory=set)  # Slow actors, since the last report.
    last_bad_step: str | None = None


class Tally:
    def __init__(self, policies: int) -> None:
        self._seconds: dict[str, float] = collections.defaultdict(float)
        self._pace = Pace()
        self._idle_since: float | None = None
        self._metrics: list[list[np.ndarray]] = [[] for _ in range(policies)]
        self._lags: list[int] = []
        self._recent_bad_steps = 0.0
        self._skipped_in_a_row = [0] * policies

    def note_collecting(self, actor: int, steps: int, silence: float) -> None:
        self._pace.collecting[actor] = steps
        self._pace.heard.add(actor)
        self._pace.longest_silence = max(self._pace.longest_silence, silence)

    def note_arrival(self, fragment: Fragment) -> None:
        for phase, seconds in fragment.seconds.items():
            self._seconds[phase] += seconds
        if self._pace.collecting.pop(fragment.actor, None) is None:
            self._pace.longest_silence = max(self._pace.longest_silence, fragment.working_seconds)

    def note_work(self, began: float, compiling: float) -> None:
        self._seconds["learner_waiting"] += began - (self._idle_since or began)
        self._idle_since = time.perf_counter()
        self._seconds["compiling"] += compiling
        self._seconds["update"] += self._idle_since - began - compiling
        if any(self._metrics):
            self._pace.slowest_update = max(self._pace.slowest_update, self._idle_since - began)

    def note_use(self, fragment: Fragment, version: int, steps: int) -> None:
        """`steps` is the size of its rollouts."""
        self._lags.append(version - fragment.version)
        count = int(fragment.bad_steps.sum())
        horizon = max(BAD_STEP_HORIZON, steps)
        self._recent_bad_steps = self._recent_bad_steps * (1 - steps / horizon) + count
        if count:
            self._pace.last_bad_step = f"environment {fragment.bad_steps.argmax()} of actor {fragment.actor}"
        if self._recent_bad_steps > MOST_BAD_SHARE * horizon:
            raise RunError(
                f"Over {MOST_BAD_SHARE:.0%} of recent steps had a NaN or infinite observation or reward, "
                f"most lately in {self._pace.last_bad_step}."
            )

    def note_update(self, policy: int, metrics: list[np.ndarray]) -> None:
        """Takes each learner's metrics, or none for an update that was left out."""
        self._metrics[policy] += metrics
        skipped = self._skipped_in_a_row[policy] = 0 if metrics else self._skipped_in_a_row[policy] + 1
        if skipped >= MOST_SKIPPED_IN_A_ROW:
            raise RunError(
                f"{skipped} updates in a row were not finite, and were left out. "
                "Look for huge observations or rewards, or lower learning_rate."
            )

    def take(self) -> tuple[dict[str, Any], list[np.ndarray | None], Pace]:
        """Its part of a report, and each policy's mean metrics of any updates since the last."""
        report: dict[str, Any] = {"seconds": dict(self._seconds)}
        if self._lags:
            report["policy_lag"] = float(np.mean(self._lags))
        metrics = [np.mean(own, axis=0) if own else None for own in self._metrics]
        pace = copy.deepcopy(self._pace)
        self._metrics, self._lags, self._pace.heard = [[] for _ in metrics], [], set()
        return report, metrics, pace
