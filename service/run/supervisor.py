"""Sees a run through: from placing its workers to its last checkpoint, with a new learner if one dies."""

import contextlib
from pathlib import Path

from greenroom.core.errors import GreenroomError, RunError
from greenroom.job import Job
from greenroom.learner.checkpoints import Checkpoint
from greenroom.learner.progress import Outcome
from greenroom.learner.trainer import Trainer
from greenroom.monitoring import metrics
from greenroom.monitoring.display import Display
from greenroom.monitoring.live_run import LiveRun
from greenroom.placement.base import Placement, WorkerDied
from greenroom.placement.serial import Serial
from greenroom.rpc import control
from greenroom.run.recorder import Recorder
from greenroom.run.signals import StopRequest
from greenroom.run.worker_group import MOST_FAULTS_WITHOUT_PROGRESS, WorkerGroup
from greenroom.storage.mirror import Mirror
from greenroom.storage.run_folder import RunFolder

SECONDS_BETWEEN_POLLS = 0.1


class Supervisor:
    def __init__(self, job: Job, folder: RunFolder, mirror: Mirror | None) -> None:
        self._job, self._config, self._folder = job, job.config, folder
        self._display = Display(job.config)
        self._recorder = Recorder(job.config, folder, mirror, self._display.say)
        self._live_run = LiveRun()
        self._signals = StopRequest()
        self._endpoints: dict[str, str | None] = {}

    def run(self, checkpoint: Checkpoint | None) -> Outcome:
        """Trains until the run is over, and returns why."""
        config, folder, live_run = self._config, self._folder, self._live_run
        outcome: Outcome = "stopped"
        with self._signals.deferring():
            with contextlib.ExitStack() as stack:
                stack.callback(folder.withdraw_endpoints)
                self._endpoints["metrics"] = stack.enter_context(
                    metrics.serving(live_run, config, folder.name)
                )
                self._endpoints["control"] = stack.enter_context(control.serving(live_run, config, folder))
                placement = stack.enter_context(contextlib.closing(self._place()))
                outcome = self._train_through_deaths(placement, checkpoint)
            self._display.summary(outcome, live_run.record, str(folder.path))
        return outcome

    def _place(self) -> Placement:
        if self._config.serial:
            return Serial()
        from greenroom.placement.ray_placement import OnRay

        return OnRay(self._config, self._folder.name)

    def _is_ending(self) -> bool:
        return self._signals.notice() or self._live_run.is_stop_requested

    def _train_through_deaths(self, placement: Placement, checkpoint: Checkpoint | None) -> Outcome:
        deaths_without_progress, say = 0, self._display.say
        while True:
            with contextlib.closing(WorkerGroup(placement, self._job, say, self._is_ending)) as workers:
                try:
                    return self._train(placement, workers, checkpoint)
                except WorkerDied as error:
                    death = error
            self._recorder.note_lost(workers)
            steps_before = _steps(checkpoint)
            checkpoint = self._folder.latest_checkpoint() if self._recorder.has_begun else checkpoint
            if self._is_ending():
                say(f"{death} The run keeps its checkpoint at {_steps(checkpoint):,} steps.")
                return "stopped"
            deaths_without_progress = 1 if _steps(checkpoint) > steps_before else deaths_without_progress + 1
            if deaths_without_progress >= MOST_FAULTS_WITHOUT_PROGRESS:
                raise RunError(f"{death}\nThat is {deaths_without_progress} deaths without a new checkpoint.")
            say(f"{death} Going on from the checkpoint at {_steps(checkpoint):,} steps.")

    def _train(self, placement: Placement, workers: WorkerGroup, checkpoint: Checkpoint | None) -> Outcome:
        device = workers.assemble(checkpoint)
        self._signals.listen()
        self._recorder.begin(workers, _steps(checkpoint))
        token_file = self._announce(placement, workers)
        self._display.beginning(placement.description, device, self._folder.path, self._endpoints, token_file)
        try:
            with self._display.showing_progress():
                while not (outcome := workers.ask(Trainer.outcome)):
                    workers.tend()
                    if workers.gateway_address != self._endpoints["simulators"]:
                        self._announce(placement, workers)
                    self._attend(workers)
                    placement.run_for(SECONDS_BETWEEN_POLLS, meanwhile=lambda: self._attend(workers))
        except WorkerDied:
            raise
        except BaseException as error:
            # The learner may be alive and hold work that the last checkpoint lacks.
            if isinstance(error, Exception) or self._config.serial:
                with contextlib.suppress(GreenroomError):
                    self._recorder.finish(workers)
            raise
        self._live_run.show(self._recorder.finish(workers))
        return outcome

    def _announce(self, placement: Placement, workers: WorkerGroup) -> Path | None:
        self._endpoints |= {"dashboard": placement.dashboard, "simulators": workers.gateway_address}
        return self._folder.announce_endpoints(self._endpoints, placement.dashboard and placement.token)

    def _attend(self, workers: WorkerGroup) -> None:
        """Does what is due: an evaluation's turn, a line of metrics, a checkpoint, a stop."""
        recorder, live_run = self._recorder, self._live_run
        if self._is_ending():
            workers.ask(Trainer.stop)
            return
        recorder.note_evaluation(workers.evaluations.poll(lambda: workers.ask(Trainer.weights)))
        if recorder.is_record_due:
            live_run.show(recorder.record(workers))
            self._display.progress(live_run.record)
        requests = [live_run.checkpoint_requests.get() for _ in range(live_run.checkpoint_requests.qsize())]
        if requests or recorder.is_checkpoint_due:
            path = recorder.save(workers)
            for request in requests:
                request.set_result(path)


def _steps(checkpoint: Checkpoint | None) -> int:
    return checkpoint.progress["env_steps"] if checkpoint else 0
