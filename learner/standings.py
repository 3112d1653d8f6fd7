"""How each agent has fared in a run's last games, and whether their mean return can show any progress."""

import math
from typing import Any

import numpy as np

from greenroom.core.games import GameSpec
from greenroom.core.rollout import Results, mean_by_agent

ROUNDING = 1e-5


class Standings:
    def __init__(self, spec: GameSpec, window: int, saved: dict[str, Any]) -> None:
        self._spec, self._window = spec, window
        self._returns = np.array(saved.get("returns", []), float).reshape(-1, len(spec.agents))
        self._sum: float | None = saved.get("sum")  # That of all agents' returns in the first game.
        self._is_constant_sum: bool = saved.get("is_constant_sum", True)
        self._has_winners: bool = saved.get("has_winners", False)

    @property
    def is_contest(self) -> bool:
        """Whether the agents have only won from each other."""
        return self._is_constant_sum and self._has_winners

    def add(self, results: Results, component_weights: np.ndarray) -> None:
        returns = results.returns @ component_weights
        self._returns = np.concatenate([self._returns, returns])[-self._window :]
        if self._is_constant_sum and len(returns):
            sums = np.nansum(returns, axis=1)
            self._sum = float(sums[0]) if self._sum is None else self._sum
            self._has_winners |= bool((np.nanmax(returns, axis=1) > np.nanmin(returns, axis=1)).any())
            self._is_constant_sum = bool(
                (abs(sums - self._sum) <= ROUNDING * np.nansum(abs(returns), 1)).all()
            )

    def by_agent(self) -> dict[str, float]:
        return mean_by_agent(self._spec.agents, self._returns)

    def by_policy(self) -> dict[str, dict[str, float]]:
        spec, means = self._spec, self.by_agent()
        found = {
            policy: [
                means[spec.agents[agent]] for agent in spec.learners(policy) if spec.agents[agent] in means
            ]
            for policy in spec.policies
        }
        return {policy: {"return": float(np.mean(some))} if some else {} for policy, some in found.items()}

    def to_json(self) -> dict[str, Any]:
        returns = [[None if math.isnan(one) else one for one in game] for game in self._returns.tolist()]
        flags = {"is_constant_sum": self._is_constant_sum, "has_winners": self._has_winners}
        return {"returns": returns, "sum": self._sum, **flags}
