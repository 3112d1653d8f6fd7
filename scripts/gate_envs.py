"""Environments that the learning gates need and Gymnasium lacks."""

import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.wrappers import TransformObservation


def hidden_velocities() -> gymnasium.Env:
    """CartPole that shows only position and angle, so a policy must remember to know how they move."""
    env = CartPoleEnv()
    space = gymnasium.spaces.Box(env.observation_space.low[::2], env.observation_space.high[::2])
    return TransformObservation(env, lambda observation: observation[::2], space)


gymnasium.register("HiddenVelocityCartPole-v0", hidden_velocities, max_episode_steps=500)
