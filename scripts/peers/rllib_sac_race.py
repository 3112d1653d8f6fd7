"""Trains RLlib's SAC to a return or to a time, for benchmark_race.py."""

import json
import os
import sys
import time
from typing import Any

from rllib import private_ray


def main(race: dict[str, Any]) -> None:
    """The settings are those of RLlib's tuned example for HalfCheetah."""
    import torch
    from ray.rllib.algorithms import SACConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

    torch.set_num_threads(len(os.sched_getaffinity(0)))
    config = SACConfig().environment(race["env"]).debugging(seed=race["seed"])
    config.training(initial_alpha=1.001, actor_lr=2e-4, critic_lr=8e-4, alpha_lr=9e-4, n_step=(1, 5))
    config.training(target_network_update_freq=1, num_steps_sampled_before_learning_starts=10_000)
    config.replay_buffer_config["capacity"] = 100_000
    config.rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[256, 256], fcnet_activation="relu"))
    config.reporting(metrics_num_episodes_for_smoothing=100)
    algorithm, result = config.build_algo(), {"seconds": 0.0, "return": 0.0}
    while result["seconds"] < race["seconds"] and result["return"] < race["target"]:
        runners = algorithm.train()["env_runners"]
        result = {
            "seconds": time.time() - race["began"],
            "steps": int(runners["num_env_steps_sampled_lifetime"]),
            "return": float(runners.get("episode_return_mean", 0)),
        }
    print(json.dumps(result))


if __name__ == "__main__":
    with private_ray():
        main(json.loads(sys.argv[1]))
