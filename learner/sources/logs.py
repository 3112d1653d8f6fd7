"""Batches of logged experience. What does not fit in memory passes through it, in shuffled episodes."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tree

from greenroom.core.heads import Heads
from greenroom.core.rollout import Fragment, Rollout, blank
from greenroom.learner.learner import Learner
from greenroom.learner.sources.base import Batch, Source
from greenroom.learner.sources.replay_buffer import ReplayBuffer

USES_OF_A_STREAMED_STEP = 8
PARTS_IN_MEMORY, LARGEST_PART = 16, 2**15  # in steps
HELD_OUT_SHARE, MOST_HELD_OUT_STEPS = 0.1, 50_000
EPISODES_FOR_THE_SCALE = 64  # of each part
BOOKKEEPING_BYTES = 48  # of an unroll in replay


class Logs(NamedTuple):
    episodes: int
    steps: int
    # Takes the numbers of episodes, and the most unrolls in a rollout.
    read: Callable[[Sequence[int], int], Iterator[Rollout]]


class Window:
    """Those of some episodes that are in memory."""

    def __init__(
        self, learner: Learner, logs: Logs, numbers: np.ndarray, seed: Sequence[int], share: float = 1
    ) -> None:
        """`share` is that of the memory."""
        self._learner, spec, config = learner, learner.spec, learner.config
        steps = config.unroll_length
        unroll = blank(spec, steps, 1, Heads(config, spec).count, config.memory_width)
        size = sum(array.nbytes for array in tree.flatten(unroll)) + BOOKKEEPING_BYTES
        # Padding and the slots that lead up to unrolls can take four times the room of the steps.
        needed = 4 * (logs.steps + logs.episodes) // steps + 4 * logs.episodes
        unrolls = max(min(int(share * config.dataset_megabytes * 1e6 / size), needed), 4 * PARTS_IN_MEMORY)
        changes = {
            "replay_size": unrolls * steps,
            "hindsight": False,
            "burn_in": bool(config.burn_in and config.replay_size),
        }
        self.buffer = ReplayBuffer(spec, config.model_copy(update=changes))
        self._part = max(min(unrolls // PARTS_IN_MEMORY, LARGEST_PART // steps), 1)
        random = np.random.default_rng(seed)
        passes = (logs.read(random.permutation(numbers).tolist(), self._part) for _ in itertools.count())
        self._owed, first = 0.0, next(passes)
        self._stream: Iterator[Rollout] | None = None
        for rollout in first:
            self._insert(rollout)
            if self.buffer.room < 2 * self._part:
                self._stream = itertools.chain(first, itertools.chain.from_iterable(passes))
                break

    def sample(self, count: int, random: np.random.Generator) -> Rollout:
        self._owed += count / USES_OF_A_STREAMED_STEP
        while self._stream and self._owed >= self._part:
            self._owed -= self._insert(next(self._stream))
        return self.buffer.sample_by_age(count, random, 0).rollout

    def _insert(self, rollout: Rollout) -> int:
        self.buffer.insert(rollout)
        # Episode by episode, for the size of their discounted sums.
        rewards, weights = (
            np.concatenate(part.swapaxes(0, 1))[:, None] for part in (rollout.rewards, rollout.weights)
        )
        bounds = [0, *np.flatnonzero(weights[:, 0] < np.roll(weights[:, 0], 1)) + 1, len(weights)]
        for episode in itertools.islice(
            itertools.starmap(slice, itertools.pairwise(bounds)), EPISODES_FOR_THE_SCALE
        ):
            if weights[episode].any():
                self._learner.observe_rewards(
                    [rollout._replace(rewards=rewards[episode], weights=weights[episode])]
                )
        return rollout.weights.shape[1]


class LoggedRollouts(Source):
    """Without an environment to evaluate in, some episodes are held out. Every seed holds out the same."""

    def __init__(self, learner: Learner, logs: Logs, starts: int) -> None:
        self._learner, config = learner, learner.config
        count = 0 if config.env else min(HELD_OUT_SHARE, MOST_HELD_OUT_STEPS / logs.steps) * logs.episodes
        numbers = np.random.default_rng(0).permutation(logs.episodes)
        held_out, used = np.split(numbers, [min(int(np.ceil(count)), logs.episodes - 1)])
        if len(held_out):
            window = Window(learner, logs, held_out, [0], HELD_OUT_SHARE)
            self.held_out = window.buffer.sample_by_age(
                learner.batching.items, np.random.default_rng(0), 0
            ).rollout
        self._window = Window(learner, logs, used, [config.seed, starts])

    def next_batch(self, fragments: Sequence[Fragment], version: int) -> Batch:
        random = np.random.default_rng([self._learner.config.seed, version, 1])
        return Batch(self._window.sample(self._learner.batching.items, random))
