"""An environment with two reward components: a cart earns by reaching a goal, and pays for fuel.

python examples/own_environment.py
greenroom train --env own_environment:Cart --reward-weights 1 0.2     (from this folder)
"""

import gymnasium
import numpy as np
from gymnasium.spaces import Box

import greenroom


class Cart(gymnasium.Env):
    observation_space = Box(-np.inf, np.inf, (1,))  # the distance to the goal
    action_space = Box(-1, 1, (1,))
    reward_space = Box(-np.inf, 0, (2,))  # Declares the components, each of which gets a value head.

    def __init__(self, speed: float = 0.2) -> None:
        self.speed = speed

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.distance, self.time = self.np_random.uniform(-1, 1), 0
        return np.float32([self.distance]), {}

    def step(self, action: np.ndarray) -> tuple:
        self.distance -= self.speed * action[0]
        self.time += 1
        rewards = np.array([-abs(self.distance), -(action[0] ** 2)])
        return np.float32([self.distance]), rewards, False, self.time == 20, {}


if __name__ == "__main__":
    for fuel_price in (0.05, 5.0):
        result = greenroom.train(Cart, reward_weights=[1, fuel_price], discount=0.9, steps=60_000)
        push, values = result.policy.act([0.5]), result.policy.value([0.5])
        print(f"At a fuel price of {fuel_price}, it pushes with {push[0]:.2f} and expects {values.round(2)}.")
