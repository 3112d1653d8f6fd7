"""Starts a run's parts, watches them, and keeps its folder, metrics and display up to date."""

import contextlib
import sys
import time
from typing import Any

import psutil
from gymnasium.envs.registration import EnvSpec

from greenroom import parts
from greenroom.core.config import Config
from greenroom.core.errors import GreenroomError, RunError
from greenroom.core.spec import Spec
from greenroom.display import Display
from greenroom.learner import checkpoints
from greenroom.learner.checkpoints import Checkpoint
from greenroom.metrics import Exporter
from greenroom.parameter_server import ParameterServer
from greenroom.placement import Placement, Serial
from greenroom.run_folder import RunFolder
from greenroom.signals import StopRequest

SECONDS_BETWEEN_POLLS = 0.1
SECONDS_BETWEEN_RECORDS = 1.0
SECONDS_BETWEEN_CHECKPOINTS = 30.0
MOST_CHECKPOINT_SHARE = 0.02


class Supervisor:
    def __init__(self, registration: EnvSpec, spec: Spec, config: Config, folder: RunFolder) -> None:
        self._registration, self._spec, self._config, self._folder = registration, spec, config, folder
        self._display = Display(config)
        self._exporter = Exporter(folder.name)
        self._stop = StopRequest()
        self._warned_of_bad_steps = False

    def run(self, checkpoint: Checkpoint | None) -> str:
        """Trains until the run is over, and returns why."""
        config = self._config
        with self._stop.deferring():
            with self._exporter.serving(config) as address, contextlib.closing(self._place()) as placement:
                self._start(placement, checkpoint)
                self._display.say(f"Run folder: {self._folder.path}\nMetrics: {address}")
                try:
                    with self._display.showing_progress():
                        outcome = self._watch(placement)
                except Exception:
                    # The learner may be alive and hold work that the last checkpoint lacks.
                    with contextlib.suppress(GreenroomError):
                        self._finish()
                    raise
                self._finish()
            self._display.summary(outcome, self._exporter.record, str(self._folder.path))
        return outcome

    def _place(self) -> Placement:
        if self._config.serial:
            return Serial()
        from greenroom.ray_placement import OnRay

        return OnRay(self._config, self._folder.name)

    def _start(self, placement: Placement, checkpoint: Checkpoint | None) -> None:
        config = self._config
        server = placement.start("server", 0, ParameterServer, placement.store)
        self._learner = placement.start(
            "learner", 0, parts.trainer, self._spec, config, checkpoint, server.teller("publish")
        )
        generation = (checkpoint.progress["starts"] if checkpoint else 0,)
        deliver = self._learner.teller("receive")
        actors = [
            placement.start(
                "actor", index, parts.DeliveringActor, self._registration, config, index, generation, deliver
            )
            for index in range(config.actors)
        ]
        server.ask("connect", [actor.teller("fill_order") for actor in actors])
        graph, example, device = self._learner.ask("introduce")
        placement.ask_all(actors, "load", graph, example)

        self._stop.listen()
        self._save()
        self._folder.write_config(config)
        self._last_record = (time.monotonic(), checkpoint.progress["env_steps"] if checkpoint else 0)
        self._learner.tell("begin")
        self._display.say(
            f"Training {config.algo} on {config.env} {placement.description}: {config.num_envs} environments "
            f"in {config.actors} actor{'s' * (config.actors > 1)}, and the learner on {device}."
        )

    def _watch(self, placement: Placement) -> str:
        while not (outcome := self._learner.ask("outcome")):
            if time.monotonic() >= self._last_record[0] + SECONDS_BETWEEN_RECORDS:
                self._display.progress(self._record())
            if time.monotonic() >= self._next_checkpoint:
                self._save()
            placement.run_for(SECONDS_BETWEEN_POLLS)
            if self._stop.received:
                self._learner.ask("stop")
        return outcome

    def _finish(self) -> None:
        self._learner.ask("stop")
        self._save()
        self._record()

    def _record(self) -> dict[str, Any]:
        report = self._learner.ask("report")
        now, (then, steps_then) = time.monotonic(), self._last_record
        self._last_record = (now, report["env_steps"])
        source = report.pop("last_bad_step")
        if source and not self._warned_of_bad_steps:
            self._warned_of_bad_steps = True
            self._display.say(
                f"A NaN or infinite observation or reward came from {source}. Such steps are left out."
            )
        record = {"time_s": _process_age(), **report}
        record["steps_per_second"] = (report["env_steps"] - steps_then) / (now - then)
        record["live_actors"] = self._config.actors
        record["checkpoint_age_seconds"] = now - self._last_checkpoint
        self._folder.append_metrics(record)
        self._exporter.record = self._exporter.record | record
        return record

    def _save(self) -> None:
        began = time.monotonic()
        try:
            checkpoints.write(self._folder.checkpoints, self._learner.ask("checkpoint"))
        except OSError as error:
            raise RunError(f"Cannot write a checkpoint in {self._folder.path}: {error.strerror}.") from None
        self._last_checkpoint = time.monotonic()
        affordable = max(SECONDS_BETWEEN_CHECKPOINTS, (self._last_checkpoint - began) / MOST_CHECKPOINT_SHARE)
        self._next_checkpoint = self._last_checkpoint + (self._config.checkpoint_seconds or affordable)


def _process_age() -> float:
    started = psutil.Process().create_time()
    if sys.platform == "linux":  # There the time of boot is in whole seconds, so it is kept out of the sum.
        return time.clock_gettime(time.CLOCK_BOOTTIME) - (started - psutil.boot_time())
    return time.time() - started
