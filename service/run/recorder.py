"""Keeps a run's work: its checkpoints and its lines of metrics."""

import collections
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from greenroom.core.errors import RunError
from greenroom.core.messages import EnvCall
from greenroom.core.metric_names import Record
from greenroom.job import Job
from greenroom.learner import checkpoints
from greenroom.learner.trainer import Trainer
from greenroom.monitoring.tensorboard import EventFile
from greenroom.run.clock import process_age
from greenroom.run.replay_keeper import ReplayKeeper
from greenroom.run.worker_group import WorkerGroup
from greenroom.storage.mirror import Mirror
from greenroom.storage.run_folder import RunFolder

SECONDS_BETWEEN_RECORDS = 1.0
RECORDS_IN_RATE = 5  # An update can take longer than the time between records.
SECONDS_BETWEEN_CHECKPOINTS = 30.0
MOST_CHECKPOINT_SHARE = 0.02
MOST_DROPPED_SHARE = 0.25


class Recorder:
    def __init__(
        self, job: Job, folder: RunFolder, mirror: Mirror | None, say: Callable[[str], None], began: float
    ) -> None:
        self._config, self._folder, self._mirror, self._say = job.config, folder, mirror, say
        self._env_calls, self._began = job.env_calls, began
        self._replay = ReplayKeeper(job.config, len(job.spec.policies), folder, say)
        self._told: set[str] = set()
        self._restarts = collections.Counter(learner=0)
        # What a learner counts from its own start, with that of those that have died.
        self._totals: Record = {"seconds": {}, "dropped_steps": 0}
        self._before_this_learner = self._totals
        self.has_begun = False

    def begin(self, workers: WorkerGroup, env_steps: int) -> None:
        """Makes the folder one that can be resumed, before any work is done."""
        self._replay.restore(workers, env_steps)
        self._marks = collections.deque([(time.monotonic(), env_steps)], maxlen=RECORDS_IN_RATE)
        if not self.has_begun:
            self._began -= self._folder.metrics.last().get("run_seconds", 0)
        self._folder.metrics.rewind(env_steps)
        self._write_checkpoint(workers)
        self._folder.write_config(workers.job.config)
        self._events = EventFile(self._folder.path / "tensorboard", env_steps)
        self.has_begun = True
        self.finish()

    def note_env_calls(self, calls: Sequence[EnvCall]) -> None:
        """At once, since a kill may come before the next checkpoint."""
        self._env_calls = tuple(calls)
        self._folder.write_env_calls(calls, self._marks[-1][1])

    def note_lost(self, workers: WorkerGroup) -> None:
        self._restarts.update(workers.restarts, learner=1)
        self._before_this_learner = self._totals

    @property
    def is_record_due(self) -> bool:
        return time.monotonic() >= self._marks[-1][0] + SECONDS_BETWEEN_RECORDS

    @property
    def is_checkpoint_due(self) -> bool:
        return time.monotonic() >= self._next_checkpoint

    def report(self, workers: WorkerGroup) -> Record:
        report, pace = workers.ask(Trainer.report)
        now, (then, steps_then) = time.monotonic(), self._marks[0]
        self._marks.append((now, report["env_steps"]))
        workers.note_pace(pace)
        if source := pace.last_bad_step:
            self._say_once(
                "bad", f"A NaN or infinite observation or reward came from {source}. Such steps are left out."
            )
        if report["updates"] > 10 and report["dropped_steps"] > MOST_DROPPED_SHARE * report["env_steps"]:
            self._say_once(
                "stale",
                "Many steps are older than --lag allows, and are left out. Raise --lag or --num-envs.",
            )
        seconds = collections.Counter[str](self._before_this_learner["seconds"])
        seconds.update(report["seconds"])
        self._totals = {
            "seconds": dict(seconds),
            "dropped_steps": self._before_this_learner["dropped_steps"] + report["dropped_steps"],
        }
        record = {
            "time_s": process_age(),
            "run_seconds": now - self._began,
            **report,
            **self._totals,
            "steps_per_second": (report["env_steps"] - steps_then) / (now - then),
            "live_actors": workers.live_actors,
            "target_actors": self._config.actors,
            "restarts": {
                role: self._restarts[role] + count
                for role, count in (workers.restarts | {"learner": 0}).items()
            },
            "checkpoint_age_seconds": now - self._last_checkpoint,
            "checkpoint_interval_seconds": self._next_checkpoint - self._last_checkpoint,
        }
        return record

    def write(self, record: Record) -> None:
        self._folder.metrics.append(record)
        self._events.write(record)
        if self._mirror:
            self._mirror.raise_if_displaced()

    def save(self, workers: WorkerGroup) -> Path:
        path = self._write_checkpoint(workers)
        self._replay.save(workers)
        if self._mirror:
            self._mirror.upload_soon(self._folder)
        return path

    def finish(self) -> None:
        if self._mirror:
            self._mirror.upload(self._folder)

    def _say_once(self, topic: str, text: str) -> None:
        if topic not in self._told:
            self._told.add(topic)
            self._say(text)

    def _write_checkpoint(self, workers: WorkerGroup) -> Path:
        checkpoint = workers.ask(Trainer.checkpoint)
        checkpoint.progress["env_calls"] = [call.to_json() for call in self._env_calls]
        began = time.monotonic()  # The wait for updates in progress is no cost of saving.
        try:
            path = checkpoints.write(self._folder.checkpoints, checkpoint, self._config.keep_checkpoints)
        except OSError as error:
            raise RunError(f"Cannot write a checkpoint in {self._folder.path}: {error.strerror}.") from None
        self._last_checkpoint = time.monotonic()
        affordable = max(SECONDS_BETWEEN_CHECKPOINTS, (self._last_checkpoint - began) / MOST_CHECKPOINT_SHARE)
        self._next_checkpoint = self._last_checkpoint + (self._config.checkpoint_seconds or affordable)
        return path
