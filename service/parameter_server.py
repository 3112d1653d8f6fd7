"""Broadcasts versioned weights."""

from collections.abc import Callable, Sequence
from typing import Any

from greenroom.core.weights import Weights

Collect = Callable[[Any], None]


class ParameterServer:
    """Sends the newest weights to each actor that the learner names, as that actor's order to collect."""

    def __init__(self, store: Callable[[Weights], Any]) -> None:
        """`store` keeps one version as one object, owned by this process, and returns what stands for it."""
        self._store = store
        self._actors: Sequence[Collect] = ()
        self._newest: Any = None

    def connect(self, actors: Sequence[Collect]) -> None:
        self._actors = actors

    def publish(self, weights: Weights | None, orders: Sequence[int]) -> None:
        if weights is not None:
            self._newest = self._store(weights)
        for actor in orders:
            self._actors[actor](self._newest)
