"""Runs one workload on Sample Factory, for benchmark.py."""

import json
import sys
import tempfile
from typing import Any

import envpool
import gymnasium
import numpy as np
from measuring import Stopwatch
from sample_factory.algo.runners.runner import AlgoObserver
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.train import make_runner

# The RL Baselines3 Zoo's settings for CartPole, as far as Sample Factory has them.
TUNED_SIZES = {"num_envs": 8, "unroll_length": 32, "epochs": 20, "minibatches": 1, "hidden": [64, 64]}
TUNED_FLAGS = {
    "gamma": 0.98,
    "gae_lambda": 0.8,
    "learning_rate": 1e-3,
    "ppo_clip_ratio": 0.2,
    "serial_mode": True,
    "async_rl": False,
    "exploration_loss_coeff": 0,
}


class Pool(gymnasium.Env):
    """EnvPool as one environment with many agents, which resets in the step that ends an episode."""

    is_multiagent = True

    def __init__(self, name: str, cfg: Any, *_: Any, **__: Any) -> None:
        self.num_agents = cfg.batch_size * cfg.num_batches_per_epoch // cfg.rollout
        self.pool = envpool.make(name, env_type="gymnasium", num_envs=self.num_agents, seed=cfg.seed)
        self.observation_space, self.action_space = self.pool.observation_space, self.pool.action_space

    def reset(self, **_: Any) -> tuple:
        return self.pool.reset()[0], {}

    def step(self, actions: np.ndarray) -> tuple:
        observations, rewards, terminated, truncated, _ = self.pool.step(actions)
        if len(ended := np.flatnonzero(terminated | truncated).astype(np.int32)):
            observations[ended] = self.pool.reset(ended)[0]
        return observations, rewards, terminated, truncated, {}


class Timing(AlgoObserver):
    def __init__(self, workload: dict[str, Any]) -> None:
        self.stopwatch = Stopwatch(workload)

    def on_training_step(self, runner: Any, training_iteration_since_resume: int) -> None:
        self.stopwatch.mark(runner.env_steps.get(0, 0), runner.policy_avg_stats.get("reward", [()])[0])
        if self.stopwatch.is_done:
            runner.cfg.train_for_seconds = 0


def main(workload: dict[str, Any], folder: str) -> None:
    is_tuned = workload.get("until_solved")
    sizes = TUNED_SIZES if is_tuned else workload
    flags = {
        "env": workload["pool"],
        "train_dir": folder,
        "seed": workload["seed"],
        "device": "cpu",
        "batched_sampling": True,
        "num_workers": 1,
        "num_envs_per_worker": 1,
        "worker_num_splits": 1,
        "use_rnn": False,
        "rollout": sizes["unroll_length"],
        "batch_size": sizes["num_envs"] * sizes["unroll_length"] // sizes["minibatches"],
        "num_batches_per_epoch": sizes["minibatches"],
        "num_epochs": sizes["epochs"],
        "value_bootstrap": True,
        "set_workers_cpu_affinity": False,
    } | (TUNED_FLAGS if is_tuned else {})
    if "hidden" in sizes:
        layers = ["--encoder_mlp_layers", *map(str, sizes["hidden"])]
        flags |= {"nonlinearity": "tanh", "actor_critic_share_weights": False, "adaptive_stddev": False}
    else:
        layers = []
        flags |= {
            "encoder_conv_architecture": "convnet_atari",
            "nonlinearity": "relu",
            "obs_scale": 255,
            "normalize_input": False,
        }
    if "memory" in workload:
        flags |= {
            "use_rnn": True,
            "rnn_type": workload["memory"],
            "rnn_size": 64,
            "actor_critic_share_weights": True,
        }
    arguments = [*(f"--{name}={value}" for name, value in flags.items()), *layers]
    register_env(workload["pool"], Pool)
    _, runner = make_runner(parse_full_cfg(parse_sf_args(arguments)[0], arguments))
    runner.register_observer(Timing(workload))
    runner.init()
    runner.run()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(json.loads(sys.argv[1]), scratch)
