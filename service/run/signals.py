"""Holds Ctrl-C and SIGTERM back until a run has saved its work."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
SECONDS_TO_NOTICE = 10.0


class StopRequest:
    """Notes the first signal, and hands it to the caller's own handler on exit. A second acts at once.

    So does one that goes unnoticed for long, as when a serial run's environment hangs.
    """

    def __init__(self) -> None:
        self._received: int | None = None
        self._is_main_thread = threading.current_thread() is threading.main_thread()
        self._handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
        self._reminder = threading.Timer(SECONDS_TO_NOTICE, self._remind)
        self._reminder.daemon = True

    def listen(self) -> None:
        """Also needed after `ray.init`, which sets a handler of its own."""
        if self._is_main_thread:
            for number in STOP_SIGNALS:
                signal.signal(number, self._note)

    def notice(self) -> bool:
        """Whether a signal has come. The caller then ends the run."""
        if self._received:
            self._reminder.cancel()
        return bool(self._received)

    @contextlib.contextmanager
    def deferring(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            if self._received != signal.SIGTERM:
                raise
        finally:
            self._reminder.cancel()
            if self._is_main_thread:
                for number, handler in self._handlers.items():
                    signal.signal(number, handler)
        if self._received:
            signal.raise_signal(self._received)

    def _note(self, number: int, frame: Any) -> None:
        if self._received:
            raise KeyboardInterrupt
        self._received = number
        self._reminder.start()

    def _remind(self) -> None:
        signal.pthread_kill(threading.main_thread().ident or 0, self._received or 0)
