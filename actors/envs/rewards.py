"""A step's reward components and costs, from its reward and its info."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from greenroom.core.config import Config
from greenroom.core.errors import UsageError, suggest

SIX_VALUES = """\
step returns more than five values. If the third is a cost, as in Safety-Gymnasium, move it to info:

class CostInInfo(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, cost, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, {**info, "cost": cost}

Put that around the environment, inside any TimeLimit, and give --cost-limits '{cost: 25}'."""


def component_names(reward_space: Any, config: Config) -> Sequence[str]:
    size = int(np.prod(reward_space.shape)) if reward_space is not None else 1
    own = config.reward_keys or (tuple(f"reward_{k}" for k in range(size)) if size > 1 else ("reward",))
    return (*own, *config.cost_keys)


def components_of(reward: Any, info: Mapping[str, Any] | None, keys: Sequence[str]) -> list[Any]:
    info = info or {}
    try:
        return [reward if key == "reward" else info[key] for key in keys]
    except KeyError as error:
        key = error.args[0]
        raise UsageError(
            f"reward_keys: a step's info has no {key!r}, only {list(info)}.{suggest(key, map(str, info))}"
        ) from None


class CostReader:
    """A step whose info lacks a key has no such cost."""

    def __init__(self, config: Config) -> None:
        self._keys = config.cost_keys
        self.unseen, self._seen = set(self._keys), set[str]()

    def with_costs(self, rewards: np.ndarray, infos: Sequence[Any] | Mapping[str, Any]) -> np.ndarray:
        """Appends them to rewards [B, components], from B infos or from one of a vector environment."""
        if not self._keys:
            return rewards
        is_batch = isinstance(infos, Mapping)
        each: Sequence[Any] = [infos] if is_batch else infos  # type: ignore[assignment]
        if self.unseen:
            self._seen.update(*(info or () for info in each))
            self.unseen -= self._seen
        table = np.empty((len(rewards), rewards.shape[1] + len(self._keys)))
        table[:, : rewards.shape[1]] = rewards
        for column, key in enumerate(self._keys, rewards.shape[1]):
            values = [info.get(key, 0) if info else 0 for info in each]
            try:
                table[:, column] = np.ravel(values) if is_batch else list(map(_number, values))
            except TypeError, ValueError:
                raise UsageError(
                    f"cost_limits: a step's info[{key!r}] must be one number. Steps gave {values!r:.200}."
                ) from None
        return table

    def refuse_unseen(self, steps: int) -> None:
        for key in sorted(self.unseen):
            seen = sorted(map(str, self._seen))
            raise UsageError(
                f"cost_limits: in {steps:,} steps, info never had {key!r}, only {seen}.{suggest(key, seen)} "
                "If that cost is rare, give it as 0 at the other steps."
            )


def _number(value: Any) -> float:
    return float(value.item() if isinstance(value, np.ndarray) else value)
