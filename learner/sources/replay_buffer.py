"""Prioritised replay of unrolls (Schaul et al., 2016; Kapturowski et al., 2019).

Each slot holds one environment's unroll, and knows the slot of the unroll before it. From there come the
older frames of its first stack, so each frame is stored once, and the steps that burn in its memory.
"""

import collections
from typing import NamedTuple

import numpy as np
import tree

from greenroom.core.config import Config
from greenroom.core.errors import UsageError
from greenroom.core.heads import Heads
from greenroom.core.limits import available_memory
from greenroom.core.rollout import MOST_STEPS_TO_A_GOAL, Fragment, Relabels, Rollout, blank, blank_relabels
from greenroom.core.spec import Spec
from greenroom.learner.sources.relabelling import relabel
from greenroom.learner.sources.replay_segments import LARGEST_SEGMENT_BYTES, Increment, Segment
from greenroom.learner.sources.sum_tree import SumTree

SMALLEST_PRIORITY = 1e-6


class Sample(NamedTuple):
    rollout: Rollout
    importance: np.ndarray  # [B], at most 1
    slots: np.ndarray


class ReplayBuffer:
    def __init__(self, spec: Spec, config: Config) -> None:
        """Takes no memory yet, but refuses a size that cannot fit."""
        self._spec, self._config, self._steps = spec, config, config.unroll_length
        self._heads = Heads(config, spec)
        unroll = self._with_relabels(blank(spec, self._steps, 1, self._heads.count, config.memory_width))
        self._burns_in = bool(config.memory and config.burn_in)
        self._depth = unroll.states[0].shape[-1] if unroll.frames else 0
        self._is_two_back = self._depth and self._burns_in  # The steps that burn in need older frames too.
        self._capacity = -(-config.replay_size // self._steps)
        slot = self._own_frames(unroll)
        self.bytes = self._capacity * (sum(array.nbytes for array in tree.flatten(slot)) + 3 * 8 + 1)
        if self.bytes > (available := available_memory()):
            fitting = config.replay_size * available // self.bytes
            raise UsageError(
                f"replay_size {config.replay_size:,} needs {self.bytes / 1e9:,.1f} GB, and "
                f"{available / 1e9:,.1f} GB are free: enough for {fitting:,}."
            )
        self._slots = tree.map_structure(lambda a: np.zeros((self._capacity, *a[:, 0].shape), a.dtype), slot)
        # Unrolls are numbered as they arrive; a slot's index is its number modulo the capacity.
        self._written = self._saved = 0
        self._unbroken_since = 0  # Before it, saved unrolls were lost.
        self._previous = np.zeros(self._capacity, np.int64)
        self._following = np.arange(self._capacity)  # The next unroll's slot, or its own while there is none.
        self._priorities = SumTree(self._capacity)  # Already raised to their exponent.
        self._highest_priority = 1.0
        # By actor: its last fragment, and that one's unrolls.
        self._newest: dict[int, tuple[int, np.ndarray]] = {}
        self._inserted_steps = 0
        # By actor: the unrolls of each fragment that awaits its relabels.
        self._unlabelled = collections.defaultdict[int, dict[tuple[int, int], np.ndarray]](dict)

    @property
    def size(self) -> int:
        return min(self._inserted_steps, self._config.replay_size)

    @property
    def room(self) -> int:
        """For unrolls, before the oldest are overwritten."""
        return self._capacity - self._written

    def add(self, fragment: Fragment, policy: int = 0) -> None:
        number, previous = self._newest.get(fragment.actor, (None, np.zeros(0, np.int64)))
        is_alive = previous.size and previous[0] >= self._written + previous.size - self._capacity
        goes_on = number == fragment.number - 1 and is_alive
        numbers = self.insert(fragment.rollouts[policy], previous if goes_on else None)
        self._newest[fragment.actor] = (fragment.number, numbers)
        if self._config.hindsight:
            self._add_relabels(fragment)

    def insert(self, rollout: Rollout, previous: np.ndarray | None = None) -> np.ndarray:
        """Takes the numbers of the unrolls that lead up to these, and returns their own."""
        rollout = self._with_relabels(rollout)
        if not (self._depth or self._burns_in):
            previous = self._next_numbers(rollout)
        elif previous is None:  # A slot of padding holds the frames that each starts from.
            lead = tree.map_structure(np.zeros_like, rollout)
            if self._depth:
                lead.frames[0][-self._depth :] = rollout.frames[0][1 : 1 + self._depth]
            previous = self._write(lead, self._next_numbers(lead))
        self._inserted_steps += int(np.count_nonzero(rollout.weights))
        return self._write(rollout, previous)

    def sample_by_priority(
        self, count: int, random: np.random.Generator, importance_exponent: float
    ) -> Sample:
        slots = self._priorities.draw(count, random)
        priorities = self._priorities[slots]
        return self._sample(slots, (priorities / priorities.min()) ** -importance_exponent, random)

    def sample_by_age(self, count: int, random: np.random.Generator, recency: float) -> Sample:
        ages = min(self._written, self._capacity) * random.random(count) ** (1 + recency)
        slots = (self._written - 1 - ages.astype(int)) % self._capacity
        if len(unusable := np.flatnonzero(self._priorities[slots] == 0)):
            slots[unusable] = self._priorities.draw(len(unusable), random)
        return self._sample(slots, np.ones(count), random)

    def _sample(self, slots: np.ndarray, importance: np.ndarray, random: np.random.Generator) -> Sample:
        rollout, first = self._read(slots), slots
        relabels = rollout.relabels
        if self._burns_in:
            first = self._previous[slots] % self._capacity
            rollout = self._lead_in(self._read(first), rollout)
        if self._depth:
            older = self._slots.frames[0][self._previous[first] % self._capacity, -self._depth :].swapaxes(
                0, 1
            )
            rollout = rollout._replace(
                frames=(np.concatenate([np.zeros_like(older[:1]), older, *rollout.frames]),)
            )
        if isinstance(relabels, Relabels):
            rollout = rollout._replace(relabels=())
            relabel(rollout, relabels, self._spec, random, slice(self._heads.costs.stop))
        return Sample(rollout, importance.astype(np.float32), slots)

    def reprioritise(self, slots: np.ndarray, errors: np.ndarray, exponent: float) -> None:
        priorities = (errors.astype(float) + SMALLEST_PRIORITY) ** exponent
        self._priorities[slots] = priorities * (self._priorities[slots] > 0)  # Padding may have come since.
        self._highest_priority = max(self._highest_priority, priorities.max())

    def increment(self) -> Increment | None:
        """The next unrolls that have not been saved."""
        oldest = max(self._written - self._capacity, 0)
        first, most = max(self._saved, oldest), max(LARGEST_SEGMENT_BYTES * self._capacity // self.bytes, 1)
        self._saved = min(first + most, self._written)
        slots = np.arange(first, self._saved) % self._capacity
        segment = Segment(first, self._previous[slots], [store[slots] for store in tree.flatten(self._slots)])
        return Increment(segment, oldest, self._saved == self._written) if len(slots) else None

    def restore(self, segment: Segment) -> bool:
        """Takes saved segments in their order, with any gaps. Returns whether this one fits."""
        count, stores = segment.previous.size, tree.flatten(self._slots)
        layout = [((count, *store.shape[1:]), store.dtype) for store in (self._previous, *stores)]
        given = [(array.shape, array.dtype) for array in (segment.previous, *segment.arrays)]
        if given != layout or segment.first < self._written:
            return False
        if segment.first > self._written:  # What the slots of the lost ones hold is out of date.
            lost = np.arange(max(self._written, segment.first - self._capacity), segment.first)
            self._priorities[lost % self._capacity] = 0
            self._retire_followers(lost % self._capacity)
            self._written = self._unbroken_since = segment.first
        for start in range(0, count, self._capacity):  # replay_size may have been lowered.
            part = slice(start, start + self._capacity)
            rollout = tree.unflatten_as(self._slots, [array[part].swapaxes(0, 1) for array in segment.arrays])
            self._write(rollout, segment.previous[part])
            self._inserted_steps += int(np.count_nonzero(rollout.weights))
        self._saved = self._written
        return True

    def _with_relabels(self, rollout: Rollout) -> Rollout:
        if not self._config.hindsight:
            return rollout
        return rollout._replace(relabels=blank_relabels(self._spec, *rollout.rewards.shape))

    def _add_relabels(self, fragment: Fragment) -> None:
        waiting = self._unlabelled[fragment.actor]
        waiting[fragment.number, fragment.version] = self._newest[fragment.actor][1]
        for name in fragment.relabels.keys() & waiting.keys():
            numbers = waiting.pop(name)
            if numbers[0] >= self._written - self._capacity:
                stores, arrays = map(tree.flatten, (self._slots.relabels, fragment.relabels[name]))
                for store, array in zip(stores, arrays, strict=True):
                    store[numbers % self._capacity] = array.swapaxes(0, 1)
        if len(waiting) > MOST_STEPS_TO_A_GOAL // self._steps + 2:  # Its relabels were lost with a fragment.
            del waiting[next(iter(waiting))]

    def _next_numbers(self, rollout: Rollout) -> np.ndarray:
        return self._written + np.arange(rollout.weights.shape[1])

    def _write(self, rollout: Rollout, previous: np.ndarray) -> np.ndarray:
        numbers = self._next_numbers(rollout)
        slots = numbers % self._capacity
        for store, array in zip(
            tree.flatten(self._slots), tree.flatten(self._own_frames(rollout)), strict=True
        ):
            store[slots] = array.swapaxes(0, 1)
        self._written += len(numbers)
        is_drawable = rollout.weights.any(axis=0)
        if self._depth or self._burns_in:
            is_drawable &= self._link(slots, previous)
        self._priorities[slots] = self._highest_priority * is_drawable
        return numbers

    def _link(self, slots: np.ndarray, previous: np.ndarray) -> np.ndarray:
        """Retires the unrolls that needed what the slots held. Returns which new ones have all they need."""
        if self._written > self._capacity:
            self._retire_followers(slots)
        self._previous[slots], self._following[slots] = previous, slots
        oldest = max(self._written - self._capacity, self._unbroken_since)
        is_whole = previous >= oldest
        self._following[previous[is_whole] % self._capacity] = slots[is_whole]
        return is_whole & (self._previous[previous % self._capacity] >= oldest if self._is_two_back else True)

    def _retire_followers(self, slots: np.ndarray) -> None:
        followers = self._following[slots]
        self._priorities[
            np.append(followers, self._following[followers] if self._is_two_back else followers[:0])
        ] = 0

    def _read(self, slots: np.ndarray) -> Rollout:
        return tree.map_structure(lambda store: store.take(slots, axis=0).swapaxes(0, 1), self._slots)

    def _own_frames(self, rollout: Rollout) -> Rollout:
        return rollout._replace(frames=tuple(frames[-self._steps :] for frames in rollout.frames))

    def _lead_in(self, before: Rollout, after: Rollout) -> Rollout:
        if self._depth:  # Index 0 is the frame of zeros wherever the unroll starts.
            after = after._replace(
                states=(after.states[0] + self._steps * (after.states[0] > 0).astype(np.int32),)
            )
        joined = tree.map_structure(lambda a, b: np.concatenate([a[: self._steps], b]), before, after)
        return joined._replace(memory=before.memory)
