"""Sees a run through: from placing its workers to its last checkpoint, with a new learner if one dies."""

import contextlib
import math
import time
from collections.abc import Sequence
from pathlib import Path

from greenroom.core.errors import GreenroomError, RunError
from greenroom.core.metric_names import Record
from greenroom.job import Job
from greenroom.learner.checkpoints import Checkpoint
from greenroom.learner.progress import Outcome
from greenroom.learner.trainer import Trainer
from greenroom.monitoring import metrics
from greenroom.monitoring.diagnosis import Diagnosis
from greenroom.monitoring.display import Display
from greenroom.monitoring.live_run import LiveRun
from greenroom.placement.base import Placement, WorkerDied
from greenroom.placement.serial import Serial
from greenroom.rpc import control
from greenroom.run.callbacks import Callback, Callbacks
from greenroom.run.recorder import Recorder
from greenroom.run.signals import StopRequest
from greenroom.run.slots import MOST_FAULTS_WITHOUT_PROGRESS
from greenroom.run.steering import Steering
from greenroom.run.worker_group import WorkerGroup
from greenroom.storage.mirror import Mirror
from greenroom.storage.run_folder import RunFolder

SECONDS_BETWEEN_POLLS = 0.1
SECONDS_TO_WIND_UP = 5.0  # For the last evaluation and callbacks of a run that is in a hurry.


