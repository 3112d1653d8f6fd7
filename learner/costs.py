"""Moves each cost's Lagrange multiplier with a PID controller (Stooke et al., 2020).

Its error and its output are both ratios, so the units of reward and cost do not matter. The multiplier is
exponential in the output, so a wrong guess at its size costs only the logarithm of that in time.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from greenroom.core.config import Config
from greenroom.core.rollout import Episodes

PROPORTIONAL, INTEGRAL, DERIVATIVE = 1.0, 1.25, 0.5  # Time is in periods.
SMOOTHING, SCALE_MEMORY = 0.05, 2.0
EVENTS_TO_SMOOTH, EVENTS_IN_A_PERIOD = 5, 15
MARGIN = 0.01  # It aims this far inside, since a cost that settles on its limit is over it half of the time.
SMALLEST_SCALE = 0.5  # of the limit. Errors below this get a weaker answer.
LINEAR_RANGE, LARGEST_JUMP, LARGEST_OUTPUT = 0.1, 2.0, 12.0


class CostController:
    def __init__(self, saved: Mapping[str, Any], count: int) -> None:
        def restored(name: str, *shape: int) -> np.ndarray:
            return np.array(saved.get(name, np.zeros(shape)), float)

        # Sums that fade: of steps and of each cost; of ended episodes and of their steps.
        self._recent, self._episodes = restored("recent", 2, count), restored("episodes", 2)
        # Sums over the run: of agents' steps and of the squared reward; of each cost's size and square.
        self._rewards, self._costs = restored("rewards", 2), restored("costs", 2, count)
        self._integral, self._scale, self._trend, self._guess, self.multipliers = (
            restored(name, count) for name in ("integral", "scale", "trend", "guess", "multipliers")
        )

    def observe(self, rewards: np.ndarray, steps: int, episodes: Sequence[Episodes], config: Config) -> None:
        """Takes the weighted reward and each cost [N, 1 + costs] of all agents' steps in a batch."""
        costs, limits = rewards[:, 1:].astype(float), np.array(list(config.cost_limits.values()))
        self._rewards += len(rewards), np.square(rewards[:, 0], dtype=float).sum()
        self._costs += np.abs(costs).sum(axis=0), np.square(costs).sum(axis=0)
        period = config.cost_period * config.envs_in_a_batch * config.unroll_length
        if ended := sum(map(_agents_in, episodes)):
            lengths = sum(some.lengths.sum() for some in episodes)
            self._episodes *= math.exp(-min(lengths / period / (4 * SMOOTHING), ended / config.num_envs))
            self._episodes += ended, lengths
        if not (self._episodes[0] and steps):
            self._recent += np.broadcast_arrays(steps, costs.sum(axis=0))
            return
        # A period is long enough to show a cost that comes only at the end of an episode, or rarely.
        length, size = self._episodes[1] / self._episodes[0], _ratio(self._costs[1], self._costs[0])
        between_events = length * _ratio(size, np.maximum(np.abs(limits), self._scale))
        periods = np.maximum(max(period, length * config.num_envs), EVENTS_IN_A_PERIOD * between_events)
        self._recent *= np.exp(-steps / np.maximum(SMOOTHING * periods, EVENTS_TO_SMOOTH * between_events))
        self._recent += np.broadcast_arrays(steps, costs.sum(axis=0))
        # The cost of a step times the length of an episode is known long before the episodes end.
        excess = self._recent[1] / self._recent[0] * length - (limits - MARGIN * np.abs(limits))
        # A guess: the root mean square of the reward over that of the cost, or of what its limit allows.
        # It stays put while the controller works, which would otherwise have to chase it.
        mean_squares = np.maximum(self._costs[1] / self._rewards[0], size * np.abs(limits) / length)
        guess = np.sqrt(_ratio(self._rewards[1] / self._rewards[0], mean_squares))
        self._guess = np.where((self._integral > 0) & (self._guess > 0), self._guess, guess)
        output = self._control(excess, np.abs(limits), (steps / periods).clip(max=1))
        self.multipliers = np.where(self._guess > 0, self._guess, 1) * LINEAR_RANGE * np.expm1(output)

    def to_json(self) -> dict[str, Any]:
        return {name.lstrip("_"): array.tolist() for name, array in vars(self).items()}

    def _control(self, excess: np.ndarray, limit_sizes: np.ndarray, elapsed: np.ndarray) -> np.ndarray:
        self._scale += (np.abs(excess) - self._scale) * np.where(self._scale > 0, elapsed / SCALE_MEMORY, 1)
        error = _ratio(excess, np.maximum(self._scale, SMALLEST_SCALE * limit_sizes))
        self._integral = (self._integral + INTEGRAL * error * elapsed).clip(0, LARGEST_OUTPUT)
        self._trend += (error - self._trend) * elapsed
        quick = PROPORTIONAL * error + DERIVATIVE * np.maximum(error - self._trend, 0)
        quick *= np.abs(quick) / (np.abs(quick) + 1)  # A full answer to small errors keeps a policy swinging.
        return (self._integral + quick.clip(max=LARGEST_JUMP)).clip(0, LARGEST_OUTPUT)


def _agents_in(episodes: Episodes) -> int:
    if not episodes.results:
        return len(episodes.lengths)
    return int((episodes.results.is_own & ~np.isnan(episodes.results.returns[..., 0])).sum())


def _ratio(above: np.ndarray | float, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.zeros(below.shape), where=below > 0)
