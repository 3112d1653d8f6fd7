"""Records the steps of environments that step together, here or elsewhere, and packs them into rollouts."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from greenroom.actors.rollouts.episodes import EpisodeCounter
from greenroom.actors.rollouts.frames import FrameHistory
from greenroom.core.config import Config
from greenroom.core.heads import Heads
from greenroom.core.messages import ActingOutputs
from greenroom.core.rollout import Recorded, blank, store_states
from greenroom.core.spec import Arrays, Spec


class Step(NamedTuple):
    """What B environments show after a step, or after their first reset."""

    states: Arrays
    masks: np.ndarray | None  # [B, options], or None where all are legal
    rewards: np.ndarray  # [B, components]
    terminated: np.ndarray
    ended: np.ndarray  # terminated or truncated
    infos: Sequence[dict[str, float]] = ()  # For each that ended, or for none.


class Unroller:
    """`acted` and `observe` take turns. The policy's next inputs are `states`, `memory` and `masks`."""

    def __init__(self, spec: Spec, config: Config, memory_size: int, first: Step) -> None:
        self._spec, self._config, self._heads = spec, config, Heads(config, spec)
        self.width = len(first.ended)
        self.memory = np.zeros((self.width, memory_size), np.float32)
        self._all_legal = np.ones((self.width, spec.mask_size), bool)
        self._episodes = EpisodeCounter(self.width, len(spec.components))
        self._frames = FrameHistory(first.states[0], spec.stack_padding) if spec.stack_padding else None
        self._begin(first)

    @property
    def is_full(self) -> bool:
        return self.time == len(self._rewards)

    def acted(self, decided: ActingOutputs[np.ndarray]) -> None:
        for store, sample in zip(self._rollout.actions, decided.samples, strict=True):
            store[self.time] = sample
        self._rollout.log_probs[self.time], self.memory = decided.log_probs, decided.memory

    def observe(self, step: Step) -> None:
        t = self.time
        self._rewards[t], self._terminated[t] = step.rewards, step.terminated
        if self._frames and self._ended[t].any():
            self._restacked[t] = self._frames.are_new(self.states[0], step.states[0], self._ended[t])
        if step.infos:
            self._infos[t] = step.infos
        self.time += 1
        self._record_state(step)
        if self.memory.size:
            is_padding = (
                self._ended[t] | voided_steps(self._unreadable[t : t + 2], self._rewards[t : t + 1])[0]
            )
            self.memory = np.where(is_padding[:, None], 0, self.memory)

    def finish(self) -> Recorded:
        """Any steps that were not taken are padding, and end no episode. The next rollout begins."""
        rollout, played = self._rollout, ~self._ended[:-1]
        played[self.time :] = False
        voided = played & voided_steps(self._unreadable, self._rewards)
        rewards = np.where(np.isfinite(self._rewards) & played[..., None], self._rewards, 0)
        episodes = self._episodes.add(rewards, played, self._ended[1:])
        if self._infos:
            by_time = [
                self._infos.get(t) or [{}] * count for t, count in enumerate(self._ended[1:].sum(axis=1))
            ]
            episodes = episodes._replace(infos=[info for infos in by_time for info in infos])
        self._heads.store(rollout.rewards, rewards)
        rollout.discounts[:], rollout.weights[:] = ~self._terminated, played & ~voided
        if self._frames:
            self._frames.complete(rollout, self._restacked)
            if self.time < len(played):
                self._frames = FrameHistory(self.states[0], self._spec.stack_padding)
        self._begin(self.latest)
        return Recorded([rollout], rollout.weights.sum(axis=0).astype(int), episodes, voided.sum(axis=0))

    def _begin(self, latest: Step) -> None:
        steps = self._config.unroll_length
        self.time = 0
        self._infos: dict[int, Sequence[dict[str, float]]] = {}
        self._rollout = blank(self._spec, steps, self.width, self._heads.count, self.memory.shape[1])
        self._rollout.memory[0] = self.memory
        self._rewards = np.zeros((steps, self.width, len(self._spec.components)))
        self._terminated, self._restacked = np.zeros((2, steps, self.width), bool)
        # By state: whether it is an episode's last, so that its step only resets, and whether it holds NaN.
        self._ended, self._unreadable = np.zeros((2, steps + 1, self.width), bool)
        self._record_state(latest)

    def _record_state(self, step: Step) -> None:
        self.latest, self.masks = step, self._all_legal
        self.states, unreadable = readable(step.states)
        if unreadable is not None:
            self._unreadable[self.time] = unreadable
        store_states(self._rollout, self.time, self.states)
        self._ended[self.time] = step.ended
        if step.masks is not None:
            self._rollout.masks[self.time] = self.masks = step.masks


def readable(states: Arrays) -> tuple[Arrays, np.ndarray | None]:
    """The policy sees zeros for NaN, so that its action stays in the space. Also flags the rows with any."""
    for state in states:
        if state.dtype.kind == "f" and not math.isfinite(np.vdot(state, state)):
            finite = [np.isfinite(one).reshape(len(one), -1).all(axis=1) for one in states]
            return tuple(np.nan_to_num(one, posinf=0, neginf=0) for one in states), ~np.all(finite, axis=0)
    return states, None


def voided_steps(unreadable_states: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """A bad observation voids the steps on both sides of it, and a bad reward its own."""
    return unreadable_states[:-1] | unreadable_states[1:] | ~np.isfinite(rewards).all(axis=-1)
