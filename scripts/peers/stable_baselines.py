"""Runs one workload on Stable-Baselines3 or SBX, for benchmark.py."""

import importlib
import json
import pkgutil
import sys
from typing import Any

import numpy as np
import torch
from measuring import Stopwatch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

STEPS = 10**9  # The stopwatch ends the run.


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


class Timing(BaseCallback):
    def __init__(self, workload: dict[str, Any]) -> None:
        super().__init__()
        self.stopwatch = Stopwatch(workload)

    def _on_rollout_start(self) -> None:
        self.stopwatch.mark(self.num_timesteps, [episode["r"] for episode in self.model.ep_info_buffer])

    def _on_step(self) -> bool:
        return not self.stopwatch.is_done


def tuned_for_cartpole(library: Any, seed: int) -> Any:
    """With the RL Baselines3 Zoo's settings, whose schedules end at 100,000 steps."""

    def annealed(start: float) -> Any:
        return lambda left: start * max(1 - (1 - left) * STEPS / 100_000, 0)

    return library.PPO(
        "MlpPolicy",
        make_vec_env("CartPole-v1", 8, seed=seed),
        n_steps=32,
        batch_size=256,
        n_epochs=20,
        gamma=0.98,
        gae_lambda=0.8,
        learning_rate=annealed(1e-3),
        clip_range=annealed(0.2),
        seed=seed,
    )


def environments(workload: dict[str, Any]) -> VecEnv:
    if ":" not in workload["env"]:
        return Pool(workload["pool"], workload["num_envs"])
    makers = [pkgutil.resolve_name(workload["env"])] * workload["num_envs"]
    return SubprocVecEnv(makers, "fork") if workload["env"].endswith("slow") else DummyVecEnv(makers)


def sized_as(library: Any, workload: dict[str, Any]) -> Any:
    envs, unroll = environments(workload), workload["unroll_length"]
    policy = (
        "CnnPolicy"
        if "hidden" not in workload
        else "MlpPolicy"
        if envs.observation_space.shape
        else "MultiInputPolicy"
    )
    network = {"policy_kwargs": {"net_arch": workload["hidden"]}} if "hidden" in workload else {}
    steps = workload["num_envs"] * unroll
    if workload["algo"] == "ppo":
        sizes = {"n_epochs": workload["epochs"], "batch_size": steps // workload["minibatches"]}
        return library.PPO(policy, envs, n_steps=unroll, **sizes, **network)
    options = {
        "train_freq": unroll,
        "batch_size": workload["batch_size"],
        "gradient_steps": steps * workload["replay_ratio"] // workload["batch_size"],
        "learning_starts": 0,
        "buffer_size": 100_000,  # It keeps eight frames a step, so a million would not fit.
    } | network
    if workload["algo"] == "ddpg":  # Greenroom's has twin critics, and so has TD3.
        return library.TD3(policy, envs, policy_delay=1, **options)
    if workload["algo"] == "sac":
        return library.SAC(policy, envs, **options)
    return library.DQN(policy, envs, **options)


def main(name: str, workload: dict[str, Any]) -> None:
    torch.set_num_threads(workload["torch_threads"])
    library = importlib.import_module(name)
    is_tuned = workload.get("until_solved")
    model = tuned_for_cartpole(library, workload["seed"]) if is_tuned else sized_as(library, workload)
    model.learn(STEPS, callback=Timing(workload))


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
