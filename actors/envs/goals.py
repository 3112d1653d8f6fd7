"""Gymnasium-Robotics' goal interface: what a step would have earned in pursuit of another goal."""

import copy
from typing import Any, NamedTuple

import numpy as np

from greenroom.actors.envs.batches import Environments, SingleAgent
from greenroom.actors.rollouts.unrolls import Step
from greenroom.core.config import Config
from greenroom.core.spec import ACHIEVED, DESIRED


class Outcome(NamedTuple):
    """One step of one environment, in its own values."""

    achieved: Any
    desired: Any
    info: Any
    rewards: np.ndarray  # [components]
    terminated: bool


class Goals:
    def __init__(self, envs: SingleAgent, config: Config) -> None:
        self._envs = envs
        self._rewarders, self._enders = envs.methods("compute_reward"), envs.methods("compute_terminated")
        own = config.reward_keys or ["reward"] * (len(envs.spec.components) - len(config.cost_keys))
        self._components = [index for index, name in enumerate(own) if name == "reward"]

    @classmethod
    def of(cls, envs: Environments, config: Config) -> Goals | None:
        if not (isinstance(envs, SingleAgent) and envs.spec.goal_leaves):
            return None
        goals = cls(envs, config)
        return goals if goals._rewarders and goals._components else None

    def outcomes(self, step: Step) -> list[Outcome]:
        """Copies, since an environment may write into what it has returned."""
        return [
            Outcome(copy.deepcopy(seen[ACHIEVED]), copy.deepcopy(seen[DESIRED]), _copied(info), rewards, ends)
            for seen, info, rewards, ends in zip(
                *self._envs.as_given()[:2], step.rewards, step.terminated.tolist(), strict=True
            )
        ]

    def reward(self, column: int, outcome: Outcome, goal: Any) -> np.ndarray:
        function = self._rewarders[column % len(self._rewarders)]  # A vector environment may have just one.
        return np.ravel(function(outcome.achieved, goal, outcome.info)).astype(float)

    def remainder(self, column: int, outcome: Outcome) -> np.ndarray:
        """What the step earned beyond compute_reward, such as a penalty for a crash. Any goal earns it."""
        earned, computed = outcome.rewards[self._components], self.reward(column, outcome, outcome.desired)
        difference = earned - computed
        return np.where(np.abs(difference) > 1e-5 * np.abs(earned), difference, 0)

    def relabelled(
        self, column: int, outcome: Outcome, remainder: np.ndarray, goal: Any
    ) -> tuple[np.ndarray, bool | None]:
        """The step's rewards, and whether it would have ended the episode: None if there is no telling."""
        rewards = outcome.rewards.copy()
        rewards[self._components] = self.reward(column, outcome, goal) + remainder
        if not self._enders:
            is_known = not outcome.terminated or np.allclose(rewards, outcome.rewards)
            return rewards, outcome.terminated if is_known else None
        ends = self._enders[column % len(self._enders)]
        has_crashed = outcome.terminated and not ends(outcome.achieved, outcome.desired, outcome.info)
        return rewards, has_crashed or bool(ends(outcome.achieved, goal, outcome.info))


def _copied(info: Any) -> dict[Any, Any]:
    return {key: one.copy() if isinstance(one, np.ndarray) else one for key, one in (info or {}).items()}
