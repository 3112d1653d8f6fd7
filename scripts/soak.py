"""Watches memory and Ray's object store over a long run with a stalled learner, and at a larger size.

soak.py long [--minutes 30]     IMPALA, with rollouts and weights both large enough for the object store
soak.py large                   PPO at the usual number of environments and unroll, and at ten times both
"""

import argparse
import contextlib
import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import ray
from ray._private import internal_api

import greenroom
from greenroom.storage.run_folder import RunFolder

STALL_SECONDS = 60
MOST_GROWTH = 1.05
STORE = "object_store_memory"


class Reading(NamedTuple):
    seconds: float
    steps: int
    memory_mb: float  # anonymous memory of all the run's processes; unlike PSS, other programs do not move it
    store_mb: float


def read(folder: RunFolder) -> Reading:
    memory = 0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            memory += process.memory_info().rss - process.memory_info().shared
    stored = ray.cluster_resources()[STORE] - ray.available_resources().get(STORE, 0)
    last = folder.history()[-1]
    return Reading(last["time_s"], last["env_steps"], memory / 1e6, stored / 1e6)


def spilled_bytes() -> int:
    """In all, since the start. It asks every worker, so it would wait for a stalled one."""
    state = internal_api.get_state_from_address(ray.get_runtime_context().gcs_address)
    return internal_api.get_memory_info_reply(state).store_stats.spilled_bytes_total


def watch(script: Callable[[RunFolder], Any], env: str, **settings: Any) -> Any:
    """Trains in this process for as long as the script, which runs beside it, takes."""
    outcome = []

    def beside(folder: RunFolder) -> None:
        try:
            while sum("loss" in record for record in folder.history()) < 3:
                time.sleep(0.5)
            outcome.append(script(folder))
        finally:
            os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as folder, Path(os.devnull).open("w") as quiet:
        threading.Thread(target=beside, args=[RunFolder(folder)], daemon=True).start()
        with contextlib.suppress(KeyboardInterrupt), contextlib.redirect_stdout(quiet):
            greenroom.train(env, run_dir=folder, steps=1e12, dashboard=False, learner_timeout=600, **settings)
    return outcome[0]


def readings(folder: RunFolder, seconds: float) -> list[Reading]:
    taken, deadline = [], time.monotonic() + seconds
    while time.monotonic() < deadline:
        taken.append(read(folder))
        time.sleep(5)
    return taken


def long(minutes: float) -> bool:
    def script(folder: RunFolder) -> tuple[dict[str, list[Reading]], int]:
        quarter = (60 * minutes - STALL_SECONDS) / 4
        periods = {"first quarter": readings(folder, quarter), "second quarter": readings(folder, quarter)}
        (learner,) = [
            p for p in psutil.Process().children(recursive=True) if p.name().startswith("ray::Learner")
        ]
        learner.suspend()
        try:
            periods["learner stalled"] = readings(folder, STALL_SECONDS)
        finally:
            learner.resume()
        periods |= {"third quarter": readings(folder, quarter), "last quarter": readings(folder, quarter)}
        return periods, spilled_bytes()

    # A rollout is then 670 kB, too large to travel inside a call.
    sizes = {"actors": 2, "num_envs": 1024, "unroll_length": 32, "hidden": [160, 160], "aggregate": True}
    periods, spilled = watch(script, "CartPole-v1", algo="impala", **sizes)
    print(
        "| Period | Steps at its end | Mean memory, MB | Most in the store, MB |",
        "|---|--:|--:|--:|",
        sep="\n",
    )
    memory = {name: np.mean([reading.memory_mb for reading in period]) for name, period in periods.items()}
    for name, period in periods.items():
        store, last = max(reading.store_mb for reading in period), period[-1]
        print(f"| {name} | {last.steps:,} | {memory[name]:,.0f} | {store:.1f} |")
    is_stored = max(reading.store_mb for reading in periods["learner stalled"]) > 1  # More than the weights.
    print(f"\nSpilled: {spilled} bytes")
    return max(memory.values()) <= MOST_GROWTH * memory["first quarter"] and is_stored and not spilled


def large() -> bool:
    print("| Environments × unroll | µs a step | Memory, MB |\n|---|--:|--:|")
    costs = []
    for num_envs, unroll_length in ((32, 64), (320, 640)):
        sizes = {"num_envs": num_envs, "unroll_length": unroll_length, "epochs": 4, "minibatches": 4}
        first, *_, last = watch(lambda folder: readings(folder, 21), "CartPole-v1", **sizes)
        costs.append((1e6 * (last.seconds - first.seconds) / (last.steps - first.steps), last.memory_mb))
        print(f"| {num_envs} × {unroll_length} | {costs[-1][0]:.1f} | {last.memory_mb:,.0f} |")
    (usual_time, usual_memory), (large_time, large_memory) = costs
    return large_time <= MOST_GROWTH * usual_time and large_memory <= 100 * usual_memory


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("check", choices=["long", "large"])
    parser.add_argument("--minutes", type=float, default=30)
    options = parser.parse_args()
    raise SystemExit(not (long(options.minutes) if options.check == "long" else large()))
