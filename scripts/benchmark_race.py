"""Times SAC from the start of its process to a training return, the mean of the last 100 episodes.

Greenroom runs from the command line on a private Ray, with its defaults. A peer is stopped once it has had
--patience times as long, and its return then is printed. Every system steps the same Gymnasium environment.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import scoring
from peers.workloads import BASELINES, RLLIB, Peer, python_of

import greenroom

TARGETS = {"Hopper-v5": 3000, "Walker2d-v5": 4000, "HalfCheetah-v5": 8000}
# Greenroom's --steps, over the second half of which its learning rate falls.
BUDGETS = {"Hopper-v5": 400_000, "Walker2d-v5": 400_000, "HalfCheetah-v5": 500_000}
OWN_SETTINGS = "SBX with Greenroom's settings"
RIVALS = {
    name: Peer("baselines", BASELINES, ["sac_race.py", kind])
    for name, kind in {
        OWN_SETTINGS: "sbx:SAC",
        "SBX SAC": "sbx:SAC",
        "SBX TQC": "sbx:TQC",
        "SBX CrossQ": "sbx:CrossQ",
        "SB3 SAC": "stable_baselines3:SAC",
    }.items()
} | {"RLlib SAC": Peer("rllib", RLLIB, ["rllib_sac_race.py"])}
Result = dict[str, float]


def greenroom_result(env: str, options: argparse.Namespace) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        flags = ("--env", env, "--algo", "sac", "--steps", BUDGETS[env], "--stop-at-return", TARGETS[env])
        scoring.output(
            sys.executable, "-m", "greenroom", "train", *flags, "--seed", options.seed, "--run-dir", folder
        )
        last = json.loads(Path(folder, "metrics.jsonl").read_text().splitlines()[-1])
    return {"seconds": last["time_s"], "steps": last["env_steps"], "return": last["return_mean"]}


def peer_result(name: str, env: str, seconds: float, options: argparse.Namespace) -> Result:
    python, (script, *arguments) = python_of(RIVALS[name], options.peers), RIVALS[name].command
    race = {"env": env, "target": TARGETS[env], "seed": options.seed, "seconds": seconds}
    if name == OWN_SETTINGS:
        race["settings"] = greenroom.resolve_config(env, algo="sac", steps=BUDGETS[env]).to_dict("json")
    race["began"] = time.time()
    return json.loads(
        scoring.output(python, f"peers/{script}", *arguments, json.dumps(race)).splitlines()[-1]
    )


def row(env: str, name: str, result: Result, own: Result) -> str:
    more = "over " * (result["return"] < TARGETS[env])
    ratio = f"{more}{result['seconds'] / own['seconds']:.1f}×" if name in RIVALS else ""
    figures = f"{more}{result['seconds']:,.0f} | {result['steps']:,} | {result['return']:,.0f} | {ratio}"
    return f"| {env} to {TARGETS[env]:,} | {name} | {figures} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=[*TARGETS], help=f"Of {', '.join(TARGETS)}.")
    parser.add_argument("--against", nargs="*", choices=RIVALS, default=[OWN_SETTINGS, "SBX SAC"])
    parser.add_argument("--patience", type=float, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers"))
    options = parser.parse_args()

    print("| Task | System | Seconds | Steps | Return | Ratio |\n|---|---|--:|--:|--:|--:|")
    for env in options.envs:
        own = greenroom_result(env, options)
        print(row(env, "Greenroom", own, own), flush=True)
        for name in options.against if own["return"] >= TARGETS[env] else ():
            result = peer_result(name, env, options.patience * own["seconds"], options)
            print(row(env, name, result, own), flush=True)


if __name__ == "__main__":
    main()
