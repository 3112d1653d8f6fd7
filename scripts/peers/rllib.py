"""Runs one vector workload on RLlib's PPO, and prints its figure. benchmark_grpc.py starts it."""

import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

RUNNERS = 2


def main(workload: dict[str, Any]) -> None:
    import ray
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

    batch = workload["num_envs"] * workload["unroll_length"]
    # RLlib adds a bootstrap row for each episode, and would train twice on a minibatch of the nominal size.
    minibatch = None if workload["minibatches"] == 1 else batch // workload["minibatches"]
    config = (
        PPOConfig()
        .environment(workload["env"])
        .env_runners(
            num_env_runners=RUNNERS,
            num_envs_per_env_runner=workload["num_envs"] // RUNNERS,
            rollout_fragment_length=workload["unroll_length"],
            gym_env_vectorize_mode="vector_entry_point",
        )
        .training(train_batch_size_per_learner=batch, minibatch_size=minibatch, num_epochs=workload["epochs"])
        .rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[64, 64], vf_share_layers=False))
        .debugging(seed=0)
    )
    ray.init(address="local", include_dashboard=False, num_cpus=RUNNERS + 1, log_to_driver=False)
    algorithm = config.build_algo()

    def train_for(seconds: float) -> tuple[float, float]:
        """Its count of trained steps overcounts, and PPO trains on every step that it samples."""
        deadline = time.perf_counter() + seconds
        while True:
            steps = algorithm.train()["env_runners"]["num_env_steps_sampled_lifetime"]
            if time.perf_counter() >= deadline:
                return time.perf_counter(), float(steps)

    (began, before), (ended, after) = train_for(workload["warm_up"]), train_for(workload["seconds"])
    algorithm.stop()
    ray.shutdown()
    print(json.dumps((after - before) / (ended - began)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        # Without this file Ray asks cloud metadata addresses who hosts it.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(HOME=home, RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
        os.environ.update(RAY_ENABLE_UV_RUN_RUNTIME_ENV="0", OMP_NUM_THREADS="1")
        main(json.loads(sys.argv[-1]))
