"""EnvPool's batches of environments."""

import functools
import math
import warnings
from typing import Any

import numpy as np

from greenroom.actors.envs.batches import Environments, Vectorised
from greenroom.core.config import Config
from greenroom.core.errors import UsageError


def make(name: str, config: Config, count: int, seed: int) -> Environments:
    import envpool

    for key in sorted(config.env_kwargs.keys() & {"num_envs", "batch_size", "seed", "env_type"}):
        raise UsageError(f"env_kwargs cannot hold {key}: Greenroom sets it for each actor's pool.")
    options = {"num_threads": 1} | config.env_kwargs
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # On the precision of its bounds.
        env: Any = envpool.make(name, env_type="gymnasium", num_envs=count, seed=seed, **options)
        settings = env.config
        if settings.get("max_num_players", 1) > 1:
            raise UsageError(f"{config.env} has several players. Give such a game as PettingZoo's.")
        # Its ports of Gymnasium-Robotics lack compute_reward, but declare its terms where a goal is a place.
        if "distance_threshold" in settings and settings.get("target_rotation", "ignore") == "ignore":
            is_sparse = settings.get("reward_type") == "sparse"
            env.compute_reward = functools.partial(_by_distance, settings["distance_threshold"], is_sparse)
        stacks_frames = "stack_num" in settings and settings.get("gray_scale", False)
        return Vectorised(env, config, None, "repeat" if stacks_frames else None)


def _by_distance(
    threshold: float, is_sparse: bool, achieved: np.ndarray, desired: np.ndarray, _: Any
) -> float:
    distance = math.dist(achieved.flat, desired.flat)
    return -float(distance > threshold) if is_sparse else -distance
