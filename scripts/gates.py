"""Trains each learning gate on three seeds, and prints the table for docs/results.md.

A gate's score is the final checkpoint's greedy return over 50 episodes, as the mean of the seeds. Runs go
through the command line, on Ray. Finished runs in --out are kept, so the script can be stopped and run again.
"""

import argparse
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np

SEEDS = (0, 1, 2)
EPISODES = 50
HIDDEN_VELOCITIES = "gate_envs:HiddenVelocityCartPole-v0"


class Gate(NamedTuple):
    algo: str
    env: str
    target: float | None
    flags: str = ""  # An environment with no preset is given its budget here.
    most_steps: int = 1_000_000
    must_fail: bool = False

    @property
    def name(self) -> str:
        return f"{self.algo} {self.env.rpartition(':')[2]} {self.flags}".strip()


GATES = [
    Gate("ppo", "CartPole-v1", 475),
    Gate("ppo", "Acrobot-v1", -90),
    Gate("ppo", "Pendulum-v1", -200),
    Gate("ppo", "LunarLander-v3", 240),
    Gate("ppo", "HalfCheetah-v5", 3000),
    Gate("ppo", "Hopper-v5", 2400),
    Gate("ppo", "Walker2d-v5", 2500),
    *(
        Gate(algo, env, target)
        for algo in ("a2c", "impala", "appo", "dqn", "retrace")
        for env, target in (("CartPole-v1", 475), ("Acrobot-v1", -100))
    ),
    Gate("ddpg", "Pendulum-v1", -200),
    Gate("ddpg", "HalfCheetah-v5", 4000, most_steps=300_000),
    Gate("retrace", HIDDEN_VELOCITIES, 450, "--memory lstm"),
    Gate("ppo", "Taxi-v4", 7, "--steps 3e5"),
    Gate("ppo", "MiniGrid-Empty-8x8-v0", 0.9, "--ignore-keys mission --steps 1e5"),
    Gate("ppo", "InvertedPendulum-v5", 950, "--steps 3e5"),
    Gate("ppo", HIDDEN_VELOCITIES, 475, "--memory lstm --steps 9.9e5"),
    Gate("ppo", HIDDEN_VELOCITIES, 475, "--steps 9.9e5", must_fail=True),
    Gate("dqn", "Taxi-v4", 7, "--steps 3e5"),
    Gate("ddpg", "InvertedPendulum-v5", 950, "--steps 1e5"),
    Gate("ppo", "mo-hopper-v5", None, "--reward-weights 1 0 0 --steps 2e5"),
    Gate("ppo", "mo-hopper-v5", None, "--reward-weights 0 1 0 --steps 2e5"),
]


def greenroom(*arguments: object) -> str:
    command = [sys.executable, "-m", "greenroom", *map(str, arguments)]
    return subprocess.run(
        command, cwd=Path(__file__).parent, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def run(gate: Gate, seed: int, out: Path) -> dict[str, Any]:
    folder = out.resolve() / f"{gate.name.replace(' ', '_')}_{seed}"
    scores = folder / "scores.json"
    if not scores.exists():
        shutil.rmtree(folder, ignore_errors=True)
        flags = ["--seed", seed, "--run-dir", folder, "--no-dashboard", *gate.flags.split()]
        greenroom("train", "--env", gate.env, "--algo", gate.algo, *flags)
        scores.write_text(greenroom("eval", folder, "--episodes", EPISODES, "--json"))
    history = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    result = json.loads(scores.read_text()) | {"history": history}
    print(f"{gate.name}, seed {seed}: {result['return_mean']:.4g}", file=sys.stderr, flush=True)
    return result


def judge(gate: Gate, runs: list[dict[str, Any]]) -> tuple[str, bool]:
    """The gate's row, and whether it passed."""
    steps = max(run["history"][-1]["env_steps"] for run in runs)
    score = np.mean([run["return_mean"] for run in runs])
    if gate.target is None:
        passed, verdict = (
            True,
            "a step earns " + ", ".join(f"{mean:.2f}" for mean in rewards_per_step(runs).mean(axis=0)),
        )
    else:
        passed = (score >= gate.target) != gate.must_fail and steps <= gate.most_steps
        verdict = f"{'under ' * gate.must_fail}{gate.target:g}: {'passed' if passed else 'FAILED'}"
    seeds = ", ".join(f"{run['return_mean']:.4g}" for run in runs)
    flags = f" `{gate.flags}`" if gate.flags else ""
    env = gate.env.rpartition(":")[2]
    return f"| {gate.algo} | {env}{flags} | {steps:,} | **{score:.4g}** | {seeds} | {verdict} |", passed


def rewards_per_step(runs: list[dict[str, Any]]) -> np.ndarray:
    return np.array([np.array([*run["return_component"].values()]) / run["episode_length"] for run in runs])


def trades_off(for_first: list[dict[str, Any]], for_second: list[dict[str, Any]]) -> bool:
    """Whether every seed of each weighting earns more of its own component than every seed of the other."""
    first, second = rewards_per_step(for_first), rewards_per_step(for_second)
    return bool(first[:, 0].min() > second[:, 0].max() and second[:, 1].min() > first[:, 1].max())


def plot(results: dict[Gate, list[dict[str, Any]]], path: Path) -> None:
    rows = -(-len(results) // 5)
    figure, grid = plt.subplots(rows, 5, figsize=(15, 2.2 * rows), squeeze=False, layout="constrained")
    for axes, (gate, runs) in zip(grid.flat, results.items(), strict=False):
        for run in runs:
            points = [
                (r["env_steps"] / 1e3, r["return_mean"])
                for r in run["history"]
                if r["return_mean"] is not None
            ]
            axes.plot(*zip(*points, strict=True), linewidth=1, marker=".", markersize=3)
        if gate.target is not None:
            axes.axhline(gate.target, color="grey", linestyle=":")
        axes.set_title(gate.name.partition(" --steps")[0], fontsize=8)
        axes.tick_params(labelsize=7)
    for axes in grid.flat[len(results) :]:
        axes.axis("off")
    figure.supxlabel("thousands of steps")
    figure.supylabel("training return, with exploration (last 100 episodes)")
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="Run only the gates whose name holds one of these texts.")
    parser.add_argument("--out", type=Path, default=Path("runs/gates"))
    parser.add_argument("--jobs", type=int, default=1, help="Runs at a time.")
    options = parser.parse_args()
    gates = [gate for gate in GATES if not options.only or any(text in gate.name for text in options.only)]
    with ThreadPoolExecutor(options.jobs) as pool:
        started = {gate: [pool.submit(run, gate, seed, options.out) for seed in SEEDS] for gate in gates}
    results = {gate: [future.result() for future in futures] for gate, futures in started.items()}

    rows, verdicts = map(list, zip(*(judge(gate, runs) for gate, runs in results.items()), strict=True))
    print(
        "| Algorithm | Environment | Steps | Score | Seeds | Gate |\n|---|---|--:|--:|---|---|",
        *rows,
        sep="\n",
    )
    weightings = [runs for gate, runs in results.items() if gate.target is None]
    if len(weightings) == 2:
        verdicts.append(trades_off(*weightings))
        print(f"\nThe two weightings {'trade off' if verdicts[-1] else 'DO NOT trade off'}.")
    plot(results, options.out / "curves.png")
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
