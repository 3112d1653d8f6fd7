"""One batch from replay for each batch of fresh rollouts, so the ratio of the two holds."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from greenroom.core.rollout import Fragment
from greenroom.learner.learner import Learner
from greenroom.learner.sources.base import Batch, Source
from greenroom.learner.sources.replay_buffer import ReplayBuffer, Sample
from greenroom.learner.sources.replay_segments import Increment, Segment


class ReplayedRollouts(Source):
    def __init__(self, learner: Learner, policy: int) -> None:
        self._learner, self._policy = learner, policy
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
            self._buffer.reprioritise(self._sample.slots, errors, self._learner.config.priority_exponent)

    def increment(self) -> Increment | None:
        return self._buffer.increment()

    def restore(self, segment: Segment) -> bool:
        fits, self.stored_steps = self._buffer.restore(segment), self._buffer.size
        return fits

    def _draw(self, random: np.random.Generator) -> Sample:
        learner, config = self._learner, self._learner.config
        if config.priority_exponent:
            sample = self._buffer.sample_by_priority(
                learner.batching.items, random, config.importance_exponent
            )
        else:
            sample = self._buffer.sample_by_age(learner.batching.items, random, config.recency)
        return sample._replace(rollout=learner.stage(sample.rollout)) if self._stager else sample
