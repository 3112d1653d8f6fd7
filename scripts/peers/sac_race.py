"""Trains a SAC of Stable-Baselines3 or SBX to a return or to a time, for benchmark_race.py."""

import json
import pkgutil
import sys
import time
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

ZOO = {"learning_starts": 10_000}  # All that the RL Baselines3 Zoo changes for these tasks.


class Finish(BaseCallback):
    def __init__(self, race: dict[str, Any]) -> None:
        super().__init__()
        self.race, self.result = race, {}

    def _on_step(self) -> bool:
        returns = [episode["r"] for episode in self.model.ep_info_buffer]
        seconds, mean = time.time() - self.race["began"], float(np.mean(returns or [0]))
        self.result = {"seconds": seconds, "steps": self.num_timesteps, "return": mean}
        return seconds < self.race["seconds"] and not (len(returns) == 100 and mean >= self.race["target"])


def as_greenroom(kind: Any, env: str, seed: int, settings: dict[str, Any]) -> Any:
    """It has no recency and no correlated noise."""
    envs = VecNormalize(make_vec_env(env, settings["num_envs"], seed), gamma=settings["discount"][0])
    collected = settings["num_envs"] * settings["unroll_length"]
    return kind(
        "MlpPolicy",
        envs,
        learning_rate=lambda left: settings["learning_rate"] * min(2 * left, 1),
        learning_starts=settings["replay_start"],
        batch_size=settings["batch_size"],
        tau=settings["target_rate"],
        gamma=settings["discount"][0],
        train_freq=settings["unroll_length"],
        gradient_steps=round(collected * settings["replay_ratio"] / settings["batch_size"]),
        policy_delay=2,
        n_steps=settings["n_step"],
        ent_coef=f"auto_{settings['initial_temperature']}",
        target_entropy=settings["target_entropy"] * envs.action_space.shape[0],
        policy_kwargs={"net_arch": settings["hidden"], "layer_norm": settings["layer_norm"]},
        seed=seed,
    )


def main(kind: Any, race: dict[str, Any]) -> None:
    if settings := race.get("settings"):
        model = as_greenroom(kind, race["env"], race["seed"], settings)
    else:
        model = kind("MlpPolicy", race["env"], seed=race["seed"], **ZOO)
    model.learn(settings["steps"] if settings else 10**9, callback=(finish := Finish(race)))
    print(json.dumps(finish.result))


if __name__ == "__main__":
    main(pkgutil.resolve_name(sys.argv[1]), json.loads(sys.argv[2]))
