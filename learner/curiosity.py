"""A reward for the first visit to a place within an episode, divided by the root of all visits to it.

An episodic bonus times a global one is more robust than either (Henaff et al., 2023). Places are hashed
observations (Tang et al., 2017), so there is no network to train, and none in the policy's weights.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from greenroom.core.rollout import Fragment, Rollout, join
from greenroom.core.spec import Spec

TABLE_BITS = 20
PROJECTIONS, CELL_WIDTH = 32, 3.0  # Observations about a tenth of a standard deviation apart are two places.
FARTHEST_CELL = 2**15
DECAY = 0.97  # with each batch, of the bonus's own moments
LARGEST_SCORE = 10.0
SHARE_BESIDE_DENSE_REWARDS = 0.1  # A reward that changes at every step is a guide itself.


class Grid:
    """Cuts space into cells along random directions, in units of each feature's standard deviation.

    Those units are renewed whenever the steps have doubled, from the steps since the time before.
    """

    def __init__(self, size: int, random: np.random.Generator) -> None:
        self._directions = random.standard_normal((size, PROJECTIONS), np.float32)
        self._offsets = random.random(PROJECTIONS, np.float32)
        self._factors = random.integers(2**31, size=PROJECTIONS).astype(float)  # Their sums stay exact.
        self.restore(np.zeros((2, size)), np.zeros((2, size)), np.zeros(2))

    def restore(self, units: np.ndarray, sums: np.ndarray, counts: np.ndarray) -> None:
        """A mean and deviation, sums of the offsets from it and their squares, and steps before and since."""
        self.units, self.sums, self.counts = units.copy(), sums.copy(), counts.copy()
        self._mean = units[0].astype(np.float32)
        has_varied = units[1] > 0
        deviations = np.where(has_varied, np.maximum(units[1], 1e-6 * np.abs(units[0])), 1e-3)
        widths = CELL_WIDTH * max(has_varied.sum(), 1) ** 0.5 * deviations
        self._projection = self._directions / widths[:, None].astype(np.float32)

    def observe(self, features: np.ndarray) -> bool:
        """Returns whether the cells have moved."""
        sample = features[:: max(len(features) // 64, 1) | 1].astype(float)
        if not self.counts.any():
            self.units[0] = sample[0]
        offsets = sample - self.units[0]
        self.sums += offsets.sum(axis=0), np.square(offsets).sum(axis=0)
        self.counts[1] += len(sample)
        if self.counts[1] < self.counts[0] or not features.size:
            return False
        shift, squares = self.sums / self.counts[1]
        units = np.stack([self.units[0] + shift, np.sqrt(np.maximum(squares - shift**2, 0))])
        self.restore(units, np.zeros_like(units), np.array([self.counts.sum(), 0]))
        return True

    def cells(self, features: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):  # An outlier may fall in any cell.
            along = np.floor((features - self._mean) @ self._projection + self._offsets)
            return (along.clip(-FARTHEST_CELL, FARTHEST_CELL) @ self._factors).astype(np.int64)


class Curiosity:
    def __init__(self, spec: Spec, seed: int) -> None:
        random, leaves = np.random.default_rng([seed, 2]), spec.observations
        self._symbols = {
            index: random.integers(2**62, size=leaves[index].size)
            for index in spec.seen
            if leaves[index].is_categorical
        }
        self._boxes = [index for index in spec.seen if index not in self._symbols]
        depth = leaves[0].shape[0] if spec.stack_padding else 1  # Of a stack, only the newest frame counts.
        self._grid = Grid(sum(leaves[index].size for index in self._boxes) // depth, random)
        self._visits = np.zeros(2**TABLE_BITS, np.float32)
        self._seen = np.zeros(2**TABLE_BITS, np.uint64)  # The last pair of place and episode in each slot.
        self._episodes: dict[int, np.ndarray] = {}  # By actor, a number for each column's present episode.
        # Sums of 1, of the bonus, of its square, and of steps with no new reward.
        self._moments = np.zeros(4)

    def rewarded(self, fragments: Sequence[Fragment], policy: int) -> list[Fragment]:
        """The fragments, with the bonus as the policy's last reward.

        Its mean is 0, so an episode's end is worth as much as going on, as if returns ran across episodes.
        """
        rollouts = [fragment.rollouts[policy] for fragment in fragments]
        episodes = np.hstack([self._numbered(one.actor, one.rollouts[policy].weights) for one in fragments])
        # A terminal state may be junk.
        counts = np.hstack([one.weights * one.discounts for one in rollouts]) > 0
        scores = np.zeros(counts.shape, np.float32)
        if counts.any():
            rewards = np.hstack([one.rewards[..., 0] for one in rollouts])
            is_flat = (rewards == np.roll(rewards, 1, axis=0))[counts]
            scores[counts] = self._scores(self._places(rollouts, counts), episodes[counts], is_flat.sum())
        rewarded = []
        for fragment, rollout, own in zip(
            fragments, rollouts, np.hsplit(scores, len(fragments)), strict=True
        ):
            changed = list(fragment.rollouts)
            changed[policy] = rollout._replace(rewards=np.dstack([rollout.rewards[..., :-1], own]))
            rewarded.append(fragment._replace(rollouts=changed))
        return rewarded

    def save(self) -> dict[str, np.ndarray]:
        parts = self._visits, self._moments, self._grid.units, self._grid.sums, self._grid.counts
        return {f"curiosity/{index}": part.copy() for index, part in enumerate(parts)}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._visits[:], self._moments[:], *grid = (arrays[f"curiosity/{index}"] for index in range(5))
        self._grid.restore(*grid)

    def _numbered(self, actor: int, weights: np.ndarray) -> np.ndarray:
        if actor not in self._episodes:
            self._episodes[actor] = _mixed(np.arange(weights.shape[1]) + (actor << 32)).view(np.int64)
        numbers = self._episodes[actor] + (weights == 0).cumsum(axis=0)
        self._episodes[actor] = numbers[-1]
        return numbers

    def _places(self, rollouts: Sequence[Rollout], counts: np.ndarray) -> np.ndarray:
        """A hash of the state that each of the flagged steps arrives in."""
        arrays = join([one.frames or one.states for one in rollouts])
        rows = np.flatnonzero(counts)

        def arrivals(index: int) -> np.ndarray:
            return arrays[index][-len(counts) :].reshape(counts.size, -1).take(rows, axis=0)

        features = np.hstack([np.zeros((len(rows), 0), np.float32), *map(arrivals, self._boxes)])
        if self._grid.observe(features):
            self._visits[:] = 0
        symbols = (arrivals(index) @ factors for index, factors in self._symbols.items())
        return _mixed(sum(symbols, self._grid.cells(features)))

    def _scores(self, places: np.ndarray, episodes: np.ndarray, flat_steps: int) -> np.ndarray:
        pairs, is_first = _mixed(places ^ episodes.view(np.uint64)), np.zeros(len(places), bool)
        is_first[np.unique(pairs, return_index=True)[1]] = True
        is_first &= self._seen[_slots(pairs)] != pairs
        self._seen[_slots(pairs)] = pairs
        np.add.at(self._visits, _slots(places), np.float32(1))
        bonus = is_first / np.sqrt(self._visits[_slots(places)], dtype=float)
        self._moments = DECAY * self._moments + (len(bonus), bonus.sum(), bonus @ bonus, flat_steps)
        _, mean, square, flat_share = self._moments / self._moments[0]
        scores = ((bonus - mean) / np.sqrt(max(square - mean**2, 1e-12))).clip(-LARGEST_SCORE, LARGEST_SCORE)
        return scores * max(flat_share, SHARE_BESIDE_DENSE_REWARDS)


def _mixed(numbers: np.ndarray) -> np.ndarray:
    """Spreads every bit of 64 over the upper ones."""
    bits = numbers.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return (bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)


def _slots(hashes: np.ndarray) -> np.ndarray:
    return (hashes >> np.uint64(64 - TABLE_BITS)).view(np.int64)
