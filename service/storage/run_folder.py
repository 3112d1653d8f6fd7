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
from greenroom.core.errors import RunError, UsageError
from greenroom.core.files import replacing
from greenroom.learner import checkpoints


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.name = self.path.resolve().name
        self.config_file = self.path / "config.yaml"
        self.metrics_file = self.path / "metrics.jsonl"
        self.checkpoints = self.path / "checkpoints"
        self.endpoints_file = self.path / "endpoints.json"
        self._token_file = self.path / "ray-token"

    @classmethod
    def existing(cls, path: str | Path) -> "RunFolder":
        folder = cls(path)
        if not folder.checkpoints.is_dir():
            raise UsageError(f"{folder.path} is not a run folder: it has no checkpoints.")
        return folder

    @classmethod
    def fresh(cls, config: Config) -> "RunFolder":
        """Makes a folder under runs/ that no other run has, even one that starts in the same second."""
        stem = re.sub(
            r"[^\w.-]+", "-", f"{config.env or 'remote'}-{config.algo}-{time.strftime('%Y%m%d-%H%M%S')}"
        )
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

    def holds_run(self) -> bool:
        return self.config_file.exists() or bool(self.checkpoint_files() or self.history())

    def checkpoint_files(self) -> list[Path]:
        return checkpoints.paths_in(self.checkpoints)

    def announce_endpoints(self, endpoints: dict[str, str | None], ray_token: str | None) -> Path | None:
        """Says where the live run listens. Returns the file of Ray's token, which only its owner can read."""
        with replacing(self.endpoints_file) as file:
            file.write(json.dumps({name: address for name, address in endpoints.items() if address}).encode())
        if not ray_token:
            return None
        self._token_file.unlink(missing_ok=True)
        self._token_file.touch(0o600)
        self._token_file.write_text(ray_token)
        return self._token_file

    def withdraw_endpoints(self) -> None:
        self.endpoints_file.unlink(missing_ok=True)
        self._token_file.unlink(missing_ok=True)

    def latest_checkpoint(self) -> checkpoints.Checkpoint:
        return checkpoints.read_latest(self.checkpoints)

    def write_config(self, config: Config) -> None:
        # Without the folder's own name, the file can start another run.
        settings = config.model_dump(mode="json", exclude={"run_dir", "auto_resume"})
        with replacing(self.config_file) as file:
            file.write(yaml_files.render(settings).encode())

    def append_metrics(self, record: dict[str, Any]) -> None:
        try:
            with self.metrics_file.open("a") as file:
                file.write(json.dumps(record) + "\n")
        except OSError as error:
            raise RunError(f"Cannot write {self.metrics_file}: {error.strerror}.") from None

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
