"""Keeps a copy of a run folder in object storage, so that a run outlives its machine."""

import contextlib
import io
import logging
import zipfile
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path, PurePosixPath

import fsspec

from greenroom.core.errors import RunError, UsageError, missing_extra
from greenroom.core.files import replacing
from greenroom.storage.run_folder import RunFolder

_log = logging.getLogger("greenroom")


class Mirror:
    def __init__(self, url: str) -> None:
        self.url = url
        with self._explaining_errors():
            # Only folders on a disk are made. A mistyped bucket should be an error, not a new bucket.
            options = {"auto_mkdir": True} if fsspec.utils.get_protocol(url) == "file" else {}
            self._storage, root = fsspec.url_to_fs(
                url, skip_instance_cache=True, use_listings_cache=False, **options
            )
        self._root = PurePosixPath(root)
        self._uploader = ThreadPoolExecutor(1)
        self._upload: Future | None = None

    def holds_run(self) -> bool:
        with self._explaining_errors():
            return bool(self._checkpoints())

    def download(self, folder: RunFolder) -> None:
        """Brings the folder up to date, unless it is ahead."""
        with self._explaining_errors():
            checkpoints = self._checkpoints()
            if not checkpoints:
                raise UsageError(f"{self.url} holds no run.")
            if folder.checkpoint_files() and not self._is_mirror_of(folder):
                raise UsageError(f"{folder.path} holds another run than {self.url}. Choose another folder.")
            if max(checkpoints) <= max((path.name for path in folder.checkpoint_files()), default=""):
                return
            folder.checkpoints.mkdir(exist_ok=True)
            for path in (
                folder.config_file,
                folder.metrics_file,
                *(folder.checkpoints / name for name in checkpoints),
            ):
                with replacing(path) as file:
                    file.write(self._storage.cat_file(self._remote(folder, path)))

    def upload_soon(self, folder: RunFolder) -> None:
        """Training goes on meanwhile. A checkpoint made during an upload waits for the next one."""
        if self._upload is None or self._upload.done():
            self._upload = self._uploader.submit(self._upload_or_warn, folder)

    def upload(self, folder: RunFolder) -> None:
        try:
            self._uploader.submit(self._copy, folder).result()
        except Exception as error:
            raise RunError(f"Cannot copy {folder.path} to {self.url}: {error}") from None

    def _upload_or_warn(self, folder: RunFolder) -> None:
        try:
            self._copy(folder)
        except Exception as error:
            _log.warning(
                "Cannot copy the checkpoint to %s (%s); trying again with the next.", self.url, error
            )

    def _copy(self, folder: RunFolder) -> None:
        local, remote = folder.checkpoint_files(), self._checkpoints()
        for name in remote:
            if name > local[-1].name and self._is_whole(folder, name):
                raise RunError("it is ahead of the folder. Resume from it, or choose another mirror.")
        # Checkpoints go last, since they are what makes the copy a run.
        new = [path for path in local if path.name not in remote or path == local[-1]]
        for path in (folder.config_file, folder.metrics_file, *new):
            self._storage.pipe_file(self._remote(folder, path), path.read_bytes())
        for name in set(remote) - {path.name for path in local}:
            self._storage.rm_file(self._remote(folder, folder.checkpoints / name))

    def _is_mirror_of(self, folder: RunFolder) -> bool:
        return (folder.latest_checkpoint().config["mirror"] or "").rstrip("/") == self.url.rstrip("/")

    def _is_whole(self, folder: RunFolder, name: str) -> bool:
        content = io.BytesIO(self._storage.cat_file(self._remote(folder, folder.checkpoints / name)))
        with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(content) as archive:
            return archive.testzip() is None
        return False

    def _checkpoints(self) -> list[str]:
        paths = map(PurePosixPath, self._storage.find(str(self._root / "checkpoints")))
        return [path.name for path in paths if path.suffix == ".npz"]

    def _remote(self, folder: RunFolder, path: Path) -> str:
        return str(self._root / path.relative_to(folder.path))

    @contextlib.contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except UsageError:
            raise
        except Exception as error:  # Each storage library has errors of its own.
            if isinstance(error, ImportError) and (extra := self.url.partition("://")[0]) in ("s3", "gs"):
                raise missing_extra(self.url, extra) from None
            raise UsageError(f"Cannot use {self.url}: {error}") from None
