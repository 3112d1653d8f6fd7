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


def idle(run: object) -> None:
    """A callback that does nothing, to time having one."""
