"""Runs the workloads on Greenroom and on its peers in one go, and prints the table for docs/speed.md.

Greenroom runs as users get it: from the command line, on a private Ray, with its dashboard, metrics and
checkpoints on. Each peer has a virtual environment of its own under --peers, which is made if it is missing.
Only real transitions that were trained on count, over a steady stretch after a warm-up.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from running import Command, training

PEER_SCRIPTS = Path(__file__).parent / "peers"
WARM_UP_SECONDS = 2
WORKLOADS: dict[str, dict[str, Any]] = {
    name: dict(zip(("env", "pool", "num_envs", "unroll_length", "epochs", "minibatches"), row, strict=True))
    for name, row in {
        "W1": ("CartPole-v1", "CartPole-v1", 64, 32, 1, 1),
        "W2": ("HalfCheetah-v5", "HalfCheetah-v5", 64, 32, 2, 4),
        "W3": ("ALE/Pong-v5", "Pong-v5", 16, 32, 1, 2),
    }.items()
}
BASELINES = ["torch==2.13.0", "stable-baselines3==2.9.*", "sbx-rl==0.28.*", "envpool"]
# The name of the virtual environment, its packages, and the script with its first arguments.
PEERS = {
    "SBX": ("baselines", BASELINES, ["stable_baselines.py", "sbx"]),
    "SB3": ("baselines", BASELINES, ["stable_baselines.py", "stable_baselines3"]),
    "RLlib": ("rllib", ["torch==2.13.0", "ray[rllib]==2.61.*"], ["rllib.py"]),
}


def greenroom_rate(workload: dict[str, Any], seconds: float) -> float:
    sizes = [f"--{name.replace('_', '-')}={workload[name]}" for name in list(workload)[2:]]
    network = [] if "Pong" in workload["env"] else ["--hidden", 64, 64, "--activation", "tanh"]
    with tempfile.TemporaryDirectory() as folder:
        env = f"envpool/{workload['pool']}" if "Cheetah" in workload["env"] else workload["env"]
        with training(folder, "--env", env, "--steps", 1e12, *sizes, *network) as run:
            run.next_record()
            time.sleep(WARM_UP_SECONDS + seconds + 1)
            first, *_, last = [record for record in run.history() if "loss" in record][WARM_UP_SECONDS:]
            report_memory(run)
            run.process.terminate()
            run.finish()
    return (last["env_steps"] - first["env_steps"]) / (last["time_s"] - first["time_s"])


def greenroom_seconds_to_solve(seed: int, *flags: str) -> float:
    with (
        tempfile.TemporaryDirectory() as folder,
        training(folder, "--env", "CartPole-v1", "--stop-at-return", 475, "--seed", seed, *flags) as run,
    ):
        run.process.wait()
        last = run.history()[-1]
    return last["time_s"] if last["return_mean"] >= 475 else float("inf")


def report_memory(run: Command) -> None:
    megabytes = {}
    for process in run.family():
        with contextlib.suppress(psutil.Error):
            megabytes[process] = process.memory_full_info().pss / 1e6
    actor = max(megabytes[process] for process in run.parts("Actor"))
    print(
        f"  memory (PSS): {sum(megabytes.values()):,.0f} MB in all, {actor:,.0f} MB an actor", file=sys.stderr
    )


def peer_figure(peer: str, folder: Path, workload: dict[str, Any], seconds: float) -> float:
    name, packages, (script, *arguments) = PEERS[peer]
    python = folder / name / "bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", folder / name], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
    described = workload | {
        "pixels": "Pong" in workload["env"],
        "warm_up": WARM_UP_SECONDS,
        "seconds": seconds,
    }
    command = [python, PEER_SCRIPTS / script, *arguments, json.dumps(described)]
    began = time.time()
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    )
    if result.returncode:
        sys.exit(result.stderr)
    figure = json.loads(result.stdout.splitlines()[-1])
    return figure if "pool" in workload else figure - began


def throughput_row(name: str, options: argparse.Namespace) -> list[str]:
    peers = [peer for peer in options.against if peer != "RLlib" or name == "W1"]
    workload, rates = WORKLOADS[name], {system: [] for system in ("Greenroom", *peers)}
    for _ in range(options.repeats):
        rates["Greenroom"].append(greenroom_rate(workload, options.seconds))
        for peer in peers:
            rates[peer].append(peer_figure(peer, options.peers, workload, options.seconds))
    print(name, {system: list(map(round, found)) for system, found in rates.items()}, file=sys.stderr)
    own, *others = map(statistics.median, rates.values())
    cells = {peer: f"{rate:,.0f} ({own / rate:.2f}×)" for peer, rate in zip(peers, others, strict=True)}
    return [
        f"{name} {workload['env']}, steps/s",
        f"**{own:,.0f}**",
        *(cells.get(p, "") for p in options.against),
    ]


def solving_rows(options: argparse.Namespace) -> list[list[str]]:
    repeats, task = range(options.repeats), {"env": "CartPole-v1"}
    peers = {
        peer: statistics.median(peer_figure(peer, options.peers, task, 0) for _ in repeats)
        for peer in options.against
        if peer != "RLlib"
    }
    rows = []
    for label, flags in (("on Ray", ()), ("with `--serial`", ("--serial",))):
        own = statistics.median(greenroom_seconds_to_solve(seed, *flags) for seed in repeats)
        cells = [f"{peers[p]:.1f} ({peers[p] / own:.2f}×)" if p in peers else "" for p in options.against]
        rows.append([f"W4 seconds to 475, {label}", f"**{own:.1f}**", *cells])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=[*WORKLOADS, "W4"], help="Of W1, W2, W3 and W4.")
    parser.add_argument("--against", nargs="*", choices=PEERS, default=["SBX", "SB3"])
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers"))
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--repeats", type=int, default=1, help="The median is reported.")
    options = parser.parse_args()

    rows = [["Workload", "Greenroom", *options.against], ["---", *["--:"] * (1 + len(options.against))]]
    for name in options.workloads:
        rows += solving_rows(options) if name == "W4" else [throughput_row(name, options)]
    print(*(f"| {' | '.join(row)} |" for row in rows), sep="\n")


if __name__ == "__main__":
    main()
