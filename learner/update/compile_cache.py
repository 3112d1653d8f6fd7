"""Keeps XLA's programs for the CPU on disk, for later runs of the same shapes.

TensorFlow can save and load them, but it trusts the files, and fails where it cannot write. So it gets a
folder in its own memory, which is filled from checked archives.
"""

import contextlib
import hashlib
import os
import platform
import threading
import zipfile
from collections.abc import Iterator
from pathlib import Path

from numpy._core._multiarray_umath import __cpu_features__

from greenroom.core import files
from greenroom.learner.deferred import tf

MOST_BYTES = 200e6
IN_MEMORY = "ram://greenroom"
FLAGS = f"--tf_xla_persistent_cache_directory={IN_MEMORY} --tf_xla_persistent_cache_device_types=CPU"
_one_at_a_time = threading.Lock()


class Refused(Exception):
    """XLA could not load what was kept, as when another kind of CPU shares the folder. It is gone now."""


@contextlib.contextmanager
def offering(function: tf.types.experimental.ConcreteFunction) -> Iterator[None]:
    """Around the call that compiles it. XLA takes what is offered only if its own input is equal."""
    folder, memory = _private_folder(), tf.io.gfile
    archive = folder and folder / f"{_key(function)}.zip"
    offered = _read(archive) if archive else {}
    with _one_at_a_time:
        memory.makedirs(IN_MEMORY)
        for name, program in offered.items():
            tf.io.write_file(f"{IN_MEMORY}/{name}", program)
        others = _programs()
        try:
            yield
            if archive and (new := _programs() - others):
                with contextlib.suppress(OSError):
                    _write(archive, {name: tf.io.read_file(f"{IN_MEMORY}/{name}").numpy() for name in new})
                    _trim(archive.parent)
        except tf.errors.OpError:
            if not (archive and offered):
                raise
            with contextlib.suppress(OSError):
                archive.unlink()
            raise Refused from None
        finally:
            for name in _programs():
                memory.remove(f"{IN_MEMORY}/{name}")


def _programs() -> set[str]:
    return {name for name in tf.io.gfile.listdir(IN_MEMORY) if name.endswith(".pb")}


def _private_folder() -> Path | None:
    """It holds machine code, so one that others can write to is not used."""
    with contextlib.suppress(OSError, RuntimeError):  # Training needs no home folder.
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "greenroom", "programs")
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if folder.stat().st_uid == os.getuid() and not folder.stat().st_mode & 0o077:
            return folder
    return None


def _key(function: tf.types.experimental.ConcreteFunction) -> str:
    graph = function.graph.as_graph_def().SerializeToString(deterministic=True)
    setting = (
        tf.version.GIT_VERSION,
        tf.version.VERSION,
        platform.machine(),
        __cpu_features__,
        os.process_cpu_count(),
        tf.config.threading.get_intra_op_parallelism_threads(),
        [os.environ.get(name) for name in ("XLA_FLAGS", "TF_XLA_FLAGS", "TF_NUM_INTRAOP_THREADS")],
    )
    return hashlib.sha256(graph + repr(setting).encode()).hexdigest()


def _read(archive: Path) -> dict[str, bytes]:
    """Nothing, if it is missing or damaged in any way."""
    with contextlib.suppress(Exception), zipfile.ZipFile(archive) as opened:
        os.utime(archive)
        return {name: opened.read(name) for name in opened.namelist()}
    return {}


def _write(archive: Path, programs: dict[str, bytes]) -> None:
    with files.replacing(archive) as partial, zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as opened:
        for name, program in programs.items():
            opened.writestr(name, program, compresslevel=1)


def _trim(folder: Path) -> None:
    """Removes those that have gone unused for longest."""
    total = 0
    for path in sorted(folder.iterdir(), key=os.path.getmtime, reverse=True):
        total += path.stat().st_size
        if total > MOST_BYTES:
            path.unlink()
