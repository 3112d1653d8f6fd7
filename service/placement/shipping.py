"""Sends a cluster the user's code that is not installed, with the files that lie beside it."""

import contextlib
import functools
import importlib.util
import itertools
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from greenroom.core import own_code
from greenroom.core.errors import UsageError

MOST_BYTES, MOST_FILES = 200 * 10**6, 10_000
LIMITS = f"{MOST_BYTES / 1e6:.0f} MB or {MOST_FILES:,} files"
PACKAGE, WORKING_FOLDER = "greenroom_shipment", "working"
NAMES_SHOWN = 8


class Shipment(NamedTuple):
    files: dict[Path, list[Path]]  # By the folder that they are imported from.
    is_only_code: bool

    @classmethod
    def of_this_process(cls) -> Shipment:
        sources = _users_sources()
        for is_only_code in (False, True):
            if (files := _within_limits(sources, is_only_code)) is not None:
                return cls(files, is_only_code)
        raise UsageError(
            f"The modules in {', '.join(map(str, sources))} are over {LIMITS}, "
            "which is more than is sent to a cluster. Install them on every node."
        )

    def describe(self) -> str:
        lines = []
        for root, files in self.files.items():
            names = sorted({file.relative_to(root).parts[0] for file in files})
            shown = ", ".join(names[:NAMES_SHOWN]) + ", ..." * (len(names) > NAMES_SHOWN)
            megabytes = sum(file.stat().st_size for file in files) / 1e6
            lines.append(
                f"Sending the cluster {len(files):,} files ({megabytes:.1f} MB) from {root}: {shown}"
            )
        if self.is_only_code:
            lines.append(f"What lies beside them stays here, since it is over {LIMITS}.")
        return "\n".join(lines)

    def pack(self, scratch: Path) -> Path:
        """Returns the folder for Ray's py_modules."""
        for number, (root, files) in enumerate(self.files.items()):
            for file in files:
                copy = (
                    scratch
                    / PACKAGE
                    / (WORKING_FOLDER if root == Path.cwd() else str(number))
                    / file.relative_to(root)
                )
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, copy)
        return scratch / PACKAGE


def settle_in(environment: dict[str, str], import_paths: list[str]) -> None:
    """In a worker: lets it import what the driver can, and open files by the paths that the driver would."""
    os.environ.update(environment)
    sys.path += [path for path in import_paths if path not in sys.path]
    _unpack()


@functools.cache
def _unpack() -> None:
    if found := importlib.util.find_spec(PACKAGE):
        for folder in (
            one for place in found.submodule_search_locations or () for one in Path(place).iterdir()
        ):
            sys.path.append(str(folder))
            if folder.name == WORKING_FOLDER:
                os.chdir(folder)


def _users_sources() -> dict[Path, set[Path]]:
    """By the folder that they are imported from: top-level modules and packages, and the modules in those."""
    sources: dict[Path, set[Path]] = {}
    roots: dict[str, Path] = {}
    for name, module in sorted(sys.modules.copy().items()):
        attributes, top = getattr(module, "__dict__", {}), name.partition(".")[0]
        is_command = name.startswith("__") and attributes.get("__spec__")  # As in python -m greenroom.
        if top in ("greenroom", *sys.stdlib_module_names) or is_command:
            continue
        for source in filter(None, [*(attributes.get("__path__") or ()), attributes.get("__file__")]):
            path = Path(source).absolute()
            # A Ray job's own working_dir and py_modules are on every node already.
            is_everywhere = (
                own_code.is_installed(path)
                or "runtime_resources" in path.parts
                or path.is_relative_to(Path(sys.prefix, "bin"))
            )
            if path.exists() and not is_everywhere:
                root = roots.setdefault(top, path.parent) if name == top else roots.get(top)
                if root and path.is_relative_to(root):
                    sources.setdefault(root, set()).add(path)
    return sources


def _within_limits(sources: dict[Path, set[Path]], is_only_code: bool) -> dict[Path, list[Path]] | None:
    files: dict[Path, set[Path]] = {root: set() for root in sources}
    size = count = 0
    for root, paths in sources.items():
        modules = [path for path in paths if path.is_file()]  # Git often ignores a compiled one.
        folders = [path for path in paths if path.is_dir() and path.parent == root]
        if not is_only_code and (root == Path.cwd() or any(module.parent == root for module in modules)):
            folders = [root]
        for file in itertools.chain(modules, *map(_files_in, folders)):
            if file not in files[root]:
                files[root].add(file)
                size, count = size + file.stat().st_size, count + 1
            if size > MOST_BYTES or count > MOST_FILES:
                return None
    return {root: sorted(own) for root, own in files.items() if own}


def _files_in(top: Path) -> Iterator[Path]:
    ignored = set(_ignored_by_git(top))
    for place, folders, names in os.walk(top):
        folder = Path(place)
        is_a_run = "checkpoints" in folders and {"config.yaml", "metrics.jsonl"} & {*names}
        if folder in ignored or (folder != top and (is_a_run or "pyvenv.cfg" in names)):
            folders.clear()
            continue
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__pycache__"]
        paths = (folder / name for name in names if not name.startswith("."))
        yield from (
            path for path in paths if path not in ignored and path.is_file() and os.access(path, os.R_OK)
        )


def _ignored_by_git(folder: Path) -> Iterable[Path]:
    command = ["git", "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"]
    with contextlib.suppress(FileNotFoundError):  # Without git, nothing is.
        listed = subprocess.run(command, cwd=folder, capture_output=True).stdout
        return [folder / os.fsdecode(name) for name in listed.split(b"\0") if name]
    return []
