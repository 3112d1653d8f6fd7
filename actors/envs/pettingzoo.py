"""One copy of a game behind one interface, and PettingZoo's two kinds in that form."""

import abc
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from greenroom.core.errors import UsageError
from greenroom.core.spaces import NUMERIC, leaves

# An agent, its observation, its reward since its last move, terminated, truncated, and its info.
Turn = tuple[Hashable, Any, Any, bool, bool, Any]


class Game(abc.ABC):
    """`reset` and `step` give the turns of those who have left, and of those who must move."""

    def __init__(self, env: Any) -> None:
        self.env = env

    @property
    def unwrapped(self) -> Any:
        return getattr(self.env, "unwrapped", self.env)

    @property
    def agents(self) -> Sequence[Hashable]:
        if not hasattr(self.env, "possible_agents"):
            raise UsageError("The game must list every agent that may ever take part in possible_agents.")
        return self.env.possible_agents

    def spaces(self, agent: Hashable) -> tuple[Space, Space]:
        return self.env.observation_space(agent), self.env.action_space(agent)

    def state_space(self) -> Space | None:
        """None if it has no state in numbers."""
        self.reset(0)
        try:
            state = self.state()
        except NotImplementedError, AttributeError:
            return None
        if isinstance(declared := getattr(self.env, "state_space", None), Space):
            return declared if all(isinstance(leaf.space, NUMERIC) for leaf in leaves(declared)) else None
        is_numeric = isinstance(state, np.ndarray | list) and np.asarray(state).dtype.kind in "biuf"
        return Box(-np.inf, np.inf, np.shape(state)) if is_numeric else None

    def state(self) -> Any:
        return self.env.state()

    def views(self) -> Mapping[Hashable, Any]:
        """The observations of the agents whose turn it is not."""
        return {}

    def unsettled(self, agent: Hashable) -> Any:
        """The reward that an agent has earned since its last move, and not been told of."""
        return 0

    @abc.abstractmethod
    def reset(self, seed: int | None) -> list[Turn]: ...

    @abc.abstractmethod
    def step(self, actions: dict[Hashable, Any]) -> list[Turn]: ...

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()


class Parallel(Game):
    def reset(self, seed: int | None) -> list[Turn]:
        result = self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise UsageError("A parallel game's reset must return (observations, infos).")
        return self._turns(result[0], {}, {}, {}, result[1], {})

    def step(self, actions: dict[Hashable, Any]) -> list[Turn]:
        movers, result = dict(actions), self.env.step(actions)
        if len(result) != 5:
            raise UsageError(
                "A parallel step must return (observations, rewards, terminations, truncations, infos)."
            )
        observations, rewards, terminations, truncations, infos = result
        return self._turns(observations, rewards, terminations, truncations, infos, movers)

    def _turns(
        self,
        observations: Mapping,
        rewards: Mapping,
        terminations: Mapping,
        truncations: Mapping,
        infos: Mapping | None,
        movers: dict,
    ) -> list[Turn]:
        present, infos, turns = dict.fromkeys(self.env.agents), infos or {}, []
        for agent in movers | present:
            truncated = truncations.get(agent, False)
            terminated = terminations.get(agent, False) or not (truncated or agent in present)
            if agent in movers or not (terminated or truncated):
                reward = rewards.get(agent, 0)
                turns.append(
                    (agent, observations.get(agent), reward, terminated, truncated, infos.get(agent))
                )
        return turns


class TurnBased(Game):
    def reset(self, seed: int | None) -> list[Turn]:
        self.env.reset(seed=seed)
        return self._turns()

    def step(self, actions: dict[Hashable, Any]) -> list[Turn]:
        self.env.step(*actions.values())
        return self._turns()

    def views(self) -> Mapping[Hashable, Any]:
        env = self.env
        return {agent: env.observe(agent) for agent in env.agents if agent != env.agent_selection}

    def unsettled(self, agent: Hashable) -> Any:
        return self.env._cumulative_rewards.get(agent, 0)

    def _turns(self) -> list[Turn]:
        env, turns = self.env, list[Turn]()
        while env.agents:
            agent = env.agent_selection
            observation, reward, terminated, truncated, info = env.last()
            turns.append((agent, observation, reward, terminated, truncated, info))
            if not (terminated or truncated):
                break
            env.step(None)
            if agent in env.agents:
                raise UsageError(f"The agent {agent!r} has ended, so step(None) must remove it from agents.")
        return turns
