"""One batch from replay for each batch of fresh rollouts, so the ratio of the two holds."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import tree

from greenroom.core.rollout import Fragment, Rollout, join
from greenroom.learner.learner import Learner
from greenroom.learner.sources.base import Batch, Source
from greenroom.learner.sources.logs import Window
from greenroom.learner.sources.replay_buffer import ReplayBuffer, Sample
from greenroom.learner.sources.replay_segments import Increment, Segment

LOGGED = -1  # in place of a slot


class ReplayedRollouts(Source):
    def __init__(self, learner: Learner, policy: int, logs: Window | None = None) -> None:
        self._learner, self._policy, self._logs = learner, policy, logs
        self._buffer = ReplayBuffer(learner.spec, learner.config)
        self.stored_bytes = self._buffer.bytes
        # Replay lives on the host, so the next sample is copied to a GPU during the update.
        self._stager = None if learner.device == "CPU" else ThreadPoolExecutor(1)
        self._upcoming: Future[Sample] | None = None

    def next_batch(self, fragments: Sequence[Fragment], version: int) -> Batch | None:
        config = self._learner.config
        for fragment in fragments:
            self._buffer.add(fragment, self._policy)
        self.stored_steps = self._buffer.size
        if self.stored_steps < config.replay_start:
            return None
        random = np.random.default_rng([config.seed, version, 1])
        self._sample = self._upcoming.result() if self._upcoming else self._draw(random)
        if self._stager:
            self._upcoming = self._stager.submit(self._draw, random)
        return Batch(self._sample.rollout, self._sample.importance)

    def finish_batch(self, errors: np.ndarray | None) -> None:
        if self._upcoming:
            self._upcoming.result()  # It reads the buffer.
        if errors is not None and self._learner.config.priority_exponent:
            slots = self._sample.slots
            self._buffer.reprioritise(
                slots[slots != LOGGED], errors[slots != LOGGED], self._learner.config.priority_exponent
            )

    def increment(self) -> Increment | None:
        return self._buffer.increment()

    def restore(self, segment: Segment) -> bool:
        fits, self.stored_steps = self._buffer.restore(segment), self._buffer.size
        return fits

    def _draw(self, random: np.random.Generator) -> Sample:
        learner, config = self._learner, self._learner.config
        items = learner.batching.items
        own = max(round(items * (1 - config.dataset_share)), 1) if self._logs else items
        if config.priority_exponent:
            sample = self._buffer.sample_by_priority(own, random, config.importance_exponent)
        else:
            sample = self._buffer.sample_by_age(own, random, config.recency)
        if self._logs and own < items:
            sample = _mixed(sample, self._logs.sample(items - own, random))
        return sample._replace(rollout=learner.stage(sample.rollout)) if self._stager else sample


def _mixed(own: Sample, logged: Rollout) -> Sample:
    """The two are spread evenly, since minibatches are cut from the batch in its order."""
    counts = len(own.slots), logged.weights.shape[1]
    order = np.concatenate([(np.arange(count) + 0.5) / count for count in counts]).argsort(kind="stable")
    return Sample(
        tree.map_structure(lambda array: array.take(order, axis=1), join([own.rollout, logged])),
        np.pad(own.importance, (0, counts[1]), constant_values=own.importance.mean())[order],
        np.pad(own.slots, (0, counts[1]), constant_values=LOGGED)[order],
    )
