"""Keeps a copy of a run folder in object storage, so that a run outlives its machine."""

import contextlib
import io
import logging
import secrets
import zipfile
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from greenroom.core.errors import GreenroomError, RunError, UsageError, missing_extra
from greenroom.core.files import explaining_write_errors, replacing
from greenroom.storage import replay_files
from greenroom.storage.mirrored_metrics import MirroredMetrics
from greenroom.storage.run_folder import RunFolder
from greenroom.storage.store import Displaced, Store

_log = logging.getLogger("greenroom")


class Mirror:
    def __init__(self, url: str) -> None:
        self.url = url
        with self._explaining_errors():
            self._store = Store(url)
        self._metrics = MirroredMetrics(self._store)
        self._uploader = ThreadPoolExecutor(1)
        self._upload: Future | None = None
        self._is_downloaded = False
        self._displaced: Displaced | None = None

    def holds_run(self) -> bool:
        with self._explaining_errors():
            return bool(self._checkpoints())

    def holds_same_run(self, folder: RunFolder) -> bool:
        with self._explaining_errors():
            return self._holds_run_of(folder, self._run_id())

    def download(self, folder: RunFolder) -> None:
        """Brings the folder up to date, unless it is ahead."""
        with self._explaining_errors():
            remote, local, run_id = self._checkpoints(), _checkpoints_in(folder), self._run_id()
            if not remote:
                raise UsageError(f"{self.url} holds no run.")
            if local and not self._is_mirror_of(folder, run_id):
                raise UsageError(f"{folder.path} holds another run than {self.url}. Choose another folder.")
            self._is_downloaded = True
            if local and remote[-1] <= local[-1]:
                return
            files = {"config.yaml": self._store.read("config.yaml"), "run-id": run_id.encode()}
            for name in remote:  # Read first, since a live writer soon removes them, and written last.
                with contextlib.suppress(FileNotFoundError):
                    files[name] = self._store.read(name)
            with replacing(folder.metrics_file, is_public=True) as file:
                self._metrics.download(file)
            with explaining_write_errors(folder.checkpoints):
                folder.checkpoints.mkdir(exist_ok=True)
            for name, content in files.items():
                folder.write(name, content)
            self._download_replay(folder)

    def claim(self, folder: RunFolder) -> None:
        """Makes this the only writer. An earlier one, dead or alive, writes nothing from here on."""
        with self._explaining_errors():
            # Read before the checks, so that of two who pass them together only one gets the next generation.
            generation, claim = self._store.newest_claim()
            run_id, local = claim.partition(" ")[0], _checkpoints_in(folder)
            taken = UsageError(f"{self.url} already holds a run, and not this one. Choose another mirror.")
            remote = self._checkpoints()
            if remote and not self._is_downloaded:
                if not self._holds_run_of(folder, run_id) and any(map(self._is_whole, remote)):
                    raise taken
                if any(self._is_whole(name) for name in remote if name > max(local, default="")):
                    raise RunError(
                        f"{self.url} is ahead of the folder. Resume from it, or choose another mirror."
                    )
            if not (local and folder.run_id):
                folder.write("run-id", ((remote and run_id) or secrets.token_hex(16)).encode())
            self._store.claim(generation + 1, folder.run_id)
            if not remote and self._checkpoints():
                self._store.withdraw_claim()
                raise taken

    def raise_if_displaced(self) -> None:
        """Tells what an upload in the background has found."""
        if self._displaced:
            raise self._displaced

    def upload_soon(self, folder: RunFolder) -> None:
        """Training goes on meanwhile. A checkpoint made during an upload waits for the next one."""
        if self._upload is None or self._upload.done():
            self._upload = self._uploader.submit(self._upload_or_warn, folder)

    def upload(self, folder: RunFolder) -> None:
        try:
            self._uploader.submit(self._copy, folder).result()
        except Exception as error:
            self.raise_if_displaced()
            raise RunError(f"Cannot copy {folder.path} to {self.url}: {error}") from None

    def _upload_or_warn(self, folder: RunFolder) -> None:
        try:
            self._copy(folder)
        except Exception as error:
            if not self._displaced:
                _log.warning(
                    "Cannot copy the checkpoint to %s (%s); trying again with the next.", self.url, error
                )

    def _copy(self, folder: RunFolder) -> None:
        self.raise_if_displaced()
        try:
            if not self._store.generation:
                self.claim(folder)
            # The mirror itself was resumed.
            if self._store.folder and self._store.folder.samefile(folder.path):
                return self._store.check_claim()
            local, remote = _checkpoints_in(folder), self._checkpoints()
            with folder.metrics.open() as file:
                self._metrics.upload(file)
            # Checkpoints go last, since they are what makes the copy a run.
            for name in ("config.yaml", *(name for name in local if name not in remote or name == local[-1])):
                self._store.write(name, [(folder.path / name).read_bytes()])
            for name in set(remote) - set(local):
                self._store.remove(name)
            self._upload_replay(folder)
        except Displaced as error:
            self._displaced = error
            raise

    def _upload_replay(self, folder: RunFolder) -> None:
        """Its files never change, so only new ones are sent."""
        local, remote = _replay_in(folder), self._replay()
        for name in sorted(local - remote):
            with contextlib.suppress(FileNotFoundError):  # It has left replay meanwhile.
                self._store.write(name, [(folder.path / name).read_bytes()])
        for name in remote - local:
            self._store.remove(name)

    def _download_replay(self, folder: RunFolder) -> None:
        local, remote = _replay_in(folder), self._replay()
        for name in local - remote:
            (folder.path / name).unlink()
        for name in remote - local:
            folder.replay.mkdir(exist_ok=True)
            with contextlib.suppress(FileNotFoundError):
                folder.write(name, self._store.read(name))

    def _replay(self) -> set[str]:
        names = self._store.names("replay", ".npz")
        return {name for name in names if replay_files.NAME.fullmatch(name.removeprefix("replay/"))}

    def _holds_run_of(self, folder: RunFolder, run_id: str) -> bool:
        if not (remote := self._checkpoints()):
            return False
        if run_id and folder.run_id:
            return run_id == folder.run_id
        # A run from before there were ids is known by a file that both have.
        shared = (name for name in ("config.yaml", *remote) if (folder.path / name).exists())
        return any(
            self._store.exists(n) and self._store.read(n) == (folder.path / n).read_bytes() for n in shared
        )

    def _is_mirror_of(self, folder: RunFolder, run_id: str) -> bool:
        is_named = (folder.latest_checkpoint().config["mirror"] or "").rstrip("/") == self.url.rstrip("/")
        return is_named and (not run_id or folder.run_id in ("", run_id))

    def _is_whole(self, name: str) -> bool:
        content = io.BytesIO(self._store.read(name))
        with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(content) as archive:
            return archive.testzip() is None
        return False

    def _run_id(self) -> str:
        return self._store.newest_claim()[1].partition(" ")[0]

    def _checkpoints(self) -> list[str]:
        return self._store.names("checkpoints", ".npz")

    @contextlib.contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except GreenroomError:
            raise
        except Exception as error:  # Each storage library has errors of its own.
            if isinstance(error, ImportError) and (extra := self.url.partition("://")[0]) in ("s3", "gs"):
                raise missing_extra(self.url, extra) from None
            raise UsageError(f"Cannot use {self.url}: {error}") from None


def _checkpoints_in(folder: RunFolder) -> list[str]:
    return [f"checkpoints/{path.name}" for path in folder.checkpoint_files()]


def _replay_in(folder: RunFolder) -> set[str]:
    return {f"replay/{path.name}" for path in replay_files.paths_in(folder.replay)}
