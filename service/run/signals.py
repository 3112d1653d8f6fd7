"""Holds Ctrl-C and SIGTERM back until a run has saved its work."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class StopRequest:
    """Notes the first signal, and hands it to the caller's own handler on exit. A second acts at once."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._is_main_thread = threading.current_thread() is threading.main_thread()
        self._handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}

    def listen(self) -> None:
        """Also needed after `ray.init`, which sets a handler of its own."""
        if self._is_main_thread:
            for number in STOP_SIGNALS:
                signal.signal(number, self._note)

    @contextlib.contextmanager
    def deferring(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self._is_main_thread:
                for number, handler in self._handlers.items():
                    signal.signal(number, handler)
        if self.received:
            signal.raise_signal(self.received)

    def _note(self, number: int, frame: Any) -> None:
        if self.received:
            raise KeyboardInterrupt
        self.received = number
