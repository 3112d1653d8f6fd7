"""What the learner keeps about each value head's reward: its scale, and an extra head's weight."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from greenroom.core.config import Config
from greenroom.core.heads import Heads
from greenroom.core.rollout import Fragment, Rollout, join
from greenroom.core.spec import Spec
from greenroom.learner.curiosity import Curiosity
from greenroom.learner.reward_scale import RewardScale


class HeadRewards:
    latest: np.ndarray  # Under cost limits, the weighted reward and each cost of the last batch's steps.

    def __init__(self, spec: Spec, config: Config) -> None:
        self._heads = Heads(config, spec)
        self.multipliers = np.zeros(len(config.cost_limits))
        self._restore_scales({})
        self._curiosity = Curiosity(spec, config.seed) if config.curiosity else None

    @property
    def scales(self) -> list[RewardScale]:
        return [self.task, *self._extra]

    @property
    def limit(self) -> np.ndarray:
        return np.concatenate([scale.limit for scale in self.scales])

    @property
    def units(self) -> tuple[float, float, list[float]]:
        """Of the task's rewards, of its values, and of each extra head's values."""
        return self.task.unit, self.task.value_unit, [scale.value_unit for scale in self._extra]

    def with_curiosity(self, fragments: Sequence[Fragment], policy: int) -> Sequence[Fragment]:
        """New experience, with the reward of the last head filled in if that is curiosity's."""
        return self._curiosity.rewarded(fragments, policy) if self._curiosity else fragments

    def observe(self, rollouts: Sequence[Rollout], settings: dict[str, Any]) -> np.ndarray:
        """Takes a batch of new experience. Returns how many outliers each of its columns has."""
        rewards, weights = join([(rollout.rewards, rollout.weights) for rollout in rollouts])
        settings, task = self.weighed(settings), slice(self._heads.of_task)
        reward_weights, discounts = settings["reward_weights"][task], settings["discount"]
        for head, scale in enumerate(self._extra, self._heads.of_task):
            scale.observe(rewards[..., head, None], weights, np.ones(1), discounts[head])
        outliers = self.task.observe(rewards[..., task], weights, reward_weights, discounts[0])
        if len(self.multipliers):
            real = rewards.reshape(weights.size, -1).compress(weights.ravel() > 0, axis=0).T.copy()
            real = real.clip(-self.limit[:, None], self.limit[:, None])
            self.latest = np.vstack([reward_weights @ real[task], real[self._heads.costs]]).T
        return outliers

    def weighed(self, settings: dict[str, Any]) -> dict[str, Any]:
        """With the weights of the extra heads, and curiosity's discount."""
        if not self._extra:
            return settings
        weights, discounts = settings["reward_weights"].copy(), settings["discount"].copy()
        weights[self._heads.costs] = -self.multipliers
        if self._curiosity:
            weights[-1] = settings["curiosity_weight"] * self.task.unit
            discounts[-1] = settings["curiosity_discount"]
        return settings | {"reward_weights": weights, "discount": discounts}

    def save(self) -> dict[str, np.ndarray]:
        arrays = {f"{head}_reward_scale": scale.state.copy() for head, scale in enumerate(self._extra)}
        return (
            arrays
            | {"reward_scale": self.task.state.copy()}
            | (self._curiosity.save() if self._curiosity else {})
        )

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._restore_scales(arrays)
        if self._curiosity:
            self._curiosity.restore(arrays)

    def _restore_scales(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.task = RewardScale(self._heads.of_task, arrays.get("reward_scale"))
        self._extra = [
            RewardScale(1, arrays.get(f"{head}_reward_scale")) for head in range(self._heads.extra)
        ]
