"""Counts the equal trials of Acrobot that `greenroom tune` and Optuna with SB3 or SBX finish in a time.

A trial is PPO with Greenroom's default sizes and one evaluation of 10 episodes, and none is stopped early.
The time counts from the start of the processes. A peer has a process for each core, on one study.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from peers.workloads import PEERS, python_of

import greenroom
from greenroom.cli.flags import flag

SIZES = ("num_envs", "unroll_length", "epochs", "minibatches")
SPACE = {
    "learning_rate": {"low": 1e-4, "high": 5e-3, "log": True},
    "discount": {"low": 0.9, "high": 0.999, "log": True},
    "entropy_cost": {"low": 1e-4, "high": 0.05, "log": True},
}


def greenroom_trials(workload: dict[str, Any], seconds: float, scratch: Path) -> list[dict[str, Any]]:
    (scratch / "space.yaml").write_text(json.dumps(SPACE))
    settings = workload | {
        "space": scratch / "space.yaml",
        "run_dir": scratch / "search",
        "time_limit": seconds,
    }
    settings |= {"scheduler": "none", "eval_steps": workload["steps"]}
    flags = [f"{flag(name)}={value}" for name, value in settings.items()]
    subprocess.run([sys.executable, "-m", "greenroom", "tune", "--quiet", *flags], check=True)
    trials = map(json.loads, (scratch / "search/trials.jsonl").read_text().splitlines())
    return [trial for trial in trials if trial["state"] == "finished"]


def peer_trials(python: Path, library: str, workload: dict[str, Any], seconds: float, scratch: Path) -> int:
    described = workload | {
        "space": SPACE,
        "deadline": time.time() + seconds,
        "journal": str(scratch / library),
    }
    command = [python, Path(__file__).parent / "peers/optuna_search.py", library, json.dumps(described)]
    processes = [
        subprocess.Popen(
            ["taskset", "--cpu-list", str(core), *command],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        for core in os.sched_getaffinity(0)
    ]
    time.sleep(seconds)
    for process in processes:
        process.kill()
    return sum(process.communicate()[0].count("finished") for process in processes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="envpool/Acrobot-v1")
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers"))
    parser.add_argument("--against", nargs="*", default=["stable_baselines3", "sbx"])
    for name in SIZES:
        parser.add_argument(flag(name), type=int, help="In place of Greenroom's default.")
    options = parser.parse_args()
    python = options.against and python_of(PEERS["SB3"], options.peers)

    workload = {"env": options.env, "steps": options.steps}
    defaults = greenroom.resolve_config(**workload)
    workload |= {name: getattr(options, name) or getattr(defaults, name) for name in SIZES}
    print(workload)
    with tempfile.TemporaryDirectory() as scratch:
        trials = greenroom_trials(workload, options.seconds, Path(scratch))
        starts = sorted(trial["start_seconds"] for trial in trials)
        quick = sum(start < 1 for start in starts)
        print(
            f"Greenroom: {len(trials)} trials. {quick} start in under 1 s; the median is "
            f"{statistics.median(starts):.2f} s."
        )
        for library in options.against:
            count = peer_trials(python, library, workload, options.seconds, Path(scratch))
            print(f"Optuna with {library}: {count} trials ({len(trials) / max(count, 1):.2f}×)", flush=True)


if __name__ == "__main__":
    main()
