"""Trains SB3's SAC with HER on one of EnvPool's Fetch tasks until it succeeds, for benchmark_goals.py."""

import json
import sys
import time
from typing import Any

import envpool
import gymnasium
import numpy as np
from stable_baselines3 import SAC, HerReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

# The RL Baselines3 Zoo's settings for FetchReach.
ZOO = {"gamma": 0.95, "learning_rate": 1e-3, "learning_starts": 1000, "policy_kwargs": {"net_arch": [64, 64]}}


class Single(gymnasium.Env):
    def __init__(self, name: str, seed: int) -> None:
        self.pool = envpool.make(name, env_type="gymnasium", num_envs=1, seed=seed)
        self.observation_space, self.action_space = self.pool.observation_space, self.pool.action_space

    def reset(self, **_: Any) -> tuple:
        return {key: rows[0] for key, rows in self.pool.reset()[0].items()}, {}

    def step(self, action: np.ndarray) -> tuple:
        seen, *results, info = self.pool.step(action[None])
        seen = {key: rows[0] for key, rows in seen.items()}
        return seen, *(result.item() for result in results), {"is_success": info["is_success"].item()}

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray, info: Any) -> np.ndarray:
        return -np.float32(
            np.linalg.norm(achieved - desired, axis=-1) > self.pool.config["distance_threshold"]
        )


class Finish(BaseCallback):
    def _on_step(self) -> bool:
        successes = self.model.ep_success_buffer
        is_solved = len(successes) == 100 and np.mean(successes) >= race["success"]
        return not is_solved and time.time() < race["began"] + race["seconds"]


if __name__ == "__main__":
    race = json.loads(sys.argv[1])
    envs = VecNormalize(make_vec_env(lambda: Single(race["pool"], race["seed"])), gamma=ZOO["gamma"])
    model = SAC("MultiInputPolicy", envs, replay_buffer_class=HerReplayBuffer, seed=race["seed"], **ZOO)
    model.learn(10**9, callback=Finish())
    success = float(np.mean(model.ep_success_buffer))
    print(
        json.dumps({"seconds": time.time() - race["began"], "steps": model.num_timesteps, "success": success})
    )
