"""Sees a run through: from placing its parts to its last checkpoint, with a new learner if one dies."""

import contextlib
from pathlib import Path

from greenroom.core.errors import GreenroomError, RunError
from greenroom.learner.checkpoints import Checkpoint
from greenroom.monitoring import metrics
from greenroom.monitoring.display import Display
from greenroom.monitoring.live_run import LiveRun
from greenroom.placement.base import Placement, Serial, WorkerDied
from greenroom.rpc import control
from greenroom.run.recorder import Recorder
from greenroom.run.signals import StopRequest
from greenroom.run.worker_group import MOST_FAULTS_WITHOUT_PROGRESS, WorkerGroup
from greenroom.run.workers import Job
from greenroom.storage.mirror import Mirror
from greenroom.storage.run_folder import RunFolder

SECONDS_BETWEEN_POLLS = 0.1


class Supervisor:
    def __init__(self, job: Job, folder: RunFolder, mirror: Mirror | None) -> None:
        self._job, self._config, self._folder = job, job.config, folder
        self._display = Display(job.config)
        self._recorder = Recorder(job.config, folder, mirror, self._display.say)
        self._controls = LiveRun()
        self._signals = StopRequest()
        self._endpoints: dict[str, str | None] = {}

    def run(self, checkpoint: Checkpoint | None) -> str:
        """Trains until the run is over, and returns why."""
        config, folder = self._config, self._folder
        with self._signals.deferring():
            with contextlib.ExitStack() as stack:
                stack.callback(folder.withdraw_endpoints)
                self._endpoints["metrics"] = stack.enter_context(
                    metrics.serving(self._controls, config, folder.name)
                )
                self._endpoints["control"] = stack.enter_context(
                    control.serving(self._controls, config, folder)
                )
                placement = stack.enter_context(contextlib.closing(self._place()))
                outcome = self._train_through_deaths(placement, checkpoint)
            self._display.summary(outcome, self._controls.record, str(folder.path))
        return outcome

    def _place(self) -> Placement:
        if self._config.serial:
            return Serial()
        from greenroom.placement.ray_placement import OnRay

        return OnRay(self._config, self._folder.name)

    def _train_through_deaths(self, placement: Placement, checkpoint: Checkpoint | None) -> str:
        deaths_without_progress = 0
        while True:
            with contextlib.closing(WorkerGroup(placement, self._job, self._display.say)) as team:
                try:
                    return self._train(placement, team, checkpoint)
                except WorkerDied as error:
                    death = error
            self._recorder.note_lost(team)
            steps_before = _steps(checkpoint)
            checkpoint = self._folder.latest_checkpoint() if self._folder.checkpoint_files() else None
            deaths_without_progress = 1 if _steps(checkpoint) > steps_before else deaths_without_progress + 1
            if deaths_without_progress >= MOST_FAULTS_WITHOUT_PROGRESS:
                raise RunError(f"{death}\nThat is {deaths_without_progress} deaths without a new checkpoint.")
            self._display.say(f"{death} Going on from the checkpoint at {_steps(checkpoint):,} steps.")

    def _train(self, placement: Placement, team: WorkerGroup, checkpoint: Checkpoint | None) -> str:
        device = team.assemble(checkpoint)
        self._signals.listen()
        self._recorder.begin(team, _steps(checkpoint))
        token_file = self._announce(placement, team)
        self._display.beginning(placement.description, device, self._folder.path, self._endpoints, token_file)
        try:
            with self._display.showing_progress():
                outcome = self._watch(placement, team)
        except Exception:
            # The learner may be alive and hold work that the last checkpoint lacks.
            with contextlib.suppress(GreenroomError):
                self._recorder.finish(team)
            raise
        self._controls.show(self._recorder.finish(team))
        return outcome

    def _announce(self, placement: Placement, team: WorkerGroup) -> Path | None:
        self._endpoints |= {"dashboard": placement.dashboard, "simulators": team.gateway_address}
        return self._folder.announce_endpoints(self._endpoints, placement.dashboard and placement.token)

    def _watch(self, placement: Placement, team: WorkerGroup) -> str:
        recorder, controls = self._recorder, self._controls
        while not (outcome := team.learner.ask("outcome")):
            team.tend()
            if team.gateway_address != self._endpoints["simulators"]:
                self._announce(placement, team)
            if recorder.is_record_due:
                controls.show(recorder.record(team, team.evaluations.poll(team.learner)))
                self._display.progress(controls.record)
            requests = [
                controls.checkpoint_requests.get() for _ in range(controls.checkpoint_requests.qsize())
            ]
            if requests or recorder.is_checkpoint_due:
                path = recorder.save(team)
                for request in requests:
                    request.set_result(path)
            placement.run_for(SECONDS_BETWEEN_POLLS)
            if self._signals.received or controls.is_stop_requested:
                team.learner.ask("stop")
        return outcome


def _steps(checkpoint: Checkpoint | None) -> int:
    return checkpoint.progress["env_steps"] if checkpoint else 0
