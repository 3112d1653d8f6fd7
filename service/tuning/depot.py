"""Hands trials their work, and takes their folders back. It imports little, since trials wait for it."""

import shutil
from pathlib import Path
from typing import NamedTuple

from greenroom.core.files import replacing

Files = dict[str, bytes]


class Assignment(NamedTuple):
    work: bytes  # The job and the user's callbacks, to be unpickled when their modules can be imported.
    parent: Path | None  # The folder to go on from, and the one to fill, on the driver's node.
    folder: Path
    deadline: float  # by time.time
    import_paths: list[str]
    environment: dict[str, str]


class Depot:
    """Lives on the driver's node, so that a cluster needs no shared file system."""

    def __init__(self) -> None:
        self._assignments: dict[int, Assignment] = {}

    def assign(self, number: int, assignment: Assignment) -> None:
        self._assignments[number] = assignment

    def fetch(self, number: int) -> tuple[Assignment, Files]:
        assignment = self._assignments.pop(number)
        return assignment, read_files(assignment.parent) if assignment.parent else {}

    def keep(self, folder: Path, files: Files) -> None:
        shutil.rmtree(folder, ignore_errors=True)  # Left by a trial that was interrupted.
        write_files(folder, files)


def read_files(folder: Path) -> Files:
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def write_files(folder: Path, files: Files) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(folder / name, is_public=name.startswith(("metrics", "tensorboard"))) as file:
            file.write(content)
