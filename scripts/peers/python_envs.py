"""Plain Python environments for the wide workloads."""

import time
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

MEAN_WAIT_SECONDS = 0.002


class Slow(gymnasium.Wrapper):
    """CartPole whose step waits for an exponentially distributed time, as if on another program."""

    def __init__(self) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action: Any) -> tuple:
        time.sleep(self.np_random.exponential(MEAN_WAIT_SECONDS))
        return self.env.step(action)


def slow() -> gymnasium.Env:
    return Slow()


def nested() -> gymnasium.Env:
    pair = spaces.Box(-np.inf, np.inf, (2,))
    return gymnasium.wrappers.TransformObservation(
        gymnasium.make("CartPole-v1"),
        lambda state: {"cart": state[:2], "pole": state[2:], "side": int(state[0] > 0)},
        spaces.Dict(cart=pair, pole=pair, side=spaces.Discrete(2)),
    )


class Camera(gymnasium.Env):
    """Pictures that cost nothing to draw, and two continuous controls."""

    observation_space, action_space = spaces.Box(0, 255, (64, 64, 3), np.uint8), spaces.Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        super().reset(seed=seed)
        self._picture, self._time = self.np_random.integers(256, size=(64, 64, 3), dtype=np.uint8), 0
        return self._picture, {}

    def step(self, action: np.ndarray) -> tuple:
        self._time += 1
        return np.roll(self._picture, self._time), float(action[0]), False, self._time == 100, {}


def idle(run: object) -> None:
    """A callback that does nothing, to time having one."""


class Crowd:
    """A parallel game that costs little: each agent is paid for naming the sign of its first number."""

    def __init__(self, agents: int = 2) -> None:
        self.possible_agents = [f"agent_{number}" for number in range(agents)]
        self._spaces = gymnasium.spaces.Box(-1, 1, (8,)), gymnasium.spaces.Discrete(2)

    def observation_space(self, agent: str) -> gymnasium.Space:
        return self._spaces[0]

    def action_space(self, agent: str) -> gymnasium.Space:
        return self._spaces[1]

    def reset(self, seed: int | None = None, options: None = None) -> tuple[dict, dict]:
        self._random = self._random if seed is None else np.random.default_rng(seed)
        self.agents, self._time = self.possible_agents, 0
        return self._observe(), {}

    def step(self, actions: dict[str, int]) -> tuple[dict, ...]:
        self._time += 1
        rewards = {agent: float(action == (self._seen[agent][0] > 0)) for agent, action in actions.items()}
        self.agents = self.agents if self._time < 100 else []
        return self._observe(), rewards, {}, dict.fromkeys(actions, not self.agents), {}

    def _observe(self) -> dict[str, np.ndarray]:
        numbers = self._random.random((len(self.possible_agents), 8), np.float32) - 0.5
        self._seen = dict(zip(self.possible_agents, numbers, strict=True))
        return self._seen
