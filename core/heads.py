"""How reward components, costs and curiosity map to value heads."""

from collections.abc import Mapping, Sequence

import numpy as np

from greenroom.core.config import Config
from greenroom.core.errors import UsageError
from greenroom.core.spec import Spec


class Heads:
    """One head for each component of the reward, or for each discount of a single reward.

    After these heads of the task come the extra ones: one for each limited cost, and then curiosity's.
    """

    def __init__(self, config: Config, spec: Spec) -> None:
        own = spec.components[: len(spec.components) - len(config.cost_keys)]
        if (*own, *config.cost_keys) != tuple(spec.components):
            raise UsageError("cost_limits cannot name other costs than those that the run began with.")
        for key in sorted(config.cost_limits.keys() - set(spec.components)):
            raise UsageError(f"cost_limits: the reward has no component {key!r}, only {list(own)}.")
        one_reward = len(own) == 1 and len(config.discount) > 1
        names = [f"{own[0]}@{g:g}" for g in config.discount] if one_reward else list(own)
        self.of_task = len(names)
        names += [f"{key}@limit" if key in own else key for key in config.cost_limits]
        names += ["curiosity"] * config.curiosity
        if len(set(names)) < len(names):
            names = [f"{name}#{index}" for index, name in enumerate(names)]
        self.names, self.count, self.extra = names, len(names), len(names) - self.of_task
        # The limited components, and their heads.
        self.cost_components = [spec.components.index(key) for key in config.cost_limits]
        self.costs = slice(self.of_task, self.of_task + len(config.cost_limits))
        # Heads that share one reward must not count it several times in the reported return.
        weights = np.ones(1) if one_reward else np.resize(config.reward_weights, len(own))
        self.component_weights = np.pad(weights, (0, len(config.cost_keys)))
        self._own, self._clips = len(own), config.clip_rewards

    def for_each(self, setting: str, values: Sequence[float]) -> np.ndarray:
        """An extra head has no weight of the user's, and else the first head's value."""
        if len(values) not in (1, self.of_task):
            raise UsageError(
                f"{setting} has {len(values)} values, but the value heads are {self.of_task} "
                f"({', '.join(self.names[: self.of_task])}). Give one value, or one for each head."
            )
        each = np.full(self.count, 0 if setting == "reward_weights" else values[0], np.float32)
        each[: self.of_task] = values
        return each

    def store(self, by_head: np.ndarray, components: np.ndarray) -> None:
        """Fills rewards [..., K] from [..., components]. Curiosity's is left to the learner."""
        own = components[..., : self._own]
        by_head[..., : self.of_task] = own.clip(-1, 1) if self._clips else own
        if self.cost_components:
            by_head[..., self.costs] = components[..., self.cost_components]


def exceeded(costs: Mapping[str, float], limits: Mapping[str, float]) -> list[str]:
    """The costs that are over their limits by more than rounding."""
    return [key for key, cost in costs.items() if cost > limits[key] + 1e-9 * abs(limits[key])]
