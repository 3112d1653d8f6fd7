"""Ends a private Ray's helper processes when the driver is killed.

Ray's agents would stay for a minute, trying to report the death to a server that died with it.
"""

import contextlib
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator

import psutil


@contextlib.contextmanager
def watching(folder: str) -> Iterator[Callable[[int], None]]:
    """Yields a taker of process ids. If this process dies in the block, they and the folder go too."""
    command = [sys.executable, "-P", __file__, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True, start_new_session=True) as reaper:
        try:
            yield lambda pid: print(pid, file=reaper.stdin, flush=True)
        finally:
            reaper.kill()


def kill_trees(roots: Iterable[psutil.Process]) -> None:
    processes = list(roots)
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            processes += process.children()
            process.kill()


def _reap(folder: str) -> None:
    processes = []
    for pid in sys.stdin:  # It ends when the driver's end of the pipe closes.
        with contextlib.suppress(psutil.NoSuchProcess):
            processes.append(psutil.Process(int(pid)))  # It remembers the start time, so a reused id is safe.
    kill_trees(processes)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _reap(*sys.argv[1:])
