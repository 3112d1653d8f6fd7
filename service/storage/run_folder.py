"""A run's folder: its resolved config, its metrics and its checkpoints."""

import contextlib
import itertools
import json
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock

from greenroom.core import yaml_files
from greenroom.core.config import Config, canonical
from greenroom.core.errors import UsageError
from greenroom.core.files import explaining_write_errors, remove_partial_files, replacing
from greenroom.core.messages import EnvCall
from greenroom.learner import checkpoints
from greenroom.storage.metrics_file import MetricsFile


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.name = self.path.resolve().name
        self.config_file = self.path / "config.yaml"
        self.metrics_file = self.path / "metrics.jsonl"
        self.metrics = MetricsFile(self.metrics_file)
        self.checkpoints = self.path / "checkpoints"
        self.replay = self.path / "replay"
        self.endpoints_file = self.path / "endpoints.json"
        self.control_token_file = self.path / "control-token"
        self.chosen_checkpoint: Path | None = None
        self._env_calls_file = self.path / "env-calls.json"
        self._token_file = self.path / "ray-token"

    @classmethod
    def existing(cls, path: str | Path) -> RunFolder:
        """`path` may also be one of its checkpoints, which then stands for the latest."""
        file = Path(path).expanduser()
        folder = cls(file.absolute().parent.parent if file.suffix == ".npz" and file.is_file() else path)
        if folder.path != file:
            folder.chosen_checkpoint = file
        elif not folder.checkpoints.is_dir():
            raise UsageError(f"{folder.path} is not a run folder: it has no checkpoints.")
        return folder

    @classmethod
    def fresh(cls, config: Config) -> RunFolder:
        """Makes a folder under runs/ that no other run has, even one that starts in the same second."""
        task = config.env or Path(config.dataset or "remote").name
        stem = re.sub(r"[^\w.-]+", "-", f"{task}-{config.algo}-{time.strftime('%Y%m%d-%H%M%S')}")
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
        return self.config_file.exists() or bool(self.checkpoint_files() or self.metrics.last())

    @property
    def run_id(self) -> str:
        """Tells a mirror of this run from that of another. Empty until the run has a mirror."""
        return self.read_word("run-id")

    def checkpoint_files(self) -> list[Path]:
        return checkpoints.paths_in(self.checkpoints)

    def announce_endpoints(self, endpoints: dict[str, str | None], ray_token: str | None) -> Path | None:
        """Says where the live run listens. Returns the file of Ray's token, which only its owner can read."""
        listening = {name: address for name, address in endpoints.items() if address}
        self.write(self.endpoints_file.name, json.dumps(listening).encode(), is_public=True)
        if not ray_token:
            return None
        self.write(self._token_file.name, ray_token.encode())
        return self._token_file

    def withdraw_endpoints(self) -> None:
        with contextlib.suppress(OSError):  # A disk that has turned read-only has caused its own error.
            for path in (self.endpoints_file, self._token_file, self.control_token_file):
                path.unlink(missing_ok=True)
            remove_partial_files(self.path)  # left by a kill

    def latest_checkpoint(self) -> checkpoints.Checkpoint:
        return checkpoints.read_latest(self.checkpoints, self.chosen_checkpoint)

    def write_config(self, config: Config) -> None:
        # Without the folder's own name, the file can start another run.
        self.write(self.config_file.name, config.to_yaml(leaving_out=("run_dir", "auto_resume")).encode())

    def read_config(self, checkpoint_format: int = checkpoints.FORMAT) -> dict[str, Any]:
        """With any edits. Format 1 wrote the keyword 'off' without quotes, so there it is text."""
        if not self.config_file.exists():
            return {}
        return canonical(yaml_files.read_mapping(self.config_file, False if checkpoint_format == 1 else None))

    def write_env_calls(self, calls: Sequence[EnvCall], env_steps: int) -> None:
        saved = {"env_steps": env_steps, "env_calls": [call.to_json() for call in calls]}
        self.write(self._env_calls_file.name, json.dumps(saved).encode())

    def read_env_calls(self, checkpoint: checkpoints.Checkpoint) -> tuple[EnvCall, ...]:
        """Those of the file or of the checkpoint, whichever is newer. A mirror has only the checkpoint."""
        saved = checkpoint.progress
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            saved = max(
                json.loads(self._env_calls_file.read_bytes()), saved, key=lambda one: one["env_steps"]
            )
        return tuple(map(EnvCall.from_json, saved.get("env_calls", ())))

    def write(self, name: str, content: bytes, is_public: bool = False) -> None:
        path = self.path / name
        with explaining_write_errors(path), replacing(path, is_public=is_public) as file:
            file.write(content)

    def read_word(self, name: str) -> str:
        """Empty if it cannot be read. It gets sent elsewhere, so a shared folder's link is not followed."""
        with contextlib.suppress(OSError, ValueError):
            if (
                not (path := self.path / name).is_symlink()
                and (word := path.read_text("ascii").strip()).isalnum()
            ):
                return word
        return ""

    def history(self) -> list[dict[str, Any]]:
        return list(self.metrics)

    @contextlib.contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UsageError(f"Cannot use {self.path} as a run folder: {error.strerror}.") from None
