"""Times SAC with hindsight from the start of its process to success in 95 of 100 episodes of FetchReach."""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import scoring
from peers.workloads import PEERS, python_of

POOL, SUCCESS, MOST_SECONDS = "FetchReach-v4", 0.95, 600


def stop_at_success(run: Any) -> None:
    if run.metrics["episodes"] >= 100 and run.metrics["episode_info"]["is_success"] >= SUCCESS:
        run.stop()


def greenroom_result(seed: int, *flags: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        task = ("--env", f"envpool/{POOL}", "--algo", "sac", "--steps", 3e4, "--seed", seed, *flags)
        stop = ("--callbacks", "benchmark_goals:stop_at_success", "--run-dir", folder)
        scoring.output(sys.executable, "-m", "greenroom", "train", *task, *stop)
        last = json.loads(Path(folder, "metrics.jsonl").read_text().splitlines()[-1])
    return {
        "seconds": last["time_s"],
        "steps": last["env_steps"],
        "success": last["episode_info"]["is_success"],
    }


def peer_result(seed: int, peers: Path) -> dict[str, float]:
    python = python_of(PEERS["SB3"], peers)
    race = {"pool": POOL, "seed": seed, "success": SUCCESS, "seconds": MOST_SECONDS, "began": time.time()}
    return json.loads(scoring.output(python, "peers/her_race.py", json.dumps(race)).splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers"))
    options = parser.parse_args()
    results = {
        "Greenroom": greenroom_result(options.seed),
        "Greenroom with `--serial`": greenroom_result(options.seed, "--serial"),
        "SB3's SAC with HER": peer_result(options.seed, options.peers),
    }
    print("| System | Seconds | Steps | Success |\n|---|--:|--:|--:|")
    for name, result in results.items():
        print("| {} | {seconds:.1f} | {steps:,} | {success:.2f} |".format(name, **result))


if __name__ == "__main__":
    main()
