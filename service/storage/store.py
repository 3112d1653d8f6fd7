"""The files under a mirror's URL. One process at a time may write them: the one with the newest claim."""

import secrets
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

import fsspec
from fsspec.implementations.local import LocalFileSystem

from greenroom.core.errors import RunError
from greenroom.core.files import remove_partial_files, replacing


class Displaced(RunError):
    """Another process has claimed the mirror."""


class Store:
    def __init__(self, url: str) -> None:
        self._url = url
        self._storage, root = fsspec.url_to_fs(url, skip_instance_cache=True, use_listings_cache=False)
        self._root = PurePosixPath(root)
        self.folder = Path(root) if isinstance(self._storage, LocalFileSystem) else None
        self.generation, self._claim = 0, ""

    def names(self, folder: str, suffix: str) -> list[str]:
        paths = map(PurePosixPath, self._storage.find(str(self._root / folder)))
        return sorted(f"{folder}/{path.name}" for path in paths if path.suffix == suffix)

    def exists(self, name: str) -> bool:
        return self._storage.exists(str(self._root / name))

    def read(self, name: str) -> bytes:
        return self._storage.cat_file(str(self._root / name))

    def open(self, name: str) -> fsspec.spec.AbstractBufferedFile:
        return self._storage.open(str(self._root / name))

    def write(self, name: str, blocks: Iterable[bytes], is_public: bool = False) -> None:
        self.check_claim()
        if not self.folder:
            self._storage.pipe_file(str(self._root / name), b"".join(blocks))
            return
        (self.folder / name).parent.mkdir(exist_ok=True)
        with replacing(self.folder / name, is_public=is_public) as file:
            file.writelines(blocks)
            self.check_claim()  # A claim after this removes the partial file, so the rename fails.

    def remove(self, name: str) -> None:
        self.check_claim()
        self._storage.rm_file(str(self._root / name))

    def newest_claim(self) -> tuple[int, str]:
        """Its generation, and its text: the run's id, a space and the writer's."""
        names = self.names("writers", ".claim")
        return (int(PurePosixPath(names[-1]).stem), self.read(names[-1]).decode()) if names else (0, "")

    def claim(self, generation: int, run_id: str) -> None:
        """Only one process can create a generation's file. No lease has to run out first."""
        path, claim = self._root / f"writers/{generation:06}.claim", f"{run_id} {secrets.token_hex(8)}"
        try:
            if self.folder:
                Path(path.parent).mkdir(parents=True, exist_ok=True)
                with Path(path).open("x") as file:
                    file.write(claim)
                for folder in (self.folder, self.folder / "checkpoints", self.folder / "replay"):
                    remove_partial_files(folder)
            else:
                self._storage.pipe_file(str(path), claim.encode(), mode="create")
        except FileExistsError:
            raise self._displaced() from None
        self.generation, self._claim = generation, claim

    def withdraw_claim(self) -> None:
        self.remove(f"writers/{self.generation:06}.claim")
        self.generation = 0

    def check_claim(self) -> None:
        generation, claim = self.newest_claim()
        if generation < self.generation:  # As when a network disk is not mounted.
            raise FileNotFoundError("this run's file under writers/ is gone")
        if claim != self._claim:
            raise self._displaced()

    def _displaced(self) -> Displaced:
        return Displaced(
            f"Another run has taken over {self._url}, so this one stops and writes no more to it."
        )
