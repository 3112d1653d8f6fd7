"""A run's folder: its resolved config, its metrics and its checkpoints."""

import contextlib
import itertools
import json
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from greenroom.core import yaml_files
from greenroom.core.config import Config
from greenroom.core.errors import UsageError
from greenroom.core.files import replacing
from greenroom.learner import checkpoints


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.name = self.path.resolve().name
        self.config_file = self.path / "config.yaml"
        self.metrics_file = self.path / "metrics.jsonl"
        self.checkpoints = self.path / "checkpoints"

    @classmethod
    def fresh(cls, config: Config) -> "RunFolder":
        """Makes a folder under runs/ that no other run has, even one that starts in the same second."""
        stem = re.sub(r"[^\w.-]+", "-", f"{config.env}-{config.algo}-{time.strftime('%Y%m%d-%H%M%S')}")
        for attempt in itertools.count(1):
            folder = cls(Path("runs", stem if attempt == 1 else f"{stem}-{attempt}"))
            with folder._explaining_errors(), contextlib.suppress(FileExistsError):
                folder.path.mkdir(parents=True)
                break
        return folder

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        with self._explaining_errors():
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise UsageError(f"{self.path} is in use by another run.") from None
        try:
            yield
        finally:
            lock.release()

    def refuse_earlier_run(self) -> None:
        if any(path.exists() for path in (self.config_file, self.metrics_file, self.checkpoints)):
            raise UsageError(f"{self.path} already holds a run. Resume it, or choose another run_dir.")

    def latest_checkpoint(self) -> checkpoints.Checkpoint:
        if not self.path.is_dir():
            raise UsageError(f"There is no run folder {self.path}.")
        return checkpoints.read_latest(self.checkpoints)

    def write_config(self, config: Config) -> None:
        # Without the folder's own name, the file can start another run.
        settings = config.model_dump(mode="json", exclude={"run_dir"})
        with replacing(self.config_file) as file:
            file.write(yaml_files.render(settings).encode())

    def append_metrics(self, record: dict[str, Any]) -> None:
        with self.metrics_file.open("a") as file:
            file.write(json.dumps(record) + "\n")

    def history(self) -> list[dict[str, Any]]:
        """The whole lines of metrics.jsonl; a kill may have cut the last one short."""
        text = self.metrics_file.read_text() if self.metrics_file.exists() else ""
        return [json.loads(line) for line in text.split("\n")[:-1]]

    def rewind_metrics(self, env_steps: int) -> None:
        """Drops the lines about work that a checkpoint does not hold."""
        lines = [json.dumps(record) + "\n" for record in self.history() if record["env_steps"] <= env_steps]
        with replacing(self.metrics_file) as file:
            file.write("".join(lines).encode())

    @contextlib.contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UsageError(f"Cannot use {self.path} as a run folder: {error.strerror}.") from None
