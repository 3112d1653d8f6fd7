"""Runs Optuna's trials of PPO on Stable-Baselines3 or SBX until the time is up, for benchmark_tuning.py."""

import importlib
import json
import sys
import time
from typing import Any

import optuna
import torch
from stable_baselines import Pool
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy


def main(name: str, workload: dict[str, Any]) -> None:
    torch.set_num_threads(1)
    library, (pooled, _, task) = importlib.import_module(name), workload["env"].rpartition("/")

    def environments(count: int) -> Any:
        return Pool(task, count) if pooled else make_vec_env(task, count)

    def objective(trial: optuna.Trial) -> float:
        chosen = {
            key: trial.suggest_float(key, ends["low"], ends["high"], log=True)
            for key, ends in workload["space"].items()
        }
        model = library.PPO(
            "MlpPolicy",
            environments(workload["num_envs"]),
            n_steps=workload["unroll_length"],
            n_epochs=workload["epochs"],
            batch_size=workload["num_envs"] * workload["unroll_length"] // workload["minibatches"],
            learning_rate=chosen["learning_rate"],
            gamma=chosen["discount"],
            ent_coef=chosen["entropy_cost"],
        )
        model.learn(workload["steps"])
        score = evaluate_policy(model, environments(10), n_eval_episodes=10, warn=False)[0]
        if time.time() < workload["deadline"]:
            print("finished", score, flush=True)
        return score

    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(workload["journal"]))
    study = optuna.create_study(study_name="ppo", direction="maximize", storage=storage, load_if_exists=True)
    study.optimize(objective, timeout=workload["deadline"] - time.time())


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
