"""Plays whole episodes with fixed weights."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from greenroom.actors.actor import Actor
from greenroom.actors.envs.registry import Recipe
from greenroom.actors.play.seating import Opponent
from greenroom.core.config import Config
from greenroom.core.errors import RunError
from greenroom.core.heads import Heads, exceeded
from greenroom.core.messages import Graph, Weights
from greenroom.core.rollout import Results, mean_by_agent, mean_info

MOST_ENVIRONMENTS = 16
LONGEST_EPISODE = 200_000
LONGEST_STRIDE, STRIDE_SECONDS = 32, 0.02
EVALUATION_STREAM = (0, 0, 0)  # Training's spawn keys are shorter tuples, so no stream is shared.

Film = Callable[[np.ndarray, float], None]  # Takes a picture before each step, and how many make a second.


class Evaluation:
    """It can be played a little at a time, so that an endless episode holds nothing else up."""

    def __init__(
        self,
        recipe: Recipe,
        config: Config,
        graphs: Sequence[Graph],
        episodes: int,
        film: Film | None = None,
        first_env: int = 0,
        opponents: Sequence[Opponent] = (),
    ) -> None:
        # A simulator may allow no more copies than the run had.
        rounds = episodes if film else -(-episodes // min(MOST_ENVIRONMENTS, config.num_envs))
        width = -(-episodes // rounds)
        # Each environment owes a fixed number of episodes. Taking the first to end would favour short ones.
        self._owed, self._since_last_end = np.bincount(np.arange(episodes) % width), np.zeros(width, int)
        sizes = {"actors": 1, "num_envs": width, "unroll_length": 1 if film else LONGEST_STRIDE}
        self._config, self._film, self._stride = (
            config.model_copy(update=sizes | {"hindsight": False}),
            film,
            1,
        )
        self._played: list[tuple] = []
        self._actor = Actor(recipe, self._config, 0, EVALUATION_STREAM, first_env, opponents=opponents)
        self._actor.load(graphs)

    def play(
        self,
        weights: Weights,
        greedy: bool = True,
        seconds: float = math.inf,
        longest_episode: float = LONGEST_EPISODE,
    ) -> dict[str, Any] | None:
        """Returns the scores once all episodes are over."""
        deadline = time.monotonic() + seconds
        while self._owed.any():
            if (began := time.monotonic()) > deadline:
                return None
            if self._film:
                self._film(*self._actor.render())
            self._play_stride(weights, greedy)
            if (longest := self._since_last_end[self._owed > 0].max(initial=0)) > longest_episode:
                raise RunError(
                    f"An episode has not ended after {longest:,} steps. Give the environment a time "
                    "limit, as in --env-kwargs '{max_episode_steps: 1000}'."
                )
            # Sampling draws noise for a whole stride, so its length must not depend on the clock.
            if not greedy or time.monotonic() - began < STRIDE_SECONDS:
                self._stride = min(2 * self._stride, self._config.unroll_length)
        return self._scores()

    def close(self) -> None:
        self._actor.close()

    def _play_stride(self, weights: Weights, greedy: bool) -> None:
        fragment = self._actor.collect(weights, greedy, most_steps=self._stride * len(self._owed))
        returns, lengths, columns, infos, results = fragment.episodes
        games = zip(*results, strict=True) if results else [()] * len(columns)
        infos = infos or [{}] * len(columns)
        for *episode, column in zip(returns, lengths, infos, games, columns, strict=True):
            if self._owed[column]:
                self._owed[column] -= 1
                self._played.append((column, *episode))
        self._since_last_end += fragment.steps + fragment.bad_steps
        self._since_last_end[fragment.episodes.columns] = 0

    def _scores(self) -> dict[str, Any]:
        # By environment, so that each place in `returns` is the same seed's episode at every evaluation.
        _, returns, lengths, infos, games = zip(
            *sorted(self._played, key=lambda played: played[0]), strict=True
        )
        spec = self._actor.spec
        heads, limits = Heads(self._config, spec), self._config.cost_limits
        component_weights = heads.component_weights
        totals = np.array(returns) @ component_weights
        scores: dict[str, Any] = {
            "episodes": len(totals),
            "return_mean": float(totals.mean()),
            "return_std": float(totals.std()),
            "return_min": float(totals.min()),
            "return_max": float(totals.max()),
            "return_component": dict(zip(spec.components, np.mean(returns, axis=0).tolist(), strict=True)),
            "episode_length": float(np.mean(lengths)),
            "episode_info": mean_info(infos),
            "returns": totals.tolist(),
        }
        if limits:
            costs = dict(zip(limits, np.mean(returns, axis=0)[heads.cost_components].tolist(), strict=True))
            scores |= {"episode_cost": costs, "within_limits": not exceeded(costs, limits)}
        if spec.agents:
            results = Results._make(map(np.array, zip(*games, strict=True)))
            scores["return_by_agent"] = mean_by_agent(spec.agents, results.returns @ component_weights)
            if not results.is_own.all():
                signs = np.sign(results.margins(component_weights)).tolist()
                scores |= {"wins": signs.count(1), "draws": signs.count(0), "losses": signs.count(-1)}
        return scores
