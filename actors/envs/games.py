"""A batch of games with several agents. Each starts anew on the step after its end."""

import collections
import contextlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import gymnasium
import numpy as np

from greenroom.actors.envs.batches import Environments, whole_limit
from greenroom.actors.envs.openspiel import Spiel
from greenroom.actors.envs.pettingzoo import Game, Parallel, Turn, TurnBased
from greenroom.actors.envs.rewards import CostReader, component_names, components_of
from greenroom.actors.randomness import preferred_actions
from greenroom.actors.rollouts.turns import Move, Turns
from greenroom.core import masks
from greenroom.core.config import Config
from greenroom.core.errors import UsageError, suggest
from greenroom.core.games import GameSpec


def adapter(env: Any) -> type[Game] | None:
    """By what it offers, so that no library of games is imported for a single agent."""
    if isinstance(env, gymnasium.Env):
        return None
    if hasattr(env, "new_initial_state"):
        return Spiel
    if hasattr(env, "agent_iter"):
        return TurnBased
    return Parallel if callable(getattr(env, "observation_space", None)) else None


class Games(Environments[Turns, Sequence[Move]]):
    spec: GameSpec

    def __init__(self, games: Sequence[Game], config: Config, seed: int, limit: int | None) -> None:
        """After `limit` steps a game is cut off."""
        first = games[0]
        self.members, self.count, self._seed, self._limit = games, len(games), seed, whole_limit(limit)
        self._agents, self._reward_keys = list(first.agents), config.reward_keys
        self._numbers = {agent: number for number, agent in enumerate(self._agents)}
        own_spaces = {str(agent): first.spaces(agent) for agent in self._agents}
        if len(own_spaces) < len(self._agents):
            raise UsageError("Two of the game's possible_agents have the same name.")
        reward_space = getattr(first.unwrapped, "reward_space", None)  # MOMAland's is a method.
        reward_space = reward_space(self._agents[0]) if callable(reward_space) else reward_space
        state_space = first.state_space() if config.central_critic else None
        self.spec = GameSpec.of(own_spaces, component_names(reward_space, config), config, state_space)
        self.time_limit = self._limit or whole_limit(getattr(first.unwrapped, "max_cycles", None))
        self.costs = CostReader(config)
        self._own_components = self.spec.components[: len(self.spec.components) - len(config.cost_keys)]
        self._has_views = config.central_critic and not self.spec.has_state
        # For each game, the last observation of each agent that has moved and not left.
        self._present: list[dict[Hashable, Any]] = [{} for _ in games]
        self._lengths = [0] * self.count

    def reset(self) -> Turns:
        for seed, game in enumerate(self.members, self._seed):
            for number, agent in enumerate(self._agents):  # Games also draw from their spaces.
                for role, space in enumerate(game.spaces(agent), 1):
                    space.seed(seed + 2**32 * (2 * number + role))
        return self._joined([game.reset(seed) for seed, game in enumerate(self.members, self._seed)])

    def step(self, actions: Sequence[Move]) -> Turns:
        by_game = collections.defaultdict[int, dict[Hashable, Any]](dict)
        for index, agent, action in sorted(actions, key=lambda move: move[1]):
            by_game[index][self._agents[agent]] = action
        shown = []
        for index, game in enumerate(self.members):
            is_playing = index in by_game
            self._lengths[index] = self._lengths[index] + 1 if is_playing else 0
            shown.append(game.step(by_game[index]) if is_playing else game.reset(None))
            self.after_step(is_playing)
        return self._joined(shown)

    def legal_actions(self, shown: Turns, random: np.random.Generator) -> Sequence[Move]:
        moves = []
        for row in np.flatnonzero(~shown.ended).tolist():
            game, agent, observation, _, _, _, info = (part[row] for part in shown[:-2])
            kind = self.spec.kind_of(agent)
            try:
                kind.flatten_observations([observation])
                legal = masks.gathered(kind, [observation], [info], np.zeros(1, bool))
            except UsageError as error:
                raise UsageError(f"The agent {self.spec.agents[agent]!r}: {error}") from None
            actions = preferred_actions(
                kind, random.random((1, kind.mask_size)) + (0 if legal is None else legal)
            )
            moves.append((int(game), int(agent), kind.split_actions(actions)[0]))
        return moves

    def methods(self, name: str) -> list[Callable[..., Any]]:
        holders = [game.env if hasattr(game.env, name) else game.unwrapped for game in self.members]
        return [getattr(holder, name) for holder in holders if hasattr(holder, name)]

    def render(self) -> tuple[Any, float]:
        env = self.members[0].env
        return env.render(), getattr(env, "metadata", {}).get("render_fps", 30)

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            for game in self.members:
                stack.callback(game.close)

    def _joined(self, shown: Sequence[list[Turn]]) -> Turns:
        rows, states, views = [], {}, list[tuple[int, int, Any]]()
        for index, (game, turns) in enumerate(zip(self.members, shown, strict=True)):
            present, is_live = self._present[index], False
            for agent, observation, reward, terminated, truncated, info in self._settled(index, turns):
                if (number := self._numbers.get(agent)) is None:
                    hint = suggest(str(agent), self.spec.agents)
                    raise UsageError(f"The agent {agent!r} is not among the game's possible_agents.{hint}")
                if self._reward_keys:
                    reward = self._components(reward, info, agent in present and info is not None)
                if terminated or truncated:
                    last = present.pop(agent, None)
                    observation = last if last is None or observation is None else observation
                elif observation is None:
                    raise UsageError(f"The agent {agent!r} must move, and has no observation.")
                else:
                    present[agent] = observation
                rows.append((index, number, observation, reward, terminated, terminated or truncated, info))
                is_live = is_live or not terminated
            if is_live and self.spec.has_state:
                states[index] = game.state()
            elif is_live and self._has_views:
                views += [(index, self._numbers[agent], view) for agent, view in game.views().items()]
        games, agents, observations, rewards, *endings, infos = zip(*rows, strict=True)
        is_terminal, ended = np.array(endings, bool)
        return Turns(
            np.array(games),
            np.array(agents),
            observations,
            self.costs.with_costs(self._table(rewards), infos),
            is_terminal,
            ended,
            infos,
            states,
            views,
        )

    def _settled(self, index: int, turns: list[Turn]) -> list[Turn]:
        """A game that is over or cut off gives a last turn to each agent that is still in it."""
        game, present = self.members[index], self._present[index]
        if not (turns or present):
            raise UsageError("After its reset, the game has no agents.")
        goes_on = any(not (turn[3] or turn[4]) for turn in turns)
        if goes_on and self._lengths[index] != self._limit:
            return turns
        turns = [(*turn[:4], True, turn[5]) for turn in turns] if goes_on else turns
        told, views = {turn[0] for turn in turns}, game.views() if goes_on else {}
        return turns + [
            (agent, views.get(agent), game.unsettled(agent), not goes_on, goes_on, None)
            for agent in present
            if agent not in told
        ]

    def _components(self, reward: Any, info: Any, is_strict: bool) -> list[Any]:
        """Before an agent's first move, its info need not have them."""
        known = info if is_strict else dict.fromkeys(self._reward_keys, 0) | dict(info or {})
        return components_of(reward, known, self._reward_keys)

    def _table(self, rewards: Sequence[Any]) -> np.ndarray:
        components = self._own_components
        with contextlib.suppress(TypeError, ValueError):
            return np.array(rewards, float).reshape(len(rewards), len(components))
        table = np.zeros((len(rewards), len(components)))
        for row, reward in zip(table, rewards, strict=True):  # A first turn's 0 stands for any vector.
            try:
                row[:] = reward
            except TypeError, ValueError:
                raise UsageError(
                    f"The reward {reward!r} does not fit the components {list(components)}. "
                    "A game with vector rewards must declare a reward_space."
                ) from None
        return table
