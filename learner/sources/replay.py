"""One batch from replay for each batch of fresh rollouts, so the ratio of the two holds."""

from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from greenroom.learner.learner import Learner
from greenroom.learner.sources.base import Batch, Source
from greenroom.learner.sources.intake import Intake
from greenroom.learner.sources.replay_buffer import ReplayBuffer, Sample
from greenroom.learner.sources.replay_segments import Increment, Segment


class ReplayedRollouts(Source):
    def __init__(self, intake: Intake, learner: Learner) -> None:
        self._intake, self._learner = intake, learner
        self._buffer = ReplayBuffer(learner.spec, learner.config)
        config, megabytes = learner.config, self._buffer.bytes / 1e6
        self.description = f" with {megabytes:,.0f} MB of replay"
        if config.save_replay:
            on_disk = megabytes * min(config.steps / config.replay_size, 1)
            self.description += f", which will take about {on_disk:,.{int(on_disk < 10)}f} MB of disk"
        # Replay lives on the host, so the next sample is copied to a GPU during the update.
        self._stager = None if learner.device == "CPU" else ThreadPoolExecutor(1)
        self._upcoming: Future[Sample] | None = None

    def next_batch(self, version: int) -> Batch | None:
        fragments, config = self._intake.take_batch(), self._learner.config
        for fragment in fragments:
            self._buffer.add(fragment)
        if not fragments or self._buffer.size < config.replay_start:
            return Batch(fragments, None) if fragments else None
        random = np.random.default_rng([config.seed, version, 1])
        self._sample = self._upcoming.result() if self._upcoming else self._draw(random)
        if self._stager:
            self._upcoming = self._stager.submit(self._draw, random)
        return Batch(fragments, self._sample.rollout, self._sample.importance)

    def finish_batch(self, errors: np.ndarray | None) -> None:
        if self._upcoming:
            self._upcoming.result()  # It reads the buffer.
        if errors is not None and self._learner.config.priority_exponent:
            self._buffer.reprioritise(self._sample.slots, errors, self._learner.config.priority_exponent)

    def increment(self) -> Increment | None:
        return self._buffer.increment()

    def restore(self, segment: Segment) -> bool:
        return self._buffer.restore(segment)

    def metrics(self) -> dict[str, float]:
        return {"replay_steps": self._buffer.size}

    def _draw(self, random: np.random.Generator) -> Sample:
        learner, config = self._learner, self._learner.config
        if config.priority_exponent:
            sample = self._buffer.sample_by_priority(
                learner.batching.items, random, config.importance_exponent
            )
        else:
            sample = self._buffer.sample_by_age(learner.batching.items, random, config.recency)
        return sample._replace(rollout=learner.stage(sample.rollout)) if self._stager else sample
