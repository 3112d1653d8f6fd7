"""Stable-Baselines3's side of benchmark_calls.py, with Minari's own collector for recording."""

import json
import os
import pkgutil
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import gymnasium
import minari
import torch
from calls import EPISODES, POLICIES, REPLAY_STEPS, observations, seconds
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

NETWORKS = {"vectors": "MlpPolicy", "a Dict": "MultiInputPolicy", "pictures": "CnnPolicy"}


def make(kind: str) -> gymnasium.Env:
    env = POLICIES[kind][0]
    return pkgutil.resolve_name(env)() if ":" in env else gymnasium.make(env)


def record(model: PPO, episodes: int) -> None:
    env = minari.DataCollector(make("vectors"))
    for _ in range(episodes):
        (observation, _), ended = env.reset(), False
        while not ended:
            observation, _, _, ended, _ = env.step(model.predict(observation, deterministic=True)[0])
    env.create_dataset(f"recorded-v{episodes}")


def figures(folder: Path) -> Iterator[tuple[str, float]]:
    models = {kind: PPO(NETWORKS[kind], make(kind)) for kind in POLICIES}
    for kind, (_, counts) in POLICIES.items():
        for count in counts:
            seen = observations(make(kind).observation_space, count)
            yield f"act {kind} {count}", seconds(models[kind].predict, seen, deterministic=True)
    for count in EPISODES:
        envs = make_vec_env(POLICIES["vectors"][0], min(count, 16))
        yield f"evaluate {count}", seconds(evaluate_policy, models["vectors"], envs, count)
        yield f"record {count}", seconds(record, models["vectors"], count, repeat_for=0)
    for kind, steps in REPLAY_STEPS.items():
        model = SAC(NETWORKS[kind], make(kind), buffer_size=steps)
        for array in (model.replay_buffer.observations, model.replay_buffer.next_observations):
            array.fill(1)
        yield f"save {kind}", seconds(model.save_replay_buffer, folder / kind, repeat_for=0)
        yield f"load {kind}", seconds(model.load_replay_buffer, folder / kind, repeat_for=0)


if __name__ == "__main__":
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["MINARI_DATASETS_PATH"] = scratch
        print("\nresult", json.dumps(dict(figures(Path(scratch)))), flush=True)
