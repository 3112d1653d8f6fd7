"""Carries replay between the learner, which may be on another machine, and the run's folder."""

import contextlib
import itertools
from collections.abc import Callable

from greenroom.core.config import Config
from greenroom.core.errors import UsageError
from greenroom.learner.trainer import Trainer
from greenroom.run.worker_group import WorkerGroup
from greenroom.storage.replay_files import ReplayFiles
from greenroom.storage.run_folder import RunFolder


class ReplayKeeper:
    """A run can do without its saved replay, so no fault of these files ends it."""

    def __init__(self, config: Config, policies: int, folder: RunFolder, say: Callable[[str], None]) -> None:
        self._files, self._say = ReplayFiles(folder.replay, config, policies), say
        self._shards = list(itertools.product(range(config.learners), range(policies)))
        self._has_replay = bool(config.replay_size)
        self._saves = self._has_replay and config.save_replay

    def restore(self, workers: WorkerGroup, env_steps: int) -> None:
        if not self._has_replay:
            return
        try:
            taken, refused = self._files.load(
                lambda rank, policy, segment: workers.ask_learner(
                    rank, Trainer.restore_replay, policy, segment
                )
            )
        except OSError as error:
            raise UsageError(f"Cannot use {error.filename}: {error.strerror}.") from None
        if refused:
            self._say(
                f"{refused} of {taken + refused} files of replay are damaged, or were recorded under other "
                "settings. The run goes on without them."
            )
        elif env_steps and not taken and self._saves:
            self._say("The folder holds no replay, so it fills anew.")

    def save(self, workers: WorkerGroup) -> None:
        """Writes what is new since the last time."""
        try:
            for rank, policy in self._shards if self._saves else ():
                while increment := workers.ask_learner(rank, Trainer.replay_increment, policy):
                    self._files.append(rank, policy, increment)
                    if increment.is_last:
                        break
        except OSError as error:
            self._saves = False
            with contextlib.suppress(OSError):
                self._files.clear()  # The checkpoints need the room more.
            self._say(f"Cannot save replay: {error.strerror}. The run goes on, and saves only checkpoints.")