class Supervisor:
    def __init__(
        self,
        job: Job,
        folder: RunFolder,
        mirror: Mirror | None = None,
        callbacks: Sequence[Callback] = (),
        began: float | None = None,
        deadline: float = math.inf,
        is_trial: bool = False,
    ) -> None:
        """Times are those of `time.monotonic`. A search's trial has no ports, and prints only faults."""
        config, began = job.config, began or time.monotonic()
        self._folder, self._is_trial = folder, is_trial
        self._deadline = min(deadline, began + (config.time_limit or math.inf))
        self._display = Display(config, is_quiet=config.quiet or is_trial)
        self._recorder = Recorder(job, folder, mirror, self._display.say, began)
        self._live_run, self._diagnosis = LiveRun(), Diagnosis(job.spec)
        self._advice: str | None = None
        self._steering = Steering(job, folder, self._recorder, self._live_run)
        self._callbacks = Callbacks(callbacks, self._steering, folder.path, self._write)
        self._signals = StopRequest()
        self._endpoints: dict[str, str | None] = {}

    def run(self, checkpoint: Checkpoint | None) -> Outcome:
        """Trains until the run is over, and returns why."""
        config, folder, live_run = self._steering.config, self._folder, self._live_run
        outcome: Outcome = "stopped"
        live_run.note_counters(folder.metrics.last() if checkpoint else {})
        with self._signals.deferring():
            with contextlib.ExitStack() as stack:
                stack.callback(folder.withdraw_endpoints)
                if not self._is_trial:
                    self._endpoints["metrics"] = stack.enter_context(
                        metrics.serving(live_run, config, folder.name)
                    )
                    self._endpoints["control"] = stack.enter_context(
                        control.serving(live_run, config, folder)
                    )
                placement = stack.enter_context(contextlib.closing(self._place()))
                outcome = self._train_through_deaths(placement, checkpoint)
            self._display.summary(outcome, live_run.record, str(folder.path), self._advice)
        return outcome

    def stop(self) -> None:
        """From any thread."""
        self._live_run.stop()

    def _place(self) -> Placement:
        if self._steering.config.serial:
            return Serial()
        from greenroom.placement.ray_placement import OnRay

        return OnRay(self._steering.config, self._folder.name)

    def _ending(self) -> Outcome | None:
        """Why the run must end before the learner would end it, if it must."""
        if self._signals.notice() or self._live_run.is_stop_requested:
            return "stopped"
        return "time" if time.monotonic() >= self._deadline else None

    def _train_through_deaths(self, placement: Placement, checkpoint: Checkpoint | None) -> Outcome:
        deaths_without_progress, say = 0, self._display.say
        while True:
            self._steering.workers = workers = WorkerGroup(placement, self._steering.job, say, self._ending)
            with contextlib.closing(workers):
                try:
                    return self._train(placement, workers, checkpoint)
                except WorkerDied as error:
                    death = error
            self._recorder.note_lost(workers)
            self._callbacks.forget_lines()
            steps_before = _steps(checkpoint)
            checkpoint = self._folder.latest_checkpoint() if self._recorder.has_begun else checkpoint
            if ending := self._ending():
                say(f"{death} The run keeps its checkpoint at {_steps(checkpoint):,} steps.")
                return ending
            deaths_without_progress = 1 if _steps(checkpoint) > steps_before else deaths_without_progress + 1
            if deaths_without_progress >= MOST_FAULTS_WITHOUT_PROGRESS:
                raise RunError(f"{death}\nThat is {deaths_without_progress} deaths without a new checkpoint.")
            say(f"{death} Going on from the checkpoint at {_steps(checkpoint):,} steps.")

    def _train(self, placement: Placement, workers: WorkerGroup, checkpoint: Checkpoint | None) -> Outcome:
        device = workers.assemble(checkpoint)
        self._signals.listen()
        self._recorder.begin(workers, _steps(checkpoint))
        self.training_since = time.monotonic()
        token_file = self._announce(placement, workers)
        self._display.beginning(placement.description, device, self._folder.path, self._endpoints, token_file)
        if notice := self._diagnosis.at_the_start(self._steering.config):
            self._display.say(notice)
        try:
            workers.begin()
            with self._display.showing_progress():
                while not (outcome := workers.ask(Trainer.outcome)):
                    workers.tend()
                    if workers.gateway_address != self._endpoints["simulators"]:
                        self._announce(placement, workers)
                    self._attend(workers)
                    placement.run_for(SECONDS_BETWEEN_POLLS, meanwhile=lambda: self._attend(workers))
                evidence = workers.ask(Trainer.evidence)
                self._wind_up(workers)
                if (
                    outcome in ("steps", "time")
                    and self._live_run.record.get("updates")
                    and not workers.job.config.is_offline
                ):
                    self._advice = self._diagnosis.text(
                        self._steering.config, self._live_run.record, evidence
                    )
        except WorkerDied:
            raise
        except BaseException as error:
            # The learner may be alive and hold work that the last checkpoint lacks.
            if isinstance(error, Exception) or workers.job.config.serial or not self._signals.notice():
                with contextlib.suppress(GreenroomError):
                    workers.ask(Trainer.stop)
                    self._recorder.save(workers)
                    self._callbacks.give_up()
                    self._write(self._recorder.report(workers))
                    self._recorder.finish()
            raise
        return outcome

    def _announce(self, placement: Placement, workers: WorkerGroup) -> Path | None:
        self._endpoints |= {"dashboard": placement.dashboard, "simulators": workers.gateway_address}
        return self._folder.announce_endpoints(self._endpoints, placement.dashboard and placement.token)

    def _attend(self, workers: WorkerGroup) -> None:
        """Does what is due: a stop, an evaluation's turn, a line of metrics, a checkpoint."""
        recorder, live_run = self._recorder, self._live_run
        if ending := self._ending():
            workers.ask(Trainer.stop, ending)
            return
        if (scores := workers.evaluate()) or recorder.is_record_due:
            self._report(workers, scores)
        self._callbacks.serve()
        requests = [live_run.checkpoint_requests.get() for _ in range(live_run.checkpoint_requests.qsize())]
        if requests or recorder.is_checkpoint_due:
            path = recorder.save(workers)
            for request in requests:
                request.set_result(path)

    def _wind_up(self, workers: WorkerGroup) -> None:
        """The evaluations that were asked for, the last line, and the last checkpoint."""
        evaluations, callbacks, hurry_since = workers.evaluations, self._callbacks, math.inf

        def has_time() -> bool:
            nonlocal hurry_since
            hurry_since = min(hurry_since, time.monotonic()) if self._ending() else hurry_since
            return time.monotonic() < hurry_since + SECONDS_TO_WIND_UP

        evaluates = workers.job.config.best_by == "evaluation"
        if evaluates or workers.job.config.callbacks:  # Either may take long, or never end.
            self._recorder.save(workers)
        last = self._recorder.report(workers)
        evaluations.wind_up(last["episode_length"])
        while evaluates and not evaluations.is_over and self._ending() != "stopped" and has_time():
            if not (scores := workers.evaluate()):
                time.sleep(0.005)
                continue
            if "eval_return" in last:
                callbacks.offer(last)
                last = {}
            last |= self._recorder.report(workers) | scores
            callbacks.serve()
        callbacks.offer(last)
        while callbacks.is_busy and has_time():
            callbacks.serve(SECONDS_BETWEEN_POLLS)
        callbacks.give_up()
        self._recorder.save(workers)
        self._recorder.finish()

    def _report(self, workers: WorkerGroup, scores: Record | None) -> None:
        record = self._recorder.report(workers) | (scores or {})
        self._live_run.show(record)
        self._display.progress(self._live_run.record)
        self._callbacks.offer(record)

    def _write(self, record: Record) -> None:
        self._recorder.write(record)
        self._diagnosis.note(record)
        self._live_run.show(record, is_newest=not self._callbacks.is_busy)


def _steps(checkpoint: Checkpoint | None) -> int:
    return checkpoint.progress["env_steps"] if checkpoint else 0
