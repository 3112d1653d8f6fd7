"""Turns chunks into batches of fixed width, and decides which actors collect next.

An actor collects only on an order, and holds only so many. So the work in flight is bounded, and a slow
learner slows the actors.
"""

import abc
import dataclasses
import itertools

from greenroom.core.config import Config
from greenroom.core.rollout import Chunk
from greenroom.core.weights import Order


@dataclasses.dataclass
class Member:
    ticket: int  # on each of its orders; a chunk with another ticket answers an order that was given up
    open_orders: int = 0
    delivered: int = 0


class Intake(abc.ABC):
    def __init__(self, config: Config) -> None:
        self._lag, self._chunks_in_batch = config.lag, max(config.actors, 1)
        self._tickets = itertools.count()
        self._waiting: list[Chunk] = []
        self._short_of_orders: set[int] = set()
        self.members: dict[int, Member] = {}
        self.dropped_steps = 0

    def join(self, actor: int) -> None:
        """Also for an actor whose orders may have been lost."""
        self.members[actor] = Member(next(self._tickets))
        self._short_of_orders.update(self.members)

    def leave(self, actor: int) -> int:
        """Returns how many chunks it delivered."""
        self._short_of_orders.update(self.members)
        return self.members.pop(actor).delivered if actor in self.members else 0

    def add(self, chunk: Chunk, ticket: int, version: int) -> None:
        member = self.members.get(chunk.actor)
        is_ordered = member is not None and member.ticket == ticket
        if member and is_ordered:
            member.open_orders -= 1
            member.delivered += 1
            self._short_of_orders.add(chunk.actor)
        if is_ordered and not self._is_stale(chunk, version):
            self._waiting.append(chunk)
        else:
            self.dropped_steps += int(chunk.rollout.weights.sum())

    def take_batch(self) -> list[Chunk]:
        """The next batch, or nothing until there is one."""
        batch = self._choose() if len(self._waiting) >= self._chunks_in_batch else []
        taken = set(map(id, batch))
        if taken:
            self._waiting = [chunk for chunk in self._waiting if id(chunk) not in taken]
            self._short_of_orders.update(chunk.actor for chunk in batch)
        return batch

    def take_orders(self) -> list[Order]:
        orders = []
        for actor in sorted(self._short_of_orders & self.members.keys()):
            member = self.members[actor]
            count = max(self._allowance(actor) - member.open_orders, 0)
            member.open_orders += count
            orders += [Order(actor, member.ticket)] * count
        self._short_of_orders.clear()
        return orders

    @abc.abstractmethod
    def _is_stale(self, chunk: Chunk, version: int) -> bool: ...

    @abc.abstractmethod
    def _choose(self) -> list[Chunk]: ...

    @abc.abstractmethod
    def _allowance(self, actor: int) -> int:
        """How many open orders the actor should have."""


class Lockstep(Intake):
    """Each batch has one chunk from every actor, in their order, so timing cannot change what is learned.

    An actor is lag + 1 chunks ahead of the learner, which fixes the lag. The others cover for a missing one.
    """

    def _is_stale(self, chunk: Chunk, version: int) -> bool:
        return False

    def _choose(self) -> list[Chunk]:
        if len(self.members) < self._chunks_in_batch:
            return sorted(self._waiting, key=lambda chunk: chunk.version)[: self._chunks_in_batch]
        oldest = {chunk.actor: chunk for chunk in reversed(self._waiting)}
        return [oldest[actor] for actor in sorted(oldest)] if len(oldest) == self._chunks_in_batch else []

    def _allowance(self, actor: int) -> int:
        share = -(-self._chunks_in_batch // len(self.members))
        return share * (self._lag + 1) - sum(chunk.actor == actor for chunk in self._waiting)


class Async(Intake):
    """A batch is the next chunks to arrive, from any actors, that are no older than the bound on lag."""

    def _is_stale(self, chunk: Chunk, version: int) -> bool:
        return version - chunk.version > self._lag

    def _choose(self) -> list[Chunk]:
        return self._waiting

    def _allowance(self, actor: int) -> int:
        # A second order keeps an actor busy, but its chunk may wait for three updates.
        return 2 if self._lag >= 3 else 1


def start(config: Config) -> Intake:
    return Lockstep(config) if config.mode == "lockstep" else Async(config)
