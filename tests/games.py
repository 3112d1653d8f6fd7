"""Small games whose outcomes are known."""

import time

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

NUMBERS = spaces.Box(-np.inf, np.inf, (3,))


class InTurns(AECEnv):
    metadata = {"render_modes": ["rgb_array"]}
    random = np.random.default_rng(0)

    def reset(self, seed=None, options=None):
        self.random = self.random if seed is None else np.random.default_rng(seed)
        self.agents, self.time = [], 0
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations, self.infos = (
            {},
            {},
            {},
            {},
            {},
        )
        for agent in self.possible_agents[:2]:
            self.join(agent)
        self.agent_selection = self.agents[0]

    def join(self, agent):
        self.agents.append(agent)
        self.rewards[agent] = self._cumulative_rewards[agent] = 0
        self.terminations[agent], self.truncations[agent], self.infos[agent] = False, False, {}

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            return self._was_dead_step(action)
        self._cumulative_rewards[agent] = 0
        self._clear_rewards()
        self.time += 1
        self.move(agent, action)
        self._accumulate_rewards()
        self._deads_step_first()

    def render(self):
        return np.full((16, 16, 3), 40 * self.time, np.uint8)


class Ladder(InTurns):
    """Four moves in turn. Move m pays the mover m for action 1, and costs the other player that much."""

    possible_agents = ["left", "right"]

    def __init__(self, render_mode=None):
        self.stake = 1

    def observation_space(self, agent):
        return spaces.Discrete(5)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return self.time

    def set_stake(self, stake):
        self.stake = stake
        return stake

    def move(self, agent, action):
        self.agent_selection = self.agents[self.time % 2]
        won = self.stake * self.time * action
        self.rewards = {agent: won, self.agent_selection: -won}
        self.infos[agent] = {"won": won}
        self.terminations = dict.fromkeys(self.agents, self.time == 4)


class Dawdling(Ladder):
    def move(self, agent, action):
        time.sleep(0.005)
        super().move(agent, action)


def always_one(observation):
    return 1


class Logged:
    """Agents come and go by chance. Each observation is unique, and `log` has every completed step."""

    possible_agents = ["scout_0", "scout_1", "base", "scout_2"]
    log, serial = [], 0

    def observation_space(self, agent):
        return (
            spaces.Dict(numbers=NUMBERS, action_mask=spaces.MultiBinary(3)) if "scout" in agent else NUMBERS
        )

    def action_space(self, agent):
        return spaces.Discrete(3) if "scout" in agent else spaces.Box(-1, 1, (1,))

    def show(self, agent):
        Logged.serial += 1
        numbers = np.float32([Logged.serial / 64, self.possible_agents.index(agent), self.random.normal()])
        self.shown[agent] = numbers[0]
        mask = np.arange(3) != Logged.serial % 3
        return {"numbers": numbers, "action_mask": mask} if "scout" in agent else numbers

    def check(self, agent, action):
        assert "scout" not in agent or action != round(self.shown[agent] * 64) % 3


class Bazaar(Logged, InTurns):
    def reset(self, seed=None, options=None):
        super().reset(seed)
        self.shown, self.open, self.left = {}, {}, set()

    def last(self, observe=True):
        agent = self.agent_selection
        observation, before = self.show(agent), self.open.pop(agent, None)
        if before:
            Logged.log.append((before[0], before[1], self.shown[agent], self.terminations[agent]))
        ending = self.terminations[agent], self.truncations[agent]
        return observation, self._cumulative_rewards[agent], *ending, {}

    def observe(self, agent):
        numbers = np.float32([-1, self.possible_agents.index(agent), 0])
        return {"numbers": numbers, "action_mask": np.zeros(3, bool)} if "scout" in agent else numbers

    def move(self, agent, action):
        self.check(agent, action)
        self.open[agent] = [self.shown[agent], 0]
        for other in self.possible_agents:
            if other not in self.agents and self.random.random() < 0.2:
                self.join(other)
        for other in self.agents:
            self.rewards[other] = int(self.random.integers(9))
            self.terminations[other] = bool(self.random.random() < 0.1)
            self.truncations[other] = self.time == 12
            if other in self.open:
                self.open[other][1] += self.rewards[other]
        staying = [other for other in self.agents if not self.terminations[other]] or self.agents
        self.agent_selection = staying[self.random.integers(len(staying))]


class Field(Logged, ParallelEnv):
    def reset(self, seed=None, options=None):
        self.random = self.random if seed is None else np.random.default_rng(seed)
        self.agents, self.time, self.shown = self.possible_agents[:3], 0, {}
        return {agent: self.show(agent) for agent in self.agents}, {}

    def step(self, actions):
        assert list(actions) == sorted(self.agents, key=self.possible_agents.index)
        self.time += 1
        observations, rewards, terminations = {}, {}, {}
        for agent, action in actions.items():
            self.check(agent, action)
            before, observations[agent] = self.shown[agent], self.show(agent)
            rewards[agent], terminations[agent] = int(self.random.integers(9)), self.random.random() < 0.15
            Logged.log.append((before, rewards[agent], self.shown[agent], terminations[agent]))
        self.agents = [agent for agent in self.agents if not terminations[agent]]
        for agent in self.possible_agents:
            if agent not in actions and self.random.random() < 0.3:
                self.agents.append(agent)
                observations[agent] = self.show(agent)
        self.agents = self.agents if self.time < 9 else []
        return observations, rewards, terminations, dict.fromkeys(actions, self.time == 9), {}


class Hidden(ParallelEnv):
    """One step. Each is paid for an action of its own, and gets a prize that only the state shows."""

    possible_agents = ["red_0", "red_1", "blue"]
    state_space = spaces.Box(0, 1, (1,))

    def __init__(self, continuous=False):
        self.continuous = continuous

    def observation_space(self, agent):
        return spaces.Box(0, 1, (1 + (agent == "blue"),))

    def action_space(self, agent):
        return spaces.Box(0, 2, (1,)) if self.continuous else spaces.Discrete(3)

    def state(self):
        return [self.prize]

    def reset(self, seed=None, options=None):
        self.random = self.random if seed is None else np.random.default_rng(seed)
        self.agents, self.prize = self.possible_agents, self.random.random()
        return {agent: np.zeros(self.observation_space(agent).shape) for agent in self.agents}, {}

    def step(self, actions):
        misses = {agent: np.sum(np.abs(actions[agent] - seat)) for seat, agent in enumerate(self.agents)}
        infos = {agent: {"miss": -misses[agent], "prize": self.prize} for agent in actions}
        self.agents = []
        return (
            {},
            {agent: self.prize - misses[agent] for agent in actions},
            dict.fromkeys(actions, True),
            {},
            infos,
        )
