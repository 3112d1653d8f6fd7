"""Where the parts of a run live. They talk only by messages, so one loop serves a process and a cluster."""

import abc
import functools
import queue
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Literal

from greenroom.core.errors import RunError
from greenroom.core.messages import Weights

Role = Literal["learner", "server", "actor", "gateway", "evaluator"]


class WorkerDied(RunError):
    """Its process is gone."""


class Part(abc.ABC):
    """The address of a learner, parameter server, actor or gateway. It handles messages one at a time."""

    name: str
    placing: Future  # Done when it has a process, which a full cluster may never give it.

    @abc.abstractmethod
    def tell(self, method: str, *arguments: Any) -> None:
        """Sends a message and goes on. Messages from one sender arrive in order."""

    @abc.abstractmethod
    def request(self, method: str, *arguments: Any) -> Future:
        """Sends a message whose answer is wanted."""

    def health(self) -> Future:
        """Done when it has handled the messages before; fails with the error of any of them."""
        return _done(None)

    def end(self) -> None:
        """Ends its process at once."""

    def ask(self, method: str, *arguments: Any) -> Any:
        return self.request(method, *arguments).result()

    def teller(self, method: str) -> Callable[..., None]:
        return functools.partial(self.tell, method)


class Placement(abc.ABC):
    description: str
    dashboard: str | None = None
    token: str | None = None  # with which to log in to the dashboard

    @abc.abstractmethod
    def start(self, role: Role, index: int, build: Callable[..., Any], *arguments: Any) -> Part: ...

    def run_for(self, seconds: float) -> None:
        """Lets the parts work."""
        time.sleep(seconds)

    def close(self) -> None:
        """Gives up what was taken for the parts."""

    @staticmethod
    def store(weights: Weights) -> Any:
        """What a message should carry for weights that go to many actors."""
        return weights


class SerialPart(Part):
    def __init__(self, name: str, instance: Any, messages: queue.SimpleQueue) -> None:
        self.name, self._instance, self._messages = name, instance, messages
        self.placing = _done(None)

    def tell(self, method: str, *arguments: Any) -> None:
        self._messages.put(functools.partial(getattr(self._instance, method), *arguments))

    def request(self, method: str, *arguments: Any) -> Future:
        return _done(getattr(self._instance, method)(*arguments))


class Serial(Placement):
    """Every part in this process and thread, where a debugger can follow it and errors end the run."""

    description = "in this process"

    def __init__(self) -> None:
        self._messages: queue.SimpleQueue = queue.SimpleQueue()

    def start(self, role: Role, index: int, build: Callable[..., Any], *arguments: Any) -> Part:
        return SerialPart(role, build(*arguments), self._messages)

    def run_for(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            try:
                message = self._messages.get(timeout=left)
            except queue.Empty:
                return
            message()


def _done(result: Any) -> Future:
    future: Future = Future()
    future.set_result(result)
    return future
