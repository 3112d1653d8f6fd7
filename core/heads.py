"""How reward components map to value heads."""

from collections.abc import Sequence

import numpy as np

from greenroom.core.config import Config
from greenroom.core.errors import UsageError
from greenroom.core.spec import Spec


class Heads:
    """One head for each component of the reward, or for each discount of a single reward."""

    def __init__(self, config: Config, spec: Spec) -> None:
        one_reward = len(spec.components) == 1 and len(config.discount) > 1
        self.names = (
            [f"{spec.components[0]}@{g:g}" for g in config.discount] if one_reward else spec.components
        )
        if len(set(self.names)) < len(self.names):
            self.names = [f"{name}#{index}" for index, name in enumerate(self.names)]
        self.count = len(self.names)
        # Heads that share one reward must not count it several times in the reported return.
        self.component_weights = np.ones(1) if one_reward else np.resize(config.reward_weights, self.count)

    def for_each(self, setting: str, values: Sequence[float]) -> np.ndarray:
        if len(values) not in (1, self.count):
            raise UsageError(
                f"{setting} has {len(values)} values, but the value heads are {self.count} "
                f"({', '.join(self.names)}). Give one value, or one for each head."
            )
        return np.full(self.count, values, np.float32)
