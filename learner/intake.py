"""Turns chunks into batches of fixed width, and decides which actors collect next.

An actor collects only on an order, and gets a new one only for a chunk that it has delivered. So the work in
flight is bounded, and a slow learner slows the actors.
"""

import collections
from typing import NamedTuple

from greenroom.core.config import Config
from greenroom.core.rollout import Chunk


class Delivery(NamedTuple):
    batch: list[Chunk]  # empty until a batch is full
    orders: list[int]  # actors to send the newest weights to, after the update on that batch


class Lockstep:
    """Each batch has one chunk from every actor, in their order, so timing cannot change what is learned.

    Actors start with lag + 1 orders and get one after each update, which fixes the lag.
    """

    def __init__(self, config: Config) -> None:
        self.orders_in_flight = config.lag + 1
        self.dropped_steps = 0
        self._queues: list[collections.deque[Chunk]] = [collections.deque() for _ in range(config.actors)]

    def add(self, chunk: Chunk, version: int) -> Delivery:
        self._queues[chunk.actor].append(chunk)
        if not all(self._queues):
            return Delivery([], [])
        return Delivery([queue.popleft() for queue in self._queues], list(range(len(self._queues))))


class Async:
    """A batch is the next chunks to arrive, from any actors, that are no older than the bound on lag."""

    def __init__(self, config: Config) -> None:
        # A second order keeps an actor busy, but its chunk may wait for three updates.
        self.orders_in_flight = 2 if config.lag >= 3 else 1
        self.dropped_steps = 0
        self._config = config
        self._waiting: list[Chunk] = []

    def add(self, chunk: Chunk, version: int) -> Delivery:
        if version - chunk.version > self._config.lag:
            self.dropped_steps += int(chunk.rollout.weights.sum())
        else:
            self._waiting.append(chunk)
        batch: list[Chunk] = []
        if len(self._waiting) == self._config.actors:
            batch, self._waiting = self._waiting, []
        return Delivery(batch, [chunk.actor])


def start(config: Config) -> Lockstep | Async:
    return Lockstep(config) if config.mode == "lockstep" else Async(config)
