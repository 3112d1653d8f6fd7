"""Decides who plays each agent in each game."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from greenroom.actors.inference.batched import BatchedPolicy
from greenroom.actors.play.players import Chance, Learning, Network, Player, Room, Scripted
from greenroom.core.config import Config
from greenroom.core.games import GameSpec
from greenroom.core.messages import Graph, Weights
from greenroom.core.rollout import FIXED_RIVAL, NO_RIVAL, RANDOM_RIVAL
from greenroom.core.spec import Spec


class Trained(NamedTuple):
    """Another run's policy, and the seat that it takes for each agent."""

    spec: Spec
    graph: Graph
    weights: Weights
    seats: Mapping[int, int]


class Opponent(NamedTuple):
    agents: Sequence[int]  # All of one kind.
    player: Trained | Callable[..., Any] | None  # None plays at random.


class Seating:
    """A game keeps its players to its end. `by_game` [games, agents] holds their places in `players`."""

    def __init__(
        self,
        spec: GameSpec,
        config: Config,
        room: Room,
        policies: Sequence[BatchedPolicy],
        opponents: Sequence[Opponent],
    ) -> None:
        self._spec, self._config, self._room = spec, config, room
        self.players: list[Player] = []
        self.learning = [
            Learning(spec.policies[name], room, policy, self._seats(name), config)
            for name, policy in zip(spec.policies, policies, strict=True)
        ]
        self._usual = self._seat_by_policy(self.learning)
        for agents, player in opponents:
            self._usual[list(agents)] = len(self.players)
            self.players.append(self._opponent(spec.kind_of(agents[0]), player))
        self._usual_rival = FIXED_RIVAL if opponents else NO_RIVAL
        self.by_game = np.tile(self._usual, (len(room.places), 1))
        self.rivals = np.full(len(room.places), self._usual_rival)

        # Under self-play, the players of each rival that a game may still have.
        self._lineups: dict[int, np.ndarray] = {}
        self._offered, self._matches = RANDOM_RIVAL, 0
        if config.self_play:
            self._lineups[RANDOM_RIVAL] = self._seat_by_policy(
                [Chance(one.spec, room) for one in self.learning]
            )

    def begin(self, weights: Weights, greedy: bool) -> None:
        if rival := weights.rival:
            self._offered = rival.version
            if rival.version not in self._lineups:
                self._lineups[rival.version] = self._lineup_for(rival)
        for player in self.players:
            player.begin(weights, greedy)

    def seat(self, games: np.ndarray) -> None:
        """For games that start."""
        if not self._lineups:
            return
        config, draws, sides = self._config, self._room.random.random(len(games)), self._spec.sides
        self.by_game[games], self.rivals[games] = self._usual, self._usual_rival
        for row in np.flatnonzero(draws < config.random_share + config.pool_share):
            game, rival = games[row], RANDOM_RIVAL if draws[row] < config.random_share else self._offered
            others = [
                agent for side in sides if side is not sides[self._matches % len(sides)] for agent in side
            ]
            self.by_game[game, others], self.rivals[game] = self._lineups[rival][others], rival
            self._matches += 1

    def _lineup_for(self, rival: Weights) -> np.ndarray:
        """Runtimes are slow to start, so it takes over those of a rival that no game has any more."""
        idle = [version for version in self._lineups if version >= 0 and version not in self.rivals]
        if idle:
            lineup = self._lineups.pop(idle[0])
        else:
            lineup = self._seat_by_policy(
                [
                    Network(own.spec, self._room, BatchedPolicy(own.policy.graph), self._seats(name))
                    for name, own in zip(self._spec.policies, self.learning, strict=True)
                ]
            )
        for player in (self.players[place] for place in set(lineup.tolist()) - {-1}):
            assert isinstance(player, Network)
            player.policy.weights = rival
        return lineup

    def _seats(self, policy: str) -> dict[int, int]:
        members = enumerate(self._spec.members[policy])
        return {agent: seat for seat, agent in members if self._spec.roster[agent].learns}

    def _seat_by_policy(self, players: Sequence[Player]) -> np.ndarray:
        lineup = np.full(len(self._spec.agents), -1)
        for name, player in zip(self._spec.policies, players, strict=True):
            lineup[self._spec.learners(name)] = len(self.players)
            self.players.append(player)
        return lineup

    def _opponent(self, kind: Spec, player: Trained | Callable[..., Any] | None) -> Player:
        if not isinstance(player, Trained):
            return Chance(kind, self._room) if player is None else Scripted(kind, self._room, player)
        policy = BatchedPolicy(player.graph)
        policy.weights = player.weights
        return Network(player.spec, self._room, policy, player.seats)
