"""What the learner notes between reports, and the two kinds of bad numbers that can end a run."""

import collections
from typing import Any

import numpy as np

from greenroom.core.errors import RunError
from greenroom.core.rollout import Fragment

MOST_BAD_SHARE = 0.01
BAD_STEP_HORIZON = 10_000
MOST_SKIPPED_IN_A_ROW = 10


class Tally:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = collections.defaultdict(float)
        self._slowest_rollout_seconds = 0.0
        self._metrics: list[np.ndarray] = []
        self._lags: list[int] = []
        self._recent_bad_steps = 0.0
        self._last_bad_step: str | None = None
        self._skipped_in_a_row = 0

    def note_arrival(self, fragment: Fragment) -> None:
        for phase, seconds in fragment.seconds.items():
            self.seconds[phase] += seconds
        working = sum(fragment.seconds.values()) - fragment.seconds.get("actor_waiting", 0)
        self._slowest_rollout_seconds = max(self._slowest_rollout_seconds, working)

    def note_use(self, fragment: Fragment, version: int) -> None:
        self._lags.append(version - fragment.version)
        count, steps = int(fragment.bad_steps.sum()), fragment.rollout.weights.size
        horizon = max(BAD_STEP_HORIZON, steps)
        self._recent_bad_steps = self._recent_bad_steps * (1 - steps / horizon) + count
        if count:
            self._last_bad_step = f"environment {fragment.bad_steps.argmax()} of actor {fragment.actor}"
        if self._recent_bad_steps > MOST_BAD_SHARE * horizon:
            raise RunError(
                f"Over {MOST_BAD_SHARE:.0%} of recent steps had a NaN or infinite observation or reward, "
                f"most lately in {self._last_bad_step}."
            )

    def note_update(self, metrics: np.ndarray) -> None:
        self._metrics.append(metrics)
        self._skipped_in_a_row = 0

    def note_skipped_update(self) -> None:
        self._skipped_in_a_row += 1
        if self._skipped_in_a_row >= MOST_SKIPPED_IN_A_ROW:
            raise RunError(
                f"{self._skipped_in_a_row} updates in a row were not finite, and were left out. "
                "Look for huge observations or rewards, or lower learning_rate."
            )

    def take(self) -> tuple[dict[str, Any], np.ndarray | None]:
        """Its part of a report, and the mean metrics of any updates since the last."""
        report: dict[str, Any] = {
            "last_bad_step": self._last_bad_step,
            "slowest_rollout_seconds": self._slowest_rollout_seconds,
            "seconds": dict(self.seconds),
        }
        if self._lags:
            report["policy_lag"] = float(np.mean(self._lags))
        metrics = np.mean(self._metrics, axis=0) if self._metrics else None
        self._metrics, self._lags = [], []
        return report, metrics
