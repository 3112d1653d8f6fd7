"""Runs one workload on RLlib's PPO or APPO, for benchmark.py and benchmark_grpc.py."""

import contextlib
import json
import os
import pkgutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import envpool
import gymnasium
import numpy as np
from measuring import Stopwatch
from pettingzoo.utils import BaseWrapper

RUNNERS = 2


class Pool(gymnasium.vector.VectorEnv):
    """EnvPool without its info, which RLlib would split, and with images as RLlib needs them."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.num_envs = options["num_envs"]
        self.pool = envpool.make(options["pool"], env_type="gymnasium", num_envs=self.num_envs)
        self.metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.NEXT_STEP}
        space = self.pool.observation_space
        self.scale = np.float32(1 / 255 if space.dtype == np.uint8 else 1)
        low, high = self.arranged(np.stack([space.low, space.high]))
        self.single_observation_space = gymnasium.spaces.Box(low, high)
        self.single_action_space = self.pool.action_space
        self.observation_space, self.action_space = (
            gymnasium.vector.utils.batch_space(single, self.num_envs)
            for single in (self.single_observation_space, self.single_action_space)
        )

    def arranged(self, observations: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(np.moveaxis(observations, 1, -1), np.float32) * self.scale

    def reset(self, **_: Any) -> tuple:
        return self.arranged(self.pool.reset()[0]), {}

    def step(self, actions: Any) -> tuple:
        observations, *results, _ = self.pool.step(np.asarray(actions))
        return self.arranged(observations), *results, {}


class FlatBoards(BaseWrapper):
    """RLlib's default network takes no Dict. It has no masks, so an illegal move becomes a legal one."""

    def observation_space(self, agent: str) -> gymnasium.Space:
        size = gymnasium.spaces.flatdim(self.env.observation_space(agent))
        return gymnasium.spaces.Box(0, 1, (size,))

    def observe(self, agent: str) -> np.ndarray:
        seen = self.env.observe(agent)
        self.legal = seen["action_mask"] if agent == self.agent_selection else self.legal
        return np.concatenate([seen["observation"], seen["action_mask"]], None, dtype=np.float32)

    def step(self, action: int | None) -> None:
        self.env.step(action if action is None or self.legal[action] else int(self.legal.argmax()))


def for_a_game(config: Any, workload: dict[str, Any]) -> Any:
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
    from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv, PettingZooEnv
    from ray.tune import register_env

    make = pkgutil.resolve_name(workload["env"])
    takes_turns, agents = hasattr(make(), "agent_iter"), len(make().possible_agents)
    register_env(
        "game", lambda _: PettingZooEnv(FlatBoards(make())) if takes_turns else ParallelPettingZooEnv(make())
    )
    config.environment("game", disable_env_checking=True)
    config.multi_agent(policies={"shared"}, policy_mapping_fn=lambda *_, **__: "shared")
    games, rounds = workload["num_envs"], workload["unroll_length"]
    config.env_runners(num_envs_per_env_runner=games // RUNNERS, gym_env_vectorize_mode="sync")
    config.training(
        train_batch_size_per_learner=games * rounds * (agents if takes_turns else 1),
        minibatch_size=games * rounds * agents // workload["minibatches"],
        num_epochs=workload["epochs"],
    )
    model = DefaultModelConfig(
        fcnet_hiddens=workload["hidden"], fcnet_activation="relu", vf_share_layers=False
    )
    return config.rl_module(model_config=model)


def configured(algo: str, workload: dict[str, Any]) -> Any:
    from ray.rllib.algorithms import APPOConfig, PPOConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
    from ray.tune import register_env

    config = (PPOConfig if algo == "ppo" else APPOConfig)().debugging(seed=workload.get("seed", 0))
    config.env_runners(num_env_runners=RUNNERS, gym_env_vectorize_mode="vector_entry_point")
    config.fault_tolerance(restart_failed_env_runners=False)  # Or it would hide an error, and wait.
    if algo == "appo":  # Its buffer may drop batches, so its sampled steps flatter it.
        config.training(circular_buffer_iterations_per_batch=1).reporting(min_time_s_per_iteration=1)
    if ":" in workload["env"]:
        return for_a_game(config, workload)
    if workload["env"] == "CartPole-v1":  # Gymnasium's own is twice as fast as EnvPool's.
        config.environment(workload["env"])
    else:
        register_env("pool", Pool)
        config.environment("pool", env_config={"pool": workload["pool"]})
    if workload.get("until_solved"):  # RLlib's own tuned example.
        model = DefaultModelConfig(fcnet_hiddens=[32], fcnet_activation="linear", vf_share_layers=True)
        config.training(lr=3e-4, num_epochs=6, vf_loss_coeff=0.01).env_runners(num_envs_per_env_runner=4)
        return config.rl_module(model_config=model)

    batch = workload["num_envs"] * workload["unroll_length"]
    # RLlib adds a bootstrap row for each episode, and would train twice on a minibatch of the nominal size.
    minibatch = None if workload["minibatches"] == 1 else batch // workload["minibatches"]
    config.training(
        train_batch_size_per_learner=batch, minibatch_size=minibatch, num_epochs=workload["epochs"]
    )
    config.env_runners(
        num_envs_per_env_runner=workload["num_envs"] // RUNNERS,
        rollout_fragment_length=workload["unroll_length"],
    )
    if "hidden" in workload:
        model = DefaultModelConfig(fcnet_hiddens=workload["hidden"], vf_share_layers=False)
    else:
        nature = [[32, 8, 4, "valid"], [64, 4, 2, "valid"], [64, 3, 1, "valid"]]
        model = DefaultModelConfig(conv_filters=nature, head_fcnet_hiddens=[512], vf_share_layers=True)
    return config.rl_module(model_config=model)


@contextlib.contextmanager
def private_ray() -> Iterator[None]:
    """Ray and RLlib must be imported within it."""
    with tempfile.TemporaryDirectory() as home:
        # Without this file Ray asks cloud metadata addresses who hosts it.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(HOME=home, RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
        os.environ.update(RAY_ENABLE_UV_RUN_RUNTIME_ENV="0", OMP_NUM_THREADS="1")
        import ray

        ray.init(address="local", include_dashboard=False, num_cpus=RUNNERS + 1, log_to_driver=False)
        try:
            yield
        finally:
            ray.shutdown()


def main(algo: str, workload: dict[str, Any]) -> None:
    import torch

    torch.set_num_threads(workload.get("torch_threads", 1))
    algorithm, stopwatch = configured(algo, workload).build_algo(), Stopwatch(workload)
    while not stopwatch.is_done:
        runners = algorithm.train().get("env_runners", {})
        # Its count of trained steps overcounts, so the steps that it sampled stand in.
        steps = float(runners.get("num_env_steps_sampled_lifetime", 0))
        stopwatch.mark(steps, [runners.get("episode_return_mean", 0)] * 100)


if __name__ == "__main__":
    with private_ray():
        main(sys.argv[1], json.loads(sys.argv[2]))
