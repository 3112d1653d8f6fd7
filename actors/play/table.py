"""A batch of games in play: hands each turn to its player, and keeps the score."""

import collections
from collections.abc import Sequence

import numpy as np

from greenroom.actors.envs import info as final_info
from greenroom.actors.inference.batched import BatchedPolicy
from greenroom.actors.play.overview import Overview
from greenroom.actors.play.players import Room
from greenroom.actors.play.seating import Opponent, Seating
from greenroom.actors.rollouts.turns import Move, Turns
from greenroom.core.config import Config
from greenroom.core.games import GameSpec
from greenroom.core.messages import Weights
from greenroom.core.rollout import Episodes, Recorded, Results, mean_info, mean_where


class Table:
    def __init__(
        self,
        spec: GameSpec,
        config: Config,
        policies: Sequence[BatchedPolicy],
        opponents: Sequence[Opponent],
        places: np.ndarray,
        random: np.random.Generator,
        first: Turns,
    ) -> None:
        self.width, agents = len(places), len(spec.agents)
        self._seating = Seating(spec, config, Room(spec.agents, places, random), policies, opponents)
        self._overview = Overview(spec, self.width)
        self._first: Turns | None = first  # Seats are given only with weights, which name the rival.
        self._most_rounds = 2 * agents * config.unroll_length  # Those who learn may get no turn for long.
        self._is_playing, self._lengths = np.zeros(self.width, bool), np.zeros(self.width)
        self._returns = np.full((self.width, agents, len(spec.components)), np.nan)
        self._last_infos = collections.defaultdict[int, list[dict[str, float]]](list)
        self._clear()

    @property
    def is_full(self) -> bool:
        return self._rounds >= self._most_rounds or any(
            one.unroller.is_full for one in self._seating.learning
        )

    def begin(self, weights: Weights, greedy: bool) -> None:
        self._seating.begin(weights, greedy)
        first, self._first = self._first, None
        if first:
            self.observe(first)

    def decide(self) -> list[Move]:
        return [move for player in self._seating.players for move in player.moves()]

    def observe(self, turns: Turns) -> None:
        is_shown, goes_on = np.zeros((2, self.width), bool)
        is_shown[turns.games], goes_on[turns.games[~turns.ended]] = True, True
        starting, has_stepped = np.flatnonzero(is_shown & ~self._is_playing), is_shown & self._is_playing
        self._is_playing[is_shown] = goes_on[is_shown]
        self._steps += has_stepped
        self._lengths += has_stepped
        self._rounds += 1
        if len(starting):
            self._seating.seat(starting)
        self._overview.update(turns, starting)
        self._score(turns)

        places = self._seating.by_game[turns.games, turns.agents]
        for row in np.flatnonzero(turns.ended).tolist():
            if turns.observations[row] is None:
                places[row] = -1
            if numbers := final_info.numbers(turns.infos[row]):
                self._last_infos[int(turns.games[row])].append(numbers)
        for place in sorted(set(places.tolist()) - {-1}):
            self._seating.players[place].observe(turns.take(places == place), self._overview.arrays)
        if len(over := np.flatnonzero(is_shown & ~goes_on)):
            self._end(over)

    def finish(self) -> Recorded:
        rollouts, voided = zip(*(player.unroller.finish() for player in self._seating.learning), strict=True)
        games, lengths, *parts = map(np.concatenate, zip(*self._ended, strict=True))
        results = Results(*parts)
        returns = mean_where(results.returns, results.is_own[..., None], axis=1)
        episodes = Episodes(returns, lengths, games, self._infos if any(self._infos) else (), results)
        bad_steps = np.concatenate([counts.reshape(self.width, -1) for counts in voided], axis=1).sum(axis=1)
        recorded = Recorded(rollouts, self._steps, episodes, bad_steps)
        self._clear()
        return recorded

    def _score(self, turns: Turns) -> None:
        parts = self._returns[turns.games, turns.agents], turns.rewards
        self._returns[turns.games, turns.agents] = sum(np.where(np.isfinite(part), part, 0) for part in parts)

    def _end(self, games: np.ndarray) -> None:
        seating = self._seating
        is_own = seating.by_game[games] < len(seating.learning)
        self._ended.append((games, self._lengths[games], self._returns[games], is_own, seating.rivals[games]))
        self._infos += [mean_info(self._last_infos.pop(game, ())) for game in games.tolist()]
        self._lengths[games], self._returns[games] = 0, np.nan

    def _clear(self) -> None:
        self._steps, self._rounds = np.zeros(self.width, int), 0
        self._ended: list[tuple[np.ndarray, ...]] = []
        self._infos: list[dict[str, float]] = []
        self._end(np.zeros(0, int))  # So that there is always something to join.
