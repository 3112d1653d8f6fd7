"""Broadcasts versioned weights."""

import collections
from collections.abc import Callable, Sequence
from typing import NamedTuple

from greenroom.core.messages import Weights

Sample = Callable[[Weights, int, float], None]  # A request's fields are quicker to send than the request.
Watch = Callable[[Weights], None]
Requests = Sequence[tuple[int, int, float]]


class Relay(NamedTuple):
    """The server's side of a node's aggregator."""

    node: str
    serve: Callable[[int, Sample, int], None]
    publish: Callable[[Weights | None, Requests], None]


class ParameterServer:
    """Sends the newest weights with each sample request, and every version to those that watch."""

    def __init__(self, store: Callable[[Weights], Weights]) -> None:
        """`store` keeps one version as one object, owned by this process, and returns what stands for it."""
        self._store = store
        self._newest: Weights | None = None
        self._early: list[tuple[int, int, float]] = []  # Other learners may ask before the first publishes.
        self._actors: dict[int, Sample] = {}
        self._watchers: dict[int, Watch] = {}
        self._nodes: dict[int, str] = {}  # Of the actors behind a relay.
        self._relays: dict[str, Relay] = {}
        self._up_to_date: set[str] = set()

    def connect(self, actor: int, sample: Sample, watch: Watch | None = None) -> None:
        self._actors[actor] = sample
        if watch:
            self._watchers[actor] = watch

    def connect_through(self, relay: Relay, actor: int, sample: Sample, learner: int) -> None:
        self._nodes[actor], self._relays[relay.node] = relay.node, relay
        self._up_to_date.discard(relay.node)
        relay.serve(actor, sample, learner)

    def publish(self, weights: Weights | None, requests: Requests) -> None:
        if weights is not None:
            self._newest = self._store(weights)
            self._up_to_date.clear()
            for watch in self._watchers.values():
                watch(self._newest)
        self._early += requests
        if self._newest is None:
            return
        by_node, requests, self._early = collections.defaultdict(list), self._early, []
        for actor, generation, step_limit in requests:
            if actor in self._nodes:
                by_node[self._nodes[actor]].append((actor, generation, step_limit))
            elif actor in self._actors:  # Else it was asked of a server that has died.
                self._actors[actor](self._newest, generation, step_limit)
        for node, own in by_node.items():
            self._relays[node].publish(None if node in self._up_to_date else self._newest, own)
        self._up_to_date.update(by_node)
