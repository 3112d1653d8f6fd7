"""Records agents that do not step together. Each has a column, and moves down it only on its own turns."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from greenroom.actors.rollouts.unrolls import Step, voided_steps
from greenroom.core.config import Config
from greenroom.core.heads import Heads
from greenroom.core.messages import ActingOutputs
from greenroom.core.rollout import Rollout, blank
from greenroom.core.spec import Spec

Move = tuple[int, int, Any]  # A game, an agent and its action.


class Turns(NamedTuple):
    """N agents, of any games, that must move now or have just left. Where none must move, a game is over."""

    games: np.ndarray
    agents: np.ndarray
    observations: Sequence[Any]  # None for one that leaves before its first move.
    rewards: np.ndarray  # [N, components]: all since its last move
    terminated: np.ndarray
    ended: np.ndarray
    infos: Sequence[Any]
    # For a central critic: by game its state, or else the observations of the agents that wait.
    states: Mapping[int, Any] = {}
    views: Sequence[tuple[int, int, Any]] = ()

    def take(self, flags: np.ndarray) -> Turns:
        if flags.all():
            return self
        rows = np.flatnonzero(flags)
        listed = rows.tolist()
        return Turns._make(
            [
                part[rows] if isinstance(part, np.ndarray) else [part[row] for row in listed]
                for part in self[:-2]
            ]
            + [{}, ()]
        )


class TurnUnroller:
    """A move whose outcome is still open when the rollout ends becomes the first step of the next."""

    def __init__(self, spec: Spec, config: Config, memory_size: int, width: int) -> None:
        self._spec, self._config, self._heads = spec, config, Heads(config, spec)
        self._memory = np.zeros((width, memory_size), np.float32)  # As it was before each one's last move.
        self._is_open = np.zeros(width, bool)  # Whether it is in a game, so that its last state gets a step.
        self._begin()

    @property
    def is_full(self) -> bool:
        return bool(self._times.max() == self._config.unroll_length)

    def observe(
        self, columns: np.ndarray, step: Step, unreadable: np.ndarray, memory: np.ndarray
    ) -> np.ndarray:
        """Takes the memory that each has now, and returns that with which it goes on."""
        was_open, before = self._is_open[columns], self._times[columns]
        # After a game's last state comes a step of padding, as after a single agent's.
        times = np.where(was_open | ~step.ended, before + 1, before)
        closed, at = columns[was_open], before[was_open]
        self._played[at, closed], self._rewards[at, closed] = True, step.rewards[was_open]
        self._rollout.discounts[at, closed] = ~step.terminated[was_open]

        is_new = times > before
        place = times[is_new], columns[is_new]
        for store, state in zip(self._rollout.states, step.states, strict=True):
            store[place] = state[is_new]
        if step.masks is not None:
            self._rollout.masks[place] = step.masks[is_new]
        self._unreadable[place] = unreadable[is_new]
        self._times[columns], self._is_open[columns] = times, ~step.ended
        if memory.size:
            around = np.stack([self._unreadable[before, columns], unreadable])
            memory = np.where((was_open & ~voided_steps(around, step.rewards[None])[0])[:, None], memory, 0)
            self._memory[columns] = memory
        return memory

    def acted(self, columns: np.ndarray, decided: ActingOutputs[np.ndarray]) -> None:
        place = self._times[columns], columns
        for store, sample in zip(self._rollout.actions, decided.samples, strict=True):
            store[place] = sample
        self._rollout.log_probs[place] = decided.log_probs

    def finish(self) -> tuple[Rollout, np.ndarray]:
        """The rollout, and how many steps [B] were voided. The next begins."""
        rollout, unreadable, times = self._rollout, self._unreadable, self._times
        voided = self._played & voided_steps(unreadable, self._rewards)
        rollout.weights[:] = self._played & ~voided
        self._heads.store(rollout.rewards, np.where(np.isfinite(self._rewards), self._rewards, 0))

        self._begin()
        columns = np.flatnonzero(self._is_open)
        olds, news = (
            (*one.states, one.masks, *one.actions, one.log_probs, flags)
            for one, flags in ((rollout, unreadable), (self._rollout, self._unreadable))
        )
        for old, new in zip(olds, news, strict=True):  # A full column has yet to make its move.
            new[0, columns] = old[np.minimum(times[columns], len(old) - 1), columns]
        return rollout, voided.sum(axis=0)

    def _begin(self) -> None:
        steps, (width, memory_size) = self._config.unroll_length, self._memory.shape
        self._rollout = blank(self._spec, steps, width, self._heads.count, memory_size)
        self._rollout.memory[0, self._is_open] = self._memory[self._is_open]
        self._times = self._is_open - np.ones(width, int)  # Of each one's last state, or -1 before its first.
        self._rewards = np.zeros((steps, width, len(self._spec.components)))
        self._played, self._unreadable = np.zeros((steps, width), bool), np.zeros((steps + 1, width), bool)
