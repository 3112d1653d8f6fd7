"""Workers talk only by messages, so one loop serves a process and a cluster. A message is a typed call."""

import abc
import functools
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Concatenate, Literal

from greenroom.core.errors import RunError
from greenroom.core.messages import Weights

Role = Literal["learner", "server", "aggregator", "actor", "gateway", "evaluator"]


class WorkerDied(RunError):
    """Its process is gone, or hangs."""


class Worker[Held](abc.ABC):
    """The address of an object that handles messages one at a time, as in `learner.tell(Trainer.stop)`."""

    name: str
    placing: Future[str]  # Its node, when it has a process, which a full cluster may never give it.

    def tell[**P](
        self, method: Callable[Concatenate[Held, P], object], *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """Sends a message and goes on. Messages from one sender arrive in order."""
        self._tell(method.__name__, *args, **kwargs)

    def request[**P, Answer](
        self, method: Callable[Concatenate[Held, P], Answer], *args: P.args, **kwargs: P.kwargs
    ) -> Future[Answer]:
        """Sends a message whose answer is wanted."""
        return self._request(method.__name__, *args, **kwargs)

    def teller[**P](self, method: Callable[Concatenate[Held, P], object]) -> Callable[P, None]:
        """`tell` for one method, to hand to another worker."""
        return functools.partial(self._tell, method.__name__)

    def requester[**P, Answer](
        self, method: Callable[Concatenate[Held, P], Answer]
    ) -> Callable[P, Future[Answer]]:
        return functools.partial(self._request, method.__name__)

    def health(self) -> Future[None]:
        """Done when it has handled the messages before; fails with the error of any of them."""
        return done(None)

    def end(self) -> None:
        """Ends its process at once."""

    @abc.abstractmethod
    def _tell(self, method: str, /, *args: Any, **kwargs: Any) -> None: ...

    @abc.abstractmethod
    def _request(self, method: str, /, *args: Any, **kwargs: Any) -> Future[Any]: ...


class Placement(abc.ABC):
    description: str
    dashboard: str | None = None
    token: str | None = None  # with which to log in to the dashboard

    @abc.abstractmethod
    def start[**P, Built](
        self, role: Role, index: int | str, build: Callable[P, Built], *args: P.args, **kwargs: P.kwargs
    ) -> Worker[Built]:
        """An aggregator's index is its node."""

    def run_for(self, seconds: float, meanwhile: Callable[[], object]) -> None:
        """Lets the workers work. While one keeps the caller's thread, `meanwhile` is called now and then."""
        time.sleep(seconds)

    def close(self) -> None:
        """Gives up what was taken for the workers."""

    @staticmethod
    def store(weights: Weights) -> Weights:
        """What a message should carry for weights that go to many actors."""
        return weights


def done[Answer](result: Answer) -> Future[Answer]:
    future: Future[Answer] = Future()
    future.set_result(result)
    return future
