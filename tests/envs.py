"""Tiny environments with known answers. A test names one as envs:Name-v0."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv


def registered(cls):
    gymnasium.register(f"{cls.__name__}-v0", f"envs:{cls.__name__}")
    return cls


class Tiny(gymnasium.Env):
    """Episodes of a fixed length. A subclass says what is seen and what an action earns."""

    length = 1
    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), self.info()

    def step(self, action):
        assert self.action_space.contains(action), f"{action!r} is not in {self.action_space}"
        reward = self.earn(action)
        self.time += 1
        return self.observe(), reward, *self.ends(), self.info()

    def observe(self):
        return np.zeros(self.observation_space.shape, np.float32)

    def earn(self, action):
        return 1.0

    def ends(self):
        return self.time >= self.length, False

    def info(self):
        return {}


@registered
class Counting(Tiny):
    """Shows the time, and pays 1 for each step, or a vector, until a termination or a time limit."""

    observation_space = spaces.Box(0, np.inf, (1,))

    def __init__(self, length=3, truncates=False, reward=1.0):
        self.length, self.truncates, self.reward = length, truncates, reward
        if isinstance(reward, list):
            self.reward_space = spaces.Box(-np.inf, np.inf, (len(reward),))

    def observe(self):
        return np.float32([self.time])

    def earn(self, action):
        return np.array(self.reward) if isinstance(self.reward, list) else self.reward

    def ends(self):
        is_over = self.time >= self.length
        return is_over and not self.truncates, is_over and self.truncates

    def info(self):
        return {"cost": -2.0} if self.time else {}


@registered
class Endless(Counting):
    """Shows only noise, and every state's value is r / (1 - γ) however often a time limit cuts in."""

    def observe(self):
        return self.np_random.random(1, np.float32)


@registered
class TradeOff(Tiny):
    """Action k earns component k."""

    reward_space = spaces.Box(0, 1, (2,))

    def earn(self, action):
        return np.eye(2)[action]

    def info(self):
        return {"is_success": True}


@registered
class Matching(Tiny):
    """Earns 1 for the action that the observation names, which may be far from zero or badly scaled."""

    length = 4
    action_space = spaces.Discrete(3, start=-1)
    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def __init__(self, offset=0.0, scale=1.0, reward=1.0):
        self.offset, self.scale, self.reward = offset, scale, reward

    def observe(self):
        self.wanted = self.np_random.integers(-1, 2)
        return np.array([self.offset + self.scale * self.wanted, self.np_random.normal()])

    def earn(self, action):
        return self.reward * (action == self.wanted)


@registered
class Nested(Matching):
    """Which of two nested parts names the action is itself in the observation."""

    observation_space = spaces.Dict(
        use_first=spaces.MultiBinary(1),
        clues=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(99, 101, (), np.int64)]),
        note=spaces.Text(8),
    )

    def observe(self):
        use_first, (first, second) = self.np_random.integers(2), self.np_random.integers(-1, 2, 2)
        self.wanted = first if use_first else second
        return {"use_first": np.int8([use_first]), "clues": (first, np.array(100 + second)), "note": "hello"}


@registered
class Reaching(Tiny):
    """Earns up to 1 for a lopsided continuous action near the target that it is shown."""

    length = 4
    action_space = spaces.Box(2, 6, (1,))

    def observe(self):
        self.target = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.target

    def earn(self, action):
        return 1 - abs(float(action[0] - (4 + 1.5 * self.target[0])))


@registered
class Composite(Reaching):
    """A third of the reward for each part of the action."""

    action_space = spaces.Dict(
        reach=Reaching.action_space, pair=spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(1)])
    )

    def earn(self, action):
        (side, constant), flag = action["pair"]
        is_right = self.target[0] > 0
        return (
            super().earn(action["reach"]) + (side == is_right and constant == 2) + (flag[0] != is_right)
        ) / 3


@registered
class Masked(Tiny):
    """The highest legal action is best, and only the mask shows which that is. An illegal one is a crash."""

    length = 4
    action_space = spaces.Discrete(5)

    def __init__(self, dead_end=False):
        self.dead_end = dead_end

    def info(self):
        self.legal = self.np_random.random(5) < 0.4
        self.legal[self.np_random.integers(5)] = True
        is_empty = self.time == (2 if self.dead_end else self.length)
        return {"action_mask": self.legal.astype(np.int8) * (not is_empty)}

    def earn(self, action):
        assert self.legal[action]
        return float(action == np.flatnonzero(self.legal).max())


