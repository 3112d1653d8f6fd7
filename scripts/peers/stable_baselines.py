"""Runs one workload on Stable-Baselines3 or SBX, and prints its figure. benchmark.py starts it."""

import json
import sys
import time
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv


class Pool(VecEnv):
    """EnvPool as a VecEnv, which resets in the step that ends an episode, so every step is a real one."""

    def __init__(self, name: str, count: int) -> None:
        import envpool

        self.pool = envpool.make(name, env_type="gymnasium", num_envs=count, seed=0)
        super().__init__(count, self.pool.observation_space, self.pool.action_space)

    def reset(self) -> np.ndarray:
        return self.pool.reset()[0]

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions

    def step_wait(self) -> tuple:
        observations, rewards, terminated, truncated, _ = self.pool.step(self.actions)
        ended = terminated | truncated
        infos: list[dict] = [{} for _ in ended]
        indices = np.flatnonzero(ended).astype(np.int32)
        for index in indices:
            infos[index]["terminal_observation"] = observations[index].copy()
            infos[index]["TimeLimit.truncated"] = not terminated[index]
        if len(indices):
            observations[indices] = self.pool.reset(indices)[0]
        return observations, rewards, ended, infos

    def get_attr(self, *_: Any, **__: Any) -> list:
        return [None] * self.num_envs

    def env_is_wrapped(self, *_: Any, **__: Any) -> list[bool]:
        return [False] * self.num_envs

    close = set_attr = env_method = get_attr


class Stopwatch(BaseCallback):
    """Counts the steps between the starts of two rollouts, all of which have been trained on."""

    def __init__(self, warm_up: float, seconds: float) -> None:
        super().__init__()
        self.warm_up, self.seconds = warm_up, seconds
        self.marks: list[tuple[float, int]] = []
        self.rate = 0.0

    def _on_rollout_start(self) -> None:
        self.marks.append((time.perf_counter(), self.num_timesteps))
        if len(self.marks) > 2 and self.marks[-1][0] > self.marks[1][0] + self.warm_up + self.seconds:
            first = next(mark for mark in self.marks[1:] if mark[0] >= self.marks[1][0] + self.warm_up)
            self.rate = (self.marks[-1][1] - first[1]) / (self.marks[-1][0] - first[0])

    def _on_step(self) -> bool:
        return not self.rate


class UntilSolved(BaseCallback):
    def _on_step(self) -> bool:
        returns = (
            [episode["r"] for episode in self.model.ep_info_buffer] if self.locals["dones"].any() else []
        )
        return len(returns) < 100 or np.mean(returns) < 475


def solve_cartpole(library: str) -> None:
    """With the RL Baselines3 Zoo's settings. It prints the time at which the mean return reached 475."""
    model = __import__(library).PPO(
        "MlpPolicy",
        make_vec_env("CartPole-v1", 8, seed=0),
        n_steps=32,
        batch_size=256,
        n_epochs=20,
        gamma=0.98,
        gae_lambda=0.8,
        learning_rate=lambda left: 1e-3 * left,
        clip_range=lambda left: 0.2 * left,
        seed=0,
    )
    model.learn(100_000, callback=UntilSolved())
    is_solved = np.mean([episode["r"] for episode in model.ep_info_buffer]) >= 475
    print(json.dumps(time.time() if is_solved else float("inf")))


def main(library: str, workload: dict[str, Any]) -> None:
    import torch

    pixels = workload["pixels"]
    torch.set_num_threads(2 if pixels else 1)
    if "pool" not in workload:
        return solve_cartpole(library)
    model = __import__(library).PPO(
        "CnnPolicy" if pixels else "MlpPolicy",
        Pool(workload["pool"], workload["num_envs"]),
        n_steps=workload["unroll_length"],
        n_epochs=workload["epochs"],
        batch_size=workload["num_envs"] * workload["unroll_length"] // workload["minibatches"],
        seed=0,
    )
    stopwatch = Stopwatch(workload["warm_up"], workload["seconds"])
    model.learn(10**9, callback=stopwatch)
    print(json.dumps(stopwatch.rate))


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
