"""Where the parts of a run live. They talk only by messages, so one loop serves one process and a cluster."""

import abc
import collections
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any, Literal

from greenroom.core.weights import Weights

Role = Literal["learner", "server", "actor"]


class Part(abc.ABC):
    """The address of a learner, parameter server or actor. It handles messages one at a time."""

    @abc.abstractmethod
    def tell(self, method: str, *arguments: Any) -> None:
        """Sends a message and goes on. Messages from one sender arrive in order."""

    @abc.abstractmethod
    def ask(self, method: str, *arguments: Any) -> Any:
        """Waits for the answer."""

    def teller(self, method: str) -> Callable[..., None]:
        return functools.partial(self.tell, method)


class Placement(abc.ABC):
    description: str

    @abc.abstractmethod
    def start(self, role: Role, index: int, build: Callable[..., Any], *arguments: Any) -> Part: ...

    @abc.abstractmethod
    def run_for(self, seconds: float) -> None:
        """Lets the parts work, and raises the error of one that has failed."""

    @abc.abstractmethod
    def close(self) -> None: ...

    def ask_all(self, parts: Sequence[Any], method: str, *arguments: Any) -> list[Any]:
        return [part.ask(method, *arguments) for part in parts]

    @staticmethod
    def store(weights: Weights) -> Any:
        """What a message should carry for weights that go to many actors."""
        return weights


class SerialPart(Part):
    def __init__(self, instance: Any, messages: collections.deque[Callable[[], None]]) -> None:
        self.instance, self._messages = instance, messages

    def tell(self, method: str, *arguments: Any) -> None:
        self._messages.append(functools.partial(self.ask, method, *arguments))

    def ask(self, method: str, *arguments: Any) -> Any:
        return getattr(self.instance, method)(*arguments)


class Serial(Placement):
    """Every part in this process and thread, where a debugger can follow it."""

    description = "in this process"

    def __init__(self) -> None:
        self._messages: collections.deque[Callable[[], None]] = collections.deque()
        self._actors: list[Part] = []

    def start(self, role: Role, index: int, build: Callable[..., Any], *arguments: Any) -> Part:
        part = SerialPart(build(*arguments), self._messages)
        if role == "actor":
            self._actors.append(part)
        return part

    def run_for(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._messages and time.monotonic() < deadline:
            self._messages.popleft()()

    def close(self) -> None:
        self.ask_all(self._actors, "close")