@registered
class Temptation(Tiny):
    """Action 1 pays 10 in the first state, and is illegal in the second, which looks the same."""

    length = 2

    def info(self):
        return {"action_mask": np.array([True, self.time == 0])}

    def earn(self, action):
        assert action == 0 or self.time == 0
        return 10.0 * action


@registered
class Recall(Tiny):
    """Shows a cue once, and pays for repeating it three steps later."""

    length = 4
    observation_space = spaces.Box(-1, 1, (2,))

    def observe(self):
        if self.time == 0:
            self.cue = self.np_random.integers(2)
        return np.float32([(2 * self.cue - 1) * (self.time == 0), self.time == 3])

    def earn(self, action):
        return float(self.time == 3 and action == self.cue)


@registered
class Lamps(Tiny):
    """Pays for naming the half of the picture that is lit; the action also decides the next picture."""

    length = 4

    def __init__(self, shape=(1, 12, 12)):
        self.observation_space = spaces.Box(0, 255, tuple(shape), np.uint8)

    def observe(self):
        self.lit = self.np_random.integers(2) if self.time == 0 else 1 - self.action
        picture = np.zeros(self.observation_space.shape, np.uint8)
        np.split(picture, 2, axis=1)[self.lit][:] = 255
        return picture

    def earn(self, action):
        self.action = action
        return float(action == self.lit)


class Anything(Tiny):
    """Random observations from any space, in episodes of random length."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()

    def earn(self, action):
        return self.np_random.normal()

    def ends(self):
        return self.np_random.random() < 0.15, self.np_random.random() < 0.15


@registered
class Poisoned(Counting):
    """Gives NaN or infinity at one time of each episode."""

    def __init__(self, length=6, bad_observation=None, bad_reward=None):
        super().__init__(length)
        self.bad_observation, self.bad_reward = bad_observation, bad_reward

    def observe(self):
        return np.float32([np.nan if self.time == self.bad_observation else self.time])

    def earn(self, action):
        return np.inf if self.time == self.bad_reward else 1.0


@registered
class Unreliable(CartPoleEnv):
    """CartPole that dawdles at random, and raises or hangs when a file in the folder `orders` says so."""

    def __init__(self, orders=None, longest_delay=0.0, step_delay=0.0):
        super().__init__()
        self.orders, self.longest_delay = orders and Path(orders), longest_delay
        self.step_delay = step_delay

    def reset(self, *, seed=None, options=None):
        if self.orders and seed is not None:
            with (self.orders / "seeds").open("a") as seeds:
                print(seed, file=seeds)
        if self.longest_delay:
            time.sleep(self.longest_delay * os.urandom(1)[0] / 255)
        return super().reset(seed=seed, options=options)

    def step(self, action):
        if self.orders and ((self.orders / "always-raise").exists() or self._takes("raise")):
            raise ZeroDivisionError("the simulator broke")
        if self.orders and self._takes("hang"):
            time.sleep(3600)
        if self.step_delay:
            time.sleep(self.step_delay)
        return super().step(action)

    def _takes(self, order):
        try:
            (self.orders / order).unlink()
        except FileNotFoundError:
            return False
        return True


class Slow(Tiny):
    """Takes its time over steps and over close(), and notes each in a file of the folder `log`."""

    length = 10**6

    def __init__(self, log, step, closing=0, slow_after=0):
        self.log, self.step_seconds, self.closing_seconds, self.slow_after = (
            Path(log),
            step,
            closing,
            slow_after,
        )
        self.time = 0
        self._note("opened")

    def earn(self, action):
        self._note("steps")
        time.sleep(self.step_seconds * (self.time >= self.slow_after))
        return 1.0

    def close(self):
        time.sleep(self.closing_seconds * (self.time > 1))
        self._note("closed")

    def _note(self, event):
        with (self.log / event).open("a") as file:
            print(os.getpid(), file=file)
