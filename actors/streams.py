"""Builds rollouts from the steps of environments that run elsewhere."""

from typing import NamedTuple

import numpy as np

from greenroom.actors.batched import Decision
from greenroom.actors.episodes import EpisodeCounter
from greenroom.actors.frames import FrameHistory
from greenroom.core.config import Config
from greenroom.core.heads import Heads
from greenroom.core.rollout import Episodes, Rollout, blank, store_rewards, store_states
from greenroom.core.spec import Arrays, Spec


class Observed(NamedTuple):
    """What N environments show after a step."""

    states: Arrays
    masks: np.ndarray
    rewards: np.ndarray  # [N, components]
    terminated: np.ndarray
    ended: np.ndarray  # terminated or truncated


class Unroll(NamedTuple):
    """A rollout of any width from one client."""

    rollout: Rollout
    version: int  # of the oldest weights that acted
    episodes: Episodes
    # Which stream made it, and how many before it. Without this it continues no other.
    place: tuple[int, int] | None = None


class Stream:
    """One client's environments, which step together. `acted` and `observe` take turns."""

    def __init__(self, spec: Spec, config: Config, memory_size: int, identity: int, first: Observed) -> None:
        self._spec, self._config, self._identity = spec, config, identity
        self._heads = Heads(config, spec).count
        self.width = len(first.ended)
        self.latest = first
        self.memory = np.zeros((self.width, memory_size), np.float32)
        self._episodes = EpisodeCounter(self.width, len(spec.components))
        self._frames = FrameHistory(first.states[0], spec.stack_padding) if spec.stack_padding else None
        self._finished = self._version = 0
        self._begin()

    @property
    def is_between_unrolls(self) -> bool:
        return self._time == 0

    def acted(self, decision: Decision) -> None:
        if self._time == 0:
            self._version = decision.version
        for store, sample in zip(self._rollout.actions, decision.samples, strict=True):
            store[self._time] = sample
        self._rollout.log_probs[self._time] = decision.log_probs
        if self.memory.size:
            self.memory = np.where(self.latest.ended[:, None], 0, decision.memory)

    def observe(self, observed: Observed) -> Unroll | None:
        """Returns the unroll that this step completes, if it does."""
        self._rewards[self._time], self._terminated[self._time] = observed.rewards, observed.terminated
        self._time += 1
        self.latest = observed
        self._record_state()
        return self._finish() if self._time == self._config.unroll_length else None

    def abandon(self) -> Unroll:
        """Truncates every episode at its latest observation, and pads the rest."""
        self._ended[self._time :] = True
        return self._finish(is_last=True)

    def _begin(self) -> None:
        steps = self._config.unroll_length
        self._time = 0
        self._rollout = blank(self._spec, steps, self.width, self._heads, self.memory.shape[1])
        self._rollout.memory[0] = self.memory
        self._rewards = np.zeros((steps, self.width, len(self._spec.components)), np.float32)
        self._terminated = np.zeros((steps, self.width), bool)
        self._ended = np.zeros((steps + 1, self.width), bool)  # By state: whether it is an episode's last.
        self._record_state()

    def _record_state(self) -> None:
        store_states(self._rollout, self._time, self.latest.states)
        self._rollout.masks[self._time], self._ended[self._time] = self.latest.masks, self.latest.ended

    def _finish(self, is_last: bool = False) -> Unroll:
        rollout, resets = self._rollout, self._ended[:-1]
        rewards = self._rewards * ~resets[..., None]
        episodes = self._episodes.add(rewards, ~resets, self._ended[1:])
        # Padding, and a stream that ends just after a reset, end episodes that never took a step.
        episodes = Episodes(*(array[episodes.lengths > 0] for array in episodes))
        store_rewards(rollout, rewards, self._config)
        rollout.discounts[:], rollout.weights[:] = ~self._terminated, ~resets
        if self._frames:
            self._frames.complete(rollout, resets)
        unroll = Unroll(rollout, self._version, episodes, (self._identity, self._finished))
        self._finished += 1
        if not is_last:
            self._begin()
        return unroll
