"""Hindsight relabelling (Andrychowicz et al., 2017), with goals from later in the same episode.

It is done where the environments are, so their own functions get each step's real info, one step at a time.
"""

import collections
from typing import NamedTuple

import numpy as np

from greenroom.actors.envs.goals import Goals, Outcome
from greenroom.actors.rollouts.unrolls import Step
from greenroom.core.config import Config
from greenroom.core.heads import Heads
from greenroom.core.rollout import MOST_STEPS_TO_A_GOAL, Relabels, Rollout, blank_relabels
from greenroom.core.spec import Spec


class Waiting(NamedTuple):
    name: tuple[int, int]  # The fragment's number and version.
    rollout: Rollout
    outcomes: list[list[Outcome]]  # by time and column


class Hindsight:
    """Keeps each fragment until all its episodes have ended, or have gone on for long enough."""

    def __init__(self, goals: Goals, spec: Spec, config: Config, random: np.random.Generator) -> None:
        self._goals, self._spec, self._heads, self._random = goals, spec, Heads(config, spec), random
        self._waiting: collections.deque[Waiting] = collections.deque()
        self._outcomes: list[list[Outcome]] = []

    def observe(self, step: Step) -> None:
        self._outcomes.append(self._goals.outcomes(step))

    def finish(self, name: tuple[int, int], rollout: Rollout) -> dict[tuple[int, int], Relabels]:
        self._waiting.append(Waiting(name, rollout, self._outcomes))
        self._outcomes, steps, ready = [], len(rollout.weights), {}
        is_real = np.concatenate([one.rollout.weights for one in self._waiting]) > 0
        while self._waiting and not (
            is_real[steps - 1 :].all(axis=0).any() and len(is_real) < steps + MOST_STEPS_TO_A_GOAL
        ):
            name = self._waiting[0].name
            ready[name], is_real = self._relabelled(is_real), is_real[steps:]
            self._waiting.popleft()
        return ready

    def _relabelled(self, is_real: np.ndarray) -> Relabels:
        """Of the oldest. `is_real` flags its steps and all that have come since."""
        waiting, (steps, width) = list(self._waiting), self._waiting[0].rollout.weights.shape
        relabels = blank_relabels(self._spec, steps, width, self._heads.count)
        components = np.zeros((*relabels.weights.shape, len(self._spec.components)))
        for column in np.flatnonzero(is_real[:steps].any(axis=0)).tolist():
            times, gaps = np.flatnonzero(is_real[:steps, column]), np.flatnonzero(~is_real[:, column])
            bounds = np.concatenate([[-1], gaps, [len(is_real)]])
            outcomes = {time: waiting[0].outcomes[time][column] for time in times.tolist()}
            remainders = {time: self._goals.remainder(column, outcomes[time]) for time in outcomes}
            # Each relabel is for the episode of a random step, with a goal reached at that step or later.
            anchors = self._random.choice(times, len(components))
            after = bounds.searchsorted(anchors)
            futures = self._random.integers(anchors, bounds[after])
            spans = zip(bounds[after - 1] + 1, bounds[after], futures, strict=True)
            for row, (first, end, future) in enumerate(spans):
                later, offset = waiting[future // steps], future % steps
                for store, (achieved, _) in zip(relabels.goals, self._spec.goal_leaves, strict=True):
                    store[row, column] = later.rollout.states[achieved][offset + 1, column]
                goal = later.outcomes[offset][column].achieved
                for time in range(first, min(end, steps)):
                    rewards, ends = self._goals.relabelled(column, outcomes[time], remainders[time], goal)
                    if ends is None or not np.isfinite(rewards).all():
                        break
                    place = row, column, time
                    components[place], relabels.discounts[place], relabels.weights[place] = (
                        rewards,
                        not ends,
                        1,
                    )
                    if ends:
                        break
        self._heads.store(relabels.rewards, components)
        return relabels
