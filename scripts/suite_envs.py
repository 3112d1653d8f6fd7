"""The suite's three operations problems, in the units that their owners would use, and MinAtar's ids."""

import math
from typing import Any

import gymnasium
import minatar.gym
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete


class Inventory(gymnasium.Env):
    """A shop orders cases that come three days later. Unmet demand is lost. Rewards are dollars."""

    UNITS_IN_A_CASE, PRICE, COST, HOLDING, DELIVERY = 20, 30.0, 18.0, 0.6, 400.0
    DEMAND_BY_WEEKDAY = (70, 60, 70, 100, 190, 280, 130)
    observation_space = Box(0, np.inf, (5,), np.float32)  # Stock, three deliveries to come, and the weekday.
    action_space = Discrete(26)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._stock, self._coming, self._day = 300, [0, 0, 0], int(self.np_random.integers(7))
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        ordered = int(action) * self.UNITS_IN_A_CASE
        self._stock += self._coming.pop(0)
        self._coming.append(ordered)
        sold = min(self._stock, round(self.np_random.gamma(8, self.DEMAND_BY_WEEKDAY[self._day] / 8)))
        self._stock, self._day = self._stock - sold, (self._day + 1) % 7
        costs = self.COST * ordered + self.DELIVERY * bool(ordered) + self.HOLDING * self._stock
        return self._observe(), self.PRICE * sold - costs, False, False, {}

    def _observe(self) -> np.ndarray:
        return np.array([self._stock, *self._coming, self._day], np.float32)


class Battery(gymnasium.Env):
    """A battery trades by the hour, in watts, joules and euros a joule. Rewards are millions of euros."""

    JOULES, WATTS, EFFICIENCY, HOUR, WEAR = 2.88e10, 2e6, 0.93, 3600, 1.4e-9
    observation_space = Box(-np.inf, np.inf, (3,), np.float32)  # Charge, price, and seconds since midnight.
    action_space = Box(-WATTS, WATTS, (1,), np.float32)  # Above 0, it charges.

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._charge, self._hour, self._shock = 0.0, int(self.np_random.integers(24)), 0.0
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        stored = min(max(float(action[0]) * self.HOUR, -self._charge), self.JOULES - self._charge)
        bought = stored / self.EFFICIENCY if stored > 0 else stored * self.EFFICIENCY
        euros = -bought * self._price() - self.WEAR * abs(stored)
        self._charge, self._hour = self._charge + stored, (self._hour + 1) % 24
        self._shock = 0.8 * self._shock + 0.15 * self.np_random.standard_normal()
        return self._observe(), euros / 1e6, False, False, {}

    def _price(self) -> float:
        return 2.2e-8 * (1 + 0.4 * math.cos((self._hour - 19) * math.pi / 6)) * math.exp(self._shock)

    def _observe(self) -> np.ndarray:
        return np.array([self._charge, self._price(), self._hour * self.HOUR], np.float32)


class Autoscaler(gymnasium.Env):
    """Each minute a service changes its reserved and its spot servers. Rewards are cents, and never above 0.

    A server starts a minute after it is asked for. Spot servers are cheaper, but may all be taken away.
    """

    REQUESTS_FOR_A_SERVER, CENTS, CENTS_FOR_A_LATE_REQUEST, MOST_SERVERS = 60_000, (16.0, 7.0), 1e-3, 30
    observation_space = Box(0, np.inf, (4,), np.float32)  # Requests a minute, the backlog, and both counts.
    action_space = MultiDiscrete([5, 5])  # From two fewer to two more.

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._level, self._backlog, self._servers = 0.3 * self.np_random.standard_normal(), 0.0, [10, 4]
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self._level = 0.97 * self._level + 0.08 * self.np_random.standard_normal()
        if self.np_random.random() < 0.02:
            self._servers[1] = 0
        waiting = self._backlog + self._requests() - self.REQUESTS_FOR_A_SERVER * sum(self._servers)
        self._backlog = min(max(waiting, 0.0), 2e6)  # Any more time out.
        rent = sum(cents * count for cents, count in zip(self.CENTS, self._servers, strict=True))
        changes = zip(self._servers, action.tolist(), strict=True)
        self._servers = [min(max(count + change - 2, 0), self.MOST_SERVERS) for count, change in changes]
        return self._observe(), -rent - self.CENTS_FOR_A_LATE_REQUEST * self._backlog, False, False, {}

    def _requests(self) -> float:
        return 7e5 * math.exp(self._level)

    def _observe(self) -> np.ndarray:
        return np.array([self._requests(), self._backlog, *self._servers], np.float32)


gymnasium.register("Inventory-v0", Inventory, max_episode_steps=91)
gymnasium.register("Battery-v0", Battery, max_episode_steps=168)
gymnasium.register("Autoscaler-v0", Autoscaler, max_episode_steps=240)
minatar.gym.register_envs()
