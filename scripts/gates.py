"""Trains each learning gate and prints the table for docs/results.md.

A gate's score is the mean of three seeds, or of two past 500,000 steps where it is one of the --targets.
"""

import sys
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import scoring

HIDDEN_VELOCITIES = "gate_envs:HiddenVelocityCartPole-v0"
# The trade-off compares policies that are half trained, so it holds its settings apart from the defaults.
TRADE_OFF_SETTINGS = (
    "--hidden 64 64 --unroll-length 128 --discount 0.99 --lambda 0.95 --learning-rate 5e-4 "
    "--learning-rate-schedule linear --entropy-cost 0 --initial-log-std -0.5 --noise-correlation 0"
)


class Gate(NamedTuple):
    algo: str
    env: str
    steps: float
    target: float | None
    flags: str = ""
    must_fail: bool = False
    settings: str = ""  # Flags that the table leaves out.

    @property
    def name(self) -> str:
        return f"{self.algo} {self.env.rpartition(':')[2]} {self.flags}".strip()


GATES = [
    Gate("ppo", "CartPole-v1", 3e5, 475),
    Gate("ppo", "Acrobot-v1", 4e5, -90),
    Gate("ppo", "Pendulum-v1", 4e5, -200),
    Gate("ppo", "LunarLander-v3", 6e5, 240),
    *(Gate(algo, "CartPole-v1", 9.9e5, 475) for algo in ("a2c", "impala")),
    *(Gate(algo, "CartPole-v1", 3e5, 475) for algo in ("appo", "dqn")),
    Gate("retrace", "CartPole-v1", 6e5, 475),
    *(Gate(algo, "Acrobot-v1", 4e5, -100) for algo in ("a2c", "impala", "appo", "dqn", "retrace")),
    Gate("ddpg", "Pendulum-v1", 4e4, -200),
    Gate("ddpg", "HalfCheetah-v5", 2.5e5, 4000),
    Gate("retrace", HIDDEN_VELOCITIES, 6e5, 450, "--memory lstm"),
    Gate("ppo", "Taxi-v4", 3e5, 7),
    Gate("ppo", "MiniGrid-Empty-8x8-v0", 1e5, 0.9, "--ignore-keys mission"),
    Gate("ppo", "InvertedPendulum-v5", 3e5, 950),
    Gate("ppo", HIDDEN_VELOCITIES, 9.9e5, 475, "--memory lstm"),
    Gate("ppo", HIDDEN_VELOCITIES, 9.9e5, 475, must_fail=True),
    Gate("dqn", "Taxi-v4", 3e5, 7),
    Gate("ddpg", "InvertedPendulum-v5", 1e5, 950),
    Gate("ppo", "mo-hopper-v5", 2e5, None, "--reward-weights 1 0 0", settings=TRADE_OFF_SETTINGS),
    Gate("ppo", "mo-hopper-v5", 2e5, None, "--reward-weights 0 1 0", settings=TRADE_OFF_SETTINGS),
]
# Near the scores that others have published, with settings tuned for each task.
TARGETS = [
    Gate("sac", "Hopper-v5", 3e5, 3000),
    Gate("sac", "Walker2d-v5", 3e5, 4000),
    Gate("sac", "HalfCheetah-v5", 3e5, 8000),
    Gate("sac", "BipedalWalker-v3", 3e5, 290),
    Gate("sac", "MountainCarContinuous-v0", 1e5, 90),
    Gate("sac", "LunarLanderContinuous-v3", 1e5, 250),
    Gate("sac", "Ant-v5", 1e6, 4600),
    Gate("sac", "Humanoid-v5", 1e6, 5000),
    Gate("ppo", "LunarLanderContinuous-v3", 1e6, 250),
    Gate("ppo", "MountainCarContinuous-v0", 1e6, 85),
    Gate("ppo", "Ant-v5", 1e6, 2500),
    Gate("ppo", "HalfCheetah-v5", 1e6, 4000),
    Gate("ppo", "Hopper-v5", 1e6, 2400),
    Gate("ppo", "Walker2d-v5", 1e6, 3000),
    Gate("ppo", "suite_envs:MinAtar/Breakout-v1", 5e6, 25),
    Gate("dqn", "LunarLander-v3", 5e5, 200),
    Gate("dqn", "MountainCar-v0", 5e5, -115),
    Gate("ddpg", "Walker2d-v5", 3e5, 2500),
]


def seeds(gate: Gate) -> range:
    return range(2 if gate in TARGETS and gate.steps > 500_000 else 3)


def judge(gate: Gate, runs: list[dict[str, Any]]) -> tuple[str, bool]:
    """The gate's row, and whether it passed."""
    score = np.mean([run["return_mean"] for run in runs])
    if gate.target is None:
        passed, verdict = (
            True,
            "a step earns " + ", ".join(f"{mean:.2f}" for mean in rewards_per_step(runs).mean(axis=0)),
        )
    else:
        passed = (score >= gate.target) != gate.must_fail
        verdict = f"{'under ' * gate.must_fail}{gate.target:g}: {'passed' if passed else 'FAILED'}"
    each = ", ".join(f"{run['return_mean']:.4g}" for run in runs)
    flags = f" `{gate.flags}`" if gate.flags else ""
    env = gate.env.rpartition(":")[2]
    return (
        f"| {gate.algo} | {env}{flags} | {gate.steps:,.0f} | **{score:.4g}** | {each} | {verdict} |",
        passed,
    )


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
        axes.set_title(gate.name, fontsize=8)
        axes.tick_params(labelsize=7)
    for axes in grid.flat[len(results) :]:
        axes.axis("off")
    figure.supxlabel("thousands of steps")
    figure.supylabel("training return, with exploration (last 100 episodes)")
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = scoring.parser(__doc__, Path("runs/gates"))
    parser.add_argument("--targets", action="store_true", help="The long runs, in place of the gates.")
    options = parser.parse_args()
    gates = [
        gate for gate in (TARGETS if options.targets else GATES) if scoring.is_chosen(gate.name, options)
    ]
    results = scoring.in_parallel(
        lambda gate, seed: scoring.greenroom(
            gate.env, gate.steps, f"--algo {gate.algo} {gate.flags} {gate.settings}", seed, options
        ),
        {gate: seeds(gate) for gate in gates},
        options,
    )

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
