"""Trains SB3's PPO with its defaults on one task of the suite, and prints its greedy returns."""

import json
import sys
from pathlib import Path
from typing import Any

import gymnasium
import minigrid.wrappers
import numpy as np
import stable_baselines3
import torch
from gymnasium.wrappers import FlattenObservation
from stable_baselines3.common.evaluation import evaluate_policy

sys.path.append(str(Path(__file__).parents[1]))


class Single(gymnasium.Env):
    """One of EnvPool's environments."""

    def __init__(self, name: str, seed: int) -> None:
        import envpool

        self._pool = envpool.make(name, env_type="gymnasium", num_envs=1, seed=seed)
        self.observation_space, self.action_space = self._pool.observation_space, self._pool.action_space

    def reset(self, **_: Any) -> tuple[Any, dict]:
        return _first(self._pool.reset()[0]), {}

    def step(self, action: Any) -> tuple:
        return *map(_first, self._pool.step(np.asarray(action)[None])[:4]), {}


def _first(batch: Any) -> Any:
    if isinstance(batch, tuple):  # DeepMind Control's observations are named tuples.
        batch = batch._asdict()
    return {key: part[0] for key, part in batch.items()} if isinstance(batch, dict) else batch[0]


def environment(name: str, seed: int) -> gymnasium.Env:
    """SB3's CNN is too large for a grid, so every observation is flattened for its MLP."""
    env = Single(name.removeprefix("envpool/"), seed) if name.startswith("envpool/") else gymnasium.make(name)
    env = FlattenObservation(minigrid.wrappers.ImgObsWrapper(env) if name.startswith("MiniGrid") else env)
    if isinstance(env.action_space, gymnasium.spaces.Box):  # As SB3's own checker asks.
        env = gymnasium.wrappers.RescaleAction(env, np.float32(-1), np.float32(1))
    env.reset(seed=seed)
    return env


def main(name: str, steps: int, seed: int, episodes: int) -> None:
    torch.set_num_threads(1)
    model = stable_baselines3.PPO("MlpPolicy", environment(name, seed), seed=seed).learn(steps)
    returns, _ = evaluate_policy(
        model, environment(name, seed + 1000), episodes, return_episode_rewards=True, warn=False
    )
    print(json.dumps({"return_mean": float(np.mean(returns)), "return_std": float(np.std(returns))}))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
