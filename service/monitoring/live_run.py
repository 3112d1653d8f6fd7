"""What other threads may ask of a run in progress."""

import queue
import time
from concurrent.futures import Future
from typing import Any

from greenroom.core.metric_names import FAMILIES

REWOUND = ("env_steps", "updates", "episodes", "bad_steps", "outlier_rewards", "skipped_updates")


class LiveRun:
    def __init__(self) -> None:
        self.record: dict[str, Any] = {}  # The newest value of each metric in metrics.jsonl.
        self.recorded_at = time.monotonic()
        self.highest: dict[str, float] = {}  # Of the counters that go back with a run to its checkpoint.
        self.is_stop_requested = False
        self.checkpoint_requests: queue.SimpleQueue[Future] = queue.SimpleQueue()

    def show(self, record: dict[str, Any], is_newest: bool = True) -> None:
        """An older line, which a slow callback has held, adds only what the newer ones lack."""
        self.note_counters(record)
        if is_newest:
            if earlier := self.record.get("by_policy"):  # A line without an update has only their returns.
                record = record | {
                    "by_policy": {name: earlier[name] | record["by_policy"][name] for name in earlier}
                }
            self.record, self.recorded_at = self.record | record, time.monotonic()
        else:
            self.record = self.record | {
                key: record[key] for key in record.keys() - FAMILIES.keys() - {"time_s"}
            }

    def note_counters(self, record: dict[str, Any]) -> None:
        self.highest = self.highest | {
            key: max(record[key], self.highest.get(key, 0)) for key in REWOUND if key in record
        }

    def checkpoint(self) -> Future:
        """Resolves to the path of a checkpoint made after this call."""
        request: Future = Future()
        self.checkpoint_requests.put(request)
        return request

    def stop(self) -> None:
        """The run saves a checkpoint and ends normally."""
        self.is_stop_requested = True
