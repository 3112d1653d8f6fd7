"""Ends a private Ray's helper processes when the driver is killed.

Ray's agents would stay for a minute, trying to report the death to a server that died with it.
"""

import contextlib
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator

import psutil


@contextlib.contextmanager
def watching(processes: Iterable[psutil.Process], folder: str) -> Iterator[None]:
    """If this process dies within the block, the processes are killed and the folder is removed."""
    command = [sys.executable, "-P", __file__, folder, *(str(process.pid) for process in processes)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as reaper:
        try:
            yield
        finally:
            reaper.kill()


def _reap(folder: str, *pids: str) -> None:
    processes = []
    for pid in pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            processes.append(psutil.Process(int(pid)))  # It remembers the start time, so a reused id is safe.
    sys.stdin.read()  # Returns when the driver's end of the pipe closes.
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _reap(*sys.argv[1:])
