"""Turns fragments into batches of fixed width, and decides which actors collect next.

An actor collects only on an order, and holds only so many. So the work in flight is bounded, and a slow
learner slows the actors.
"""

import abc
import dataclasses
import itertools

from greenroom.core.config import Config
from greenroom.core.messages import SampleRequest
from greenroom.core.rollout import Fragment


@dataclasses.dataclass
class Member:
    generation: (
        int  # on each of its orders; a fragment with another generation answers an order that was given up
    )
    open_requests: int = 0
    delivered: int = 0


class Intake(abc.ABC):
    def __init__(self, config: Config) -> None:
        self._lag, self._fragments_in_batch = config.lag, max(config.actors, 1)
        self._generations = itertools.count()
        self._waiting: list[Fragment] = []
        self._short_of_requests: set[int] = set()
        self.members: dict[int, Member] = {}
        self.dropped_steps = 0

    def join(self, actor: int) -> None:
        """Also for an actor whose orders may have been lost."""
        self.members[actor] = Member(next(self._generations))
        self._short_of_requests.update(self.members)

    def leave(self, actor: int) -> int:
        """Returns how many fragments it delivered."""
        self._short_of_requests.update(self.members)
        return self.members.pop(actor).delivered if actor in self.members else 0

    def add(self, fragment: Fragment, generation: int, version: int) -> None:
        member = self.members.get(fragment.actor)
        is_ordered = member is not None and member.generation == generation
        if member and is_ordered:
            member.open_requests -= 1
            member.delivered += 1
            self._short_of_requests.add(fragment.actor)
        if is_ordered and not self._is_stale(fragment, version):
            self._waiting.append(fragment)
        else:
            self.dropped_steps += int(fragment.rollout.weights.sum())

    def take_batch(self) -> list[Fragment]:
        """The next batch, or nothing until there is one."""
        batch = self._choose() if len(self._waiting) >= self._fragments_in_batch else []
        taken = set(map(id, batch))
        if taken:
            self._waiting = [fragment for fragment in self._waiting if id(fragment) not in taken]
            self._short_of_requests.update(fragment.actor for fragment in batch)
        return batch

    def take_requests(self) -> list[SampleRequest]:
        orders = []
        for actor in sorted(self._short_of_requests & self.members.keys()):
            member = self.members[actor]
            count = max(self._allowance(actor) - member.open_requests, 0)
            member.open_requests += count
            orders += [SampleRequest(actor, member.generation)] * count
        self._short_of_requests.clear()
        return orders

    @abc.abstractmethod
    def _is_stale(self, fragment: Fragment, version: int) -> bool: ...

    @abc.abstractmethod
    def _choose(self) -> list[Fragment]: ...

    @abc.abstractmethod
    def _allowance(self, actor: int) -> int:
        """How many open orders the actor should have."""


class Lockstep(Intake):
    """Each batch has one fragment from every actor, in their order, so timing cannot change what is learned.

    An actor is lag + 1 fragments ahead of the learner, which fixes the lag. Others cover for a lost one.
    """

    def _is_stale(self, fragment: Fragment, version: int) -> bool:
        return False

    def _choose(self) -> list[Fragment]:
        if len(self.members) < self._fragments_in_batch:
            return sorted(self._waiting, key=lambda fragment: fragment.version)[: self._fragments_in_batch]
        oldest = {fragment.actor: fragment for fragment in reversed(self._waiting)}
        return [oldest[actor] for actor in sorted(oldest)] if len(oldest) == self._fragments_in_batch else []

    def _allowance(self, actor: int) -> int:
        share = -(-self._fragments_in_batch // len(self.members))
        return share * (self._lag + 1) - sum(fragment.actor == actor for fragment in self._waiting)


class Async(Intake):
    """A batch is the next fragments to arrive, from any actors, that are no older than the bound on lag."""

    def _is_stale(self, fragment: Fragment, version: int) -> bool:
        return version - fragment.version > self._lag

    def _choose(self) -> list[Fragment]:
        return self._waiting

    def _allowance(self, actor: int) -> int:
        # A second order keeps an actor busy, but its fragment may wait for three updates.
        return 2 if self._lag >= 3 else 1


def start(config: Config) -> Intake:
    return Lockstep(config) if config.mode == "lockstep" else Async(config)
