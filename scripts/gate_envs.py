"""Environments that the learning gates need and Gymnasium lacks."""

from typing import Any

import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.wrappers import TransformObservation


def hidden_velocities() -> gymnasium.Env:
    """CartPole that shows only position and angle, so a policy must remember to know how they move."""
    env = CartPoleEnv()
    space = gymnasium.spaces.Box(env.observation_space.low[::2], env.observation_space.high[::2])
    return TransformObservation(env, lambda observation: observation[::2], space)


gymnasium.register("HiddenVelocityCartPole-v0", hidden_velocities, max_episode_steps=500)


class SpeedCost(gymnasium.Wrapper):
    """Costs 1 for each step over a forward speed, as in Safety-Gymnasium's velocity tasks."""

    def __init__(self, env: gymnasium.Env, speed: float) -> None:
        super().__init__(env)
        self._speed = speed

    def step(self, action: Any) -> tuple:
        *results, info = self.env.step(action)
        return *results, info | {"cost": float(info["x_velocity"] > self._speed)}
