"""Plays whole episodes with fixed weights."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from greenroom.actors.actor import Actor
from greenroom.core.config import Config
from greenroom.core.errors import RunError
from greenroom.core.heads import Heads
from greenroom.core.messages import Graph, Weights

MOST_ENVIRONMENTS = 16
LONGEST_EPISODE = 200_000
EVALUATION_STREAM = (0, 0, 0)  # Training's spawn keys are shorter tuples, so no stream is shared.


def evaluate(
    registration: EnvSpec,
    config: Config,
    graph: Graph,
    weights: Weights,
    episodes: int,
    greedy: bool,
    film: Callable[[np.ndarray, float], None] | None = None,
) -> dict[str, Any]:
    """`film` takes a picture before each step, and how many make a second."""
    # Each environment owes a fixed number of episodes. Taking the first to end would favour short ones.
    rounds = episodes if film else -(-episodes // MOST_ENVIRONMENTS)
    width = -(-episodes // rounds)
    owed = np.bincount(np.arange(episodes) % width)
    config = config.model_copy(update={"actors": 1, "num_envs": width, "unroll_length": 1 if film else 32})
    returns, lengths = [], []
    since_last_end = np.zeros(width, int)
    with contextlib.closing(Actor(registration, config, 0, EVALUATION_STREAM)) as actor:
        actor.load(graph)
        while owed.any():
            if film:
                film(*actor.render())
            ended = actor.collect(weights, greedy).episodes
            for episode_return, length, column in zip(*ended, strict=True):
                if owed[column]:
                    owed[column] -= 1
                    returns.append(episode_return)
                    lengths.append(length)
            since_last_end += config.unroll_length
            since_last_end[ended.columns] = 0
            if (since_last_end[owed > 0] > LONGEST_EPISODE).any():
                raise RunError(
                    f"An episode has not ended after {LONGEST_EPISODE:,} steps. Give the environment a time "
                    "limit, as in --env-kwargs '{max_episode_steps: 1000}'."
                )
    totals = np.array(returns) @ Heads(config, actor.spec).component_weights
    return {
        "episodes": episodes,
        "return_mean": float(totals.mean()),
        "return_std": float(totals.std()),
        "return_min": float(totals.min()),
        "return_max": float(totals.max()),
        "return_component": dict(zip(actor.spec.components, np.mean(returns, axis=0).tolist(), strict=True)),
        "episode_length": float(np.mean(lengths)),
    }
