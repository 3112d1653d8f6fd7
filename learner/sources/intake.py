"""Turns fragments into batches of fixed width, and decides which actors collect next.

An actor collects only on a sample request, and holds only so many. So the work in flight is bounded, and a
slow learner slows the actors.
"""

import abc
import dataclasses
import itertools
import math

from greenroom.core.config import Config
from greenroom.core.messages import SampleRequest
from greenroom.core.rollout import Fragment

MOST_OVERSHOOT = 0.05  # of a run's steps; a last batch that would go further is cut short


@dataclasses.dataclass
class Member:
    generation: int  # on each of its requests; a fragment with another answers one that was given up
    open_requests: int = 0
    delivered: int = 0
    settled_steps: int = 0  # Of those that it delivered, the ones that were trained on or dropped.


class Intake(abc.ABC):
    def __init__(self, config: Config) -> None:
        self._lag, self._fragments_in_batch = config.lag, max(config.actors, 1)
        self._generations = itertools.count()
        self._waiting: list[Fragment] = []
        self._short_of_requests: set[int] = set()
        self.members: dict[int, Member] = {}
        self.dropped_steps = 0

    def join(self, actor: int) -> None:
        """Also for an actor whose requests may have been lost."""
        self.members[actor] = Member(next(self._generations))
        self._short_of_requests.update(self.members)

    def leave(self, actor: int) -> int:
        """Returns how many fragments it delivered."""
        self._short_of_requests.update(self.members)
        return self.members.pop(actor).delivered if actor in self.members else 0

    def add(self, fragment: Fragment, generation: int, version: int) -> None:
        member = self.members.get(fragment.actor)
        is_requested = member is not None and member.generation == generation
        if member and is_requested:
            member.open_requests -= 1
            member.delivered += 1
            self._short_of_requests.add(fragment.actor)
        if is_requested and not self._is_stale(fragment, version):
            self._waiting.append(fragment)
            return
        self.dropped_steps += _steps(fragment)
        if member and is_requested:
            member.settled_steps += _steps(fragment)

    @property
    def waiting_steps(self) -> int:
        return sum(map(_steps, self._waiting))

    def take_batch(self) -> list[Fragment]:
        """The next batch, or nothing until there is one."""
        batch = self._choose() if len(self._waiting) >= self._fragments_in_batch else []
        taken = set(map(id, batch))
        if taken:
            self._waiting = [fragment for fragment in self._waiting if id(fragment) not in taken]
            self._short_of_requests.update(fragment.actor for fragment in batch)
        for fragment in batch:
            if member := self.members.get(fragment.actor):
                member.settled_steps += _steps(fragment)
        return batch

    def take_requests(self, total_steps: int, env_steps: int) -> list[SampleRequest]:
        share = math.ceil(((1 + MOST_OVERSHOOT) * total_steps - env_steps) / max(len(self.members), 1))
        requests = []
        for actor in sorted(self._short_of_requests & self.members.keys()):
            member = self.members[actor]
            count = max(self._allowance(actor) - member.open_requests, 0)
            member.open_requests += count
            requests += [SampleRequest(actor, member.generation, member.settled_steps + share)] * count
        self._short_of_requests.clear()
        return requests

    @abc.abstractmethod
    def _is_stale(self, fragment: Fragment, version: int) -> bool: ...

    @abc.abstractmethod
    def _choose(self) -> list[Fragment]: ...

    @abc.abstractmethod
    def _allowance(self, actor: int) -> int:
        """How many open requests the actor should have."""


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
        # A second request keeps an actor busy, but its fragment may wait for three updates.
        return 2 if self._lag >= 3 else 1


def _steps(fragment: Fragment) -> int:
    return int(fragment.steps.sum())


def start(config: Config) -> Intake:
    return Lockstep(config) if config.mode == "lockstep" else Async(config)
