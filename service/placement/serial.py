"""Every worker in this process and thread, where a debugger can follow it and errors end the run."""

import functools
import itertools
import queue
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from greenroom.placement.base import Placement, Role, Worker, done

LONGEST_IDLE_SECONDS = 0.01  # With no message, the run may be over.


class SerialWorker[Held](Worker[Held]):
    def __init__(self, role: Role, instance: Held, placement: Serial) -> None:
        self.name, self._instance, self._placement = role, instance, placement
        self.placing = done("")

    def _tell(self, method: str, /, *args: Any, **kwargs: Any) -> None:
        self._placement.post(functools.partial(getattr(self._instance, method), *args, **kwargs), self.name)

    def _request(self, method: str, /, *args: Any, **kwargs: Any) -> Future[Any]:
        self._placement.pause()
        return done(getattr(self._instance, method)(*args, **kwargs))


class Serial(Placement):
    description = "in this process"

    def __init__(self) -> None:
        self._messages: queue.PriorityQueue[tuple[bool, int, Callable[[], object]]] = queue.PriorityQueue()
        self._numbers = itertools.count()
        self._meanwhile: Callable[[], object] | None = None

    def start[**P, Built](
        self, role: Role, index: int | str, build: Callable[P, Built], *args: P.args, **kwargs: P.kwargs
    ) -> Worker[Built]:
        return SerialWorker(role, build(*args, **kwargs), self)

    def post(self, message: Callable[[], object], role: str) -> None:
        """An actor's turn may be long, so what has been collected is learned from first."""
        self._messages.put((role == "actor", next(self._numbers), message))

    def pause(self) -> None:
        """A request from within a message is a slow worker's, which gives the supervisor its turn."""
        meanwhile, self._meanwhile = self._meanwhile, None
        if meanwhile:
            meanwhile()
            self._meanwhile = meanwhile

    def run_for(self, seconds: float, meanwhile: Callable[[], object]) -> None:
        deadline, self._meanwhile = time.monotonic() + seconds, meanwhile
        try:
            while (left := deadline - time.monotonic()) > 0:
                try:
                    *_, message = self._messages.get(timeout=min(left, LONGEST_IDLE_SECONDS))
                except queue.Empty:
                    return
                message()
        finally:
            self._meanwhile = None
