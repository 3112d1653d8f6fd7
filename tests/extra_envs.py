"""Small tasks with costs, hidden rewards and goals, whose answers are known."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary


class Throttle(gymnasium.Env):
    """Twenty steps pay 1 and 2 times the action in turn, and each costs its square.

    For a total cost c, the best actions are in proportion to the pay, and earn √(50 c).
    """

    observation_space, action_space = Box(1, 2, (1,)), Box(0, 2, (1,))

    def __init__(self, cost_unit=1.0, reward_unit=1.0):
        self.cost_unit, self.reward_unit = cost_unit, reward_unit

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        reward, self.time = self.reward_unit * (1 + self.time % 2) * action[0], self.time + 1
        info = {"heat": self.cost_unit * action[0] ** 2, "label": "text"}
        if action[0] > 1:  # A key that only some steps give.
            info["wear"] = True
        return np.float32([1 + self.time % 2]), reward, False, self.time == 20, info


class SixValues(Throttle):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward, 1.0, *rest


class Lock(gymnasium.Env):
    """Only one of four actions leads on from each of its rooms. The others lead back to the start."""

    action_space, rooms = Discrete(4), 14
    code = np.random.default_rng(0).integers(4, size=rooms)

    def __init__(self, shown_as="category"):
        picture, self.shown_as = Box(0, 255, (36, 36, 1), np.uint8), shown_as
        spaces = {"category": Discrete(self.rooms + 1), "vector": Box(0, 1e6, (2,)), "image": picture}
        self.observation_space = spaces[shown_as]

    def reset(self, *, seed=None, options=None):
        self.room = self.time = 0
        return self.seen(), {}

    def step(self, action):
        self.room, self.time = (self.room + 1) * (action == self.code[self.room]), self.time + 1
        is_open = self.room == self.rooms
        return self.seen(), float(is_open), is_open, self.time == 40, {}

    def seen(self):
        picture = np.zeros((36, 36, 1), np.uint8)
        picture[self.room, 3] = 255
        vector = np.float32([5e5 + self.room, 1e-6 * (self.room % 3)])
        return {"category": int(self.room), "vector": vector, "image": picture}[self.shown_as]


class Bits(gymnasium.Env):
    """Flips one bit at a step until all are as desired. Its functions take one step, and need its info."""

    def __init__(self, size=10, crash_penalty=0):
        bits = MultiBinary(size)
        self.observation_space = Dict(observation=bits, achieved_goal=bits, desired_goal=bits)
        self.action_space, self.size, self.crash_penalty = Discrete(size), size, crash_penalty

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, self.size), dtype=np.int8)
        self.time = 0
        return self.seen(), {}

    def step(self, action):
        self.bits[action] ^= 1  # In place, as simulators do.
        self.time += 1
        info = {"effort": action / 100, "is_success": bool((self.bits == self.goal).all())}
        reward, crashes = self.compute_reward(self.bits, self.goal, info), self.crash_penalty and not action
        ends = self.compute_terminated(self.bits, self.goal, info) or bool(crashes)
        return self.seen(), reward - crashes * self.crash_penalty, ends, self.time == self.size, info

    def compute_reward(self, achieved, desired, info):
        return -float((achieved != desired).any()) - info["effort"]

    def compute_terminated(self, achieved, desired, info):
        return bool((achieved == desired).all())

    def seen(self):
        return {"observation": self.bits, "achieved_goal": self.bits, "desired_goal": self.goal}
