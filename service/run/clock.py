"""When a command's time began: with the process, or from Python with the call."""

import contextlib
import contextvars
import sys
import time
from collections.abc import Iterator

import psutil

_is_a_command = contextvars.ContextVar("is_a_command", default=False)


def start() -> float:
    """On the clock of `time.monotonic`."""
    return time.monotonic() - (process_age() if _is_a_command.get() else 0)


@contextlib.contextmanager
def counting_from_the_process() -> Iterator[None]:
    token = _is_a_command.set(True)
    try:
        yield
    finally:
        _is_a_command.reset(token)


def process_age() -> float:
    started = psutil.Process().create_time()
    if sys.platform == "linux":  # There the time of boot is in whole seconds, so it is kept out of the sum.
        return time.clock_gettime(time.CLOCK_BOOTTIME) - (started - psutil.boot_time())
    return time.time() - started
