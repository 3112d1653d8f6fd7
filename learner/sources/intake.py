"""Turns fragments into batches of fixed width, and decides which actors collect next.

An actor collects only on a sample request, and holds only so many. So the work in flight is bounded, and a
slow learner slows the actors.
"""

import abc
import bisect
import collections
import dataclasses
import itertools
import math
from collections.abc import Iterable, Sequence

from greenroom.core.config import Config
from greenroom.core.messages import SampleRequest
from greenroom.core.rollout import Fragment

MOST_OVERSHOOT = 0.05  # of a run's steps; a last batch that would go further is cut short
MESSAGES_IN_A_TURN = 4  # With aggregators, the sample requests of an async run go out in about so many.


@dataclasses.dataclass
class Member:
    generation: int  # on each of its requests; a fragment with another answers one that was given up
    open_requests: int = 0
    delivered: int = 0
    settled_steps: int = 0  # Of those that it delivered, the ones that were trained on or dropped.


class Intake(abc.ABC):
    def __init__(self, config: Config, rank: int = 0) -> None:
        self._lag, self._lag_limit, self._learners = config.lag, config.lag_limit, config.learners
        self._has_aggregators = config.has_aggregators
        self._fragments_in_batch = max(config.for_learner().actors, 1)
        self._batches = config.batches_per_update
        self._fragments_in_update = self._batches * self._fragments_in_batch
        self._generations = itertools.count(rank, config.learners)  # An actor may move to another learner.
        self._waiting: list[Fragment] = []
        self._waiting_of = collections.Counter[int]()
        self._short_of_requests: set[int] = set()
        self.members: dict[int, Member] = {}
        self.dropped_steps = 0

    def join(self, actors: Iterable[int]) -> None:
        """Also for actors whose requests may have been lost."""
        self.members |= {actor: Member(next(self._generations)) for actor in actors}
        self._short_of_requests.update(self.members)

    def leave(self, actor: int) -> int:
        """Returns how many fragments it delivered."""
        self._short_of_requests.update(self.members)
        return self.members.pop(actor).delivered if actor in self.members else 0

    def add(self, fragment: Fragment, generation: int, version: int) -> None:
        member = self.members.get(fragment.actor)
        if not member or member.generation != generation:
            self.dropped_steps += _steps(fragment)
            return
        member.open_requests -= 1
        member.delivered += 1
        self._short_of_requests.add(fragment.actor)
        if self._is_stale(fragment, version):
            self.dropped_steps += self._settle(fragment)
        else:
            self._waiting.append(fragment)
            self._waiting_of[fragment.actor] += 1

    @property
    def waiting_steps(self) -> int:
        return sum(map(_steps, self._waiting))

    def take_batch(self, version: int) -> list[Fragment]:
        """The next batch, or nothing until there is one."""
        if self._has_a_batch:  # Those that have waited through an update may be too old by now.
            self.dropped_steps += self._remove([one for one in self._waiting if self._is_stale(one, version)])
        batch = self._choose() if self._has_a_batch else []
        self._remove(batch)
        return batch

    def take_requests(self, total_steps: int, env_steps: int) -> list[SampleRequest]:
        if self._holds_back:
            return []
        steps_left = (1 + MOST_OVERSHOOT) * total_steps - env_steps
        share = math.ceil(steps_left / self._learners / max(len(self.members), 1))
        requests = []
        for actor in sorted(self._short_of_requests):
            if member := self.members.get(actor):
                count = max(self._allowance(actor) - member.open_requests, 0)
                member.open_requests += count
                requests += [SampleRequest(actor, member.generation, member.settled_steps + share)] * count
        self._short_of_requests.clear()
        return requests

    @property
    def _has_a_batch(self) -> bool:
        return len(self._waiting) >= self._fragments_in_update

    @property
    def _holds_back(self) -> bool:
        return False

    def _remove(self, fragments: Sequence[Fragment]) -> int:
        if taken := set(map(id, fragments)):
            self._waiting = [fragment for fragment in self._waiting if id(fragment) not in taken]
            self._waiting_of.subtract(fragment.actor for fragment in fragments)
            self._short_of_requests.update(fragment.actor for fragment in fragments)
        return sum(map(self._settle, fragments))

    def _settle(self, fragment: Fragment) -> int:
        steps = _steps(fragment)
        if member := self.members.get(fragment.actor):
            member.settled_steps += steps
        return steps

    @abc.abstractmethod
    def _is_stale(self, fragment: Fragment, version: int) -> bool: ...

    @abc.abstractmethod
    def _choose(self) -> list[Fragment]: ...

    @abc.abstractmethod
    def _allowance(self, actor: int) -> int:
        """How many open requests the actor should have."""


class Lockstep(Intake):
    """Batches take one fragment from each actor in turn, so timing cannot change what is learned.

    An actor is lag + 1 fragments ahead of the learner, which fixes the lag. Others cover for a lost one.
    """

    _last_in_turn = -1

    def _is_stale(self, fragment: Fragment, version: int) -> bool:
        """Where others can fill a batch, the turn of an actor that has left never comes."""
        return fragment.actor not in self.members and len(self.members) >= self._fragments_in_batch

    def _choose(self) -> list[Fragment]:
        if len(self.members) < self._fragments_in_batch:
            return sorted(self._waiting, key=lambda fragment: fragment.version)[: self._fragments_in_update]
        actors = sorted(self.members)
        first = bisect.bisect(actors, self._last_in_turn)
        due = (actors[first:] + actors[:first])[: self._fragments_in_batch]
        if any(self._waiting_of[actor] < self._batches for actor in due):
            return []
        by_actor = collections.defaultdict(list)
        for fragment in self._waiting:
            by_actor[fragment.actor].append(fragment)
        self._last_in_turn = due[-1]
        return [by_actor[actor][batch] for batch in range(self._batches) for actor in sorted(due)]

    def _allowance(self, actor: int) -> int:
        share = -(-self._fragments_in_batch // len(self.members))
        return self._batches * share * (self._lag + 1) - self._waiting_of[actor]


class Async(Intake):
    """A batch is the next fragments to arrive, from any actors, that are no older than the bound on lag."""

    @property
    def _holds_back(self) -> bool:
        """A batch is left waiting only by a learner that is behind."""
        fewest = len(self.members) // MESSAGES_IN_A_TURN if self._has_aggregators else 0
        return self._has_a_batch or len(self._short_of_requests) < fewest

    def _is_stale(self, fragment: Fragment, version: int) -> bool:
        return version - fragment.version > self._lag_limit

    def _choose(self) -> list[Fragment]:
        return self._waiting[: self._fragments_in_update]

    def _allowance(self, actor: int) -> int:
        # A second request keeps an actor busy, but its fragment may wait for three turns.
        most = self._batches * (2 if self._lag >= 3 else 1)
        # Those for one update go out in one message.
        return most if self.members[actor].open_requests <= most - self._batches else 0


def _steps(fragment: Fragment) -> int:
    return int(fragment.steps.sum())


def start(config: Config, rank: int = 0) -> Intake:
    return (Lockstep if config.mode == "lockstep" else Async)(config, rank)
