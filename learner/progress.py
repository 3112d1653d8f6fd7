"""A run's counters and its last episodes: what decides when it stops and which policy was best."""

import dataclasses
from typing import Any

import numpy as np

from greenroom.core.rollout import Episodes

WINDOW = 100


@dataclasses.dataclass
class Progress:
    window: np.ndarray  # [up to WINDOW, components + 1]: each episode's returns, and then its length
    env_steps: int = 0
    updates: int = 0
    episodes: int = 0
    bad_steps: int = 0
    skipped_updates: int = 0
    best_return: float | None = None
    starts: int = 0  # How often the learner has started, which gives each start new random streams.

    def add(self, episodes: Episodes) -> None:
        if len(episodes.lengths):
            self.episodes += len(episodes.lengths)
            rows = np.column_stack([episodes.returns, episodes.lengths])
            self.window = np.concatenate([self.window, rows])[-WINDOW:]

    @property
    def is_window_full(self) -> bool:
        return len(self.window) == WINDOW

    def return_mean(self, component_weights: np.ndarray) -> float | None:
        return float(self.window[:, :-1].mean(axis=0) @ component_weights) if len(self.window) else None

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"window": self.window.tolist()}

    @classmethod
    def from_json(cls, document: dict[str, Any], components: int) -> "Progress":
        window = np.reshape(document.get("window", []), (-1, components + 1))
        return cls(window, **{name: value for name, value in document.items() if name != "window"})
