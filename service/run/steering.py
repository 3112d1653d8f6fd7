"""Changes a live run, in such a way that replaced workers and a resumed run get the change too."""

from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from greenroom.core.config import Config
from greenroom.core.errors import GreenroomError, UsageError
from greenroom.core.messages import EnvCall
from greenroom.job import Job
from greenroom.learner.algorithms import registry
from greenroom.learner.trainer import Trainer
from greenroom.learner.update.inputs import learning_settings
from greenroom.monitoring.live_run import LiveRun
from greenroom.run import resolving
from greenroom.run.recorder import Recorder
from greenroom.run.worker_group import WorkerGroup
from greenroom.storage.run_folder import RunFolder

MOST_ENV_CALLS = 64
IN_THE_ACTORS = {"epsilon_spread", "burn_in", "hindsight", "replay_size"}


class Steering:
    workers: WorkerGroup  # Set for each new learner.

    def __init__(self, job: Job, folder: RunFolder, recorder: Recorder, live_run: LiveRun) -> None:
        self.job, self._folder, self._recorder, self._live_run = job, folder, recorder, live_run

    @property
    def config(self) -> Config:
        return self.job.config

    def stop(self) -> None:
        self._live_run.stop()
        self.workers.ask(Trainer.stop)

    def save(self) -> Path:
        return self._recorder.save(self.workers)

    def set(self, settings: dict[str, Any]) -> None:
        config = resolving.validate(self.config.to_dict() | settings)
        before, after = self.config.to_dict("json"), config.to_dict("json")
        changed = [name for name in after if after[name] != before[name]]
        live = {
            "stop_at_return",
            *learning_settings(registry.settings_of(registry.find(config.algo))),
        } - IN_THE_ACTORS
        for name in changed:
            if name not in live:
                raise UsageError(
                    f"{name} cannot change in a live run. Stop the run, and resume it with that."
                )
        if changed:
            resolving.check(config, self.job.spec, changed)
            for rank in range(config.learners):
                if refusal := self.workers.ask_learner(rank, Trainer.configure, config):
                    raise UsageError(refusal)
            self.job = self.workers.job = self.job._replace(config=config)
            self._folder.write_config(config)

    def call_env(self, call: EnvCall) -> list[Future[list[Any] | GreenroomError]]:
        if not self.job.recipe:
            raise UsageError("The run has no environments of its own to call.")
        calls = [*(earlier for earlier in self.job.env_calls if earlier.topic != call.topic), call][
            -MOST_ENV_CALLS:
        ]
        self.keep_env_calls(calls)
        return self.workers.call_env(call)

    def keep_env_calls(self, calls: Sequence[EnvCall]) -> None:
        self.job = self.workers.job = self.job._replace(env_calls=tuple(calls))
        self._recorder.note_env_calls(calls)
