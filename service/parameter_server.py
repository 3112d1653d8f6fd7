"""Broadcasts versioned weights."""

from collections.abc import Callable, Sequence
from typing import Any

from greenroom.core.messages import SampleRequest, Weights


class ParameterServer:
    """Sends the newest weights with each order to collect, and every version to those that watch."""

    def __init__(self, store: Callable[[Weights], Any]) -> None:
        """`store` keeps one version as one object, owned by this process, and returns what stands for it."""
        self._store = store
        self._actors: dict[int, Callable[[Any, int], None]] = {}
        self._watchers: dict[int, Callable[[Any], None]] = {}
        self._newest: Any = None

    def connect(
        self, actor: int, fill_order: Callable[[Any, int], None], watch: Callable[[Any], None] | None
    ) -> None:
        self._actors[actor] = fill_order
        if watch:
            self._watchers[actor] = watch

    def publish(self, weights: Weights | None, orders: Sequence[SampleRequest]) -> None:
        if weights is not None:
            self._newest = self._store(weights)
            for watch in self._watchers.values():
                watch(self._newest)
        for actor, generation in orders:
            self._actors[actor](self._newest, generation)
