"""How large a task's rewards are, so that neither their unit nor a freak among them upsets the learning."""

import functools
from collections.abc import Sequence

import numpy as np

# A reward counts in full once this many batches have had one within a factor of LARGEST_JUMP of it.
CONFIRMATIONS = 5
LARGEST_JUMP = 100.0
LARGEST_VALUE = 4.0  # in the unit of value
FIXED = 1e30  # A count of rewards that no run can add to.
LARGEST_FLOAT = float(np.finfo(np.float32).max)


class RewardScale:
    """Rollouts and replay keep the true rewards. The update applies the limit of the moment."""

    def __init__(self, heads: int, state: np.ndarray | None = None) -> None:
        self.state = np.zeros(3 + heads * CONFIRMATIONS)
        if state is not None:
            self.state[: len(state)] = state
        # Views: how many rewards were not zero and the sum of their squares; each head's largest, rising.
        self._sums, self._largest = self.state[:2], self.state[2:-1].reshape(heads, CONFIRMATIONS)
        self._discounted_sums = np.zeros(0)  # Of each column. The largest so far ends the state.
        self._set_limit()

    @classmethod
    def of_unit_one(cls, heads: int) -> RewardScale:
        """For networks that learned in plain reward units, which must then stay their unit."""
        scale = cls(heads)
        scale._sums[:] = FIXED
        return scale

    @property
    def has_seen_reward(self) -> bool:
        return bool(self._sums[0])

    @property
    def unit(self) -> float:
        """The root mean square of the weighted rewards that were not zero."""
        count, squares = self._sums
        return float(np.sqrt(squares / count)) if squares else 1.0

    @property
    def value_unit(self) -> float:
        """Unlike `unit`, it keeps values near 1 whether rewards are rare or come at every step."""
        return self.state[-1] / LARGEST_VALUE if self.state[-1] and self._sums[0] < FIXED else 1.0

    def observe(
        self, rewards: np.ndarray, weights: np.ndarray, reward_weights: np.ndarray, discount: float
    ) -> np.ndarray:
        """Takes rewards [T, B, K]. Returns how many of each column [B] are over the limit."""
        rewards = rewards * weights[..., None]
        sizes, outliers = np.abs(rewards), np.zeros(rewards.shape[1], int)
        for head, largest in enumerate(self._largest):
            if (size := sizes[..., head].max()) > largest[0]:
                if not largest[0]:
                    largest[:] = np.median(sizes[..., head][sizes[..., head] > 0])
                largest[0] = size
                largest.sort()
                self._set_limit()
                outliers += (sizes[..., head] > self.limit[head]).sum(axis=0)
        limited = rewards.clip(-self.limit, self.limit) if outliers.any() else rewards
        weighted = limited.reshape(-1, len(reward_weights)).dot(reward_weights)
        self._sums += np.count_nonzero(weighted), weighted.dot(weighted)
        self._sum_up(weighted.reshape(weights.shape), weights.min(axis=0), discount)
        return outliers

    @staticmethod
    def merged(states: Sequence[np.ndarray]) -> np.ndarray:
        """From those of learners that began alike, and have each seen a batch since."""
        return np.concatenate([np.mean(states, axis=0)[:2], np.max(states, axis=0)[2:]])

    def adopt(self, state: np.ndarray) -> None:
        self.state[:] = state
        self._set_limit()

    def _set_limit(self) -> None:
        """For each head. There is none before its first reward."""
        limit = LARGEST_JUMP * self._largest[:, 0]
        self.limit = np.where((limit > 0) & (limit < LARGEST_FLOAT), limit, LARGEST_FLOAT)

    def _sum_up(self, rewards: np.ndarray, goes_on: np.ndarray, discount: float) -> None:
        """Only their size matters, so it does no harm that async actors take turns in the columns."""
        sums = _discounts_to_the_end(discount, len(rewards)).dot(rewards)
        if self._discounted_sums.shape == sums.shape:
            sums += discount ** len(rewards) * self._discounted_sums
        self.state[-1], self._discounted_sums = max(self.state[-1], np.abs(sums).max()), sums * goes_on


@functools.lru_cache(1)
def _discounts_to_the_end(discount: float, steps: int) -> np.ndarray:
    return discount ** np.arange(steps)[::-1]
