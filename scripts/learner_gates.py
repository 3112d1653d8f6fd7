"""Trains with one learner and with two on the same total batch, and prints the table for docs/sizing.md."""

import statistics
import sys
from pathlib import Path

import scoring

SEEDS, POINTS, LEAST_SHARE = range(3), 4, 0.9
TASKS = {"ppo": ("HalfCheetah-v5", 2e5), "sac": ("HalfCheetah-v5", 4e4)}


def curve(algo: str, learners: int, seed: int) -> list[float]:
    """The greedy return after each quarter of the run."""
    env, steps = TASKS[algo]
    flags = (
        f"--algo {algo} --actors 2 --learners {learners} --eval-steps {steps / POINTS:.0f} --eval-episodes 3"
    )
    history = scoring.greenroom(f"envpool/{env}", steps, flags, seed, options)["history"]
    return [line["eval_return"] for line in history if "eval_return" in line][:POINTS]


if __name__ == "__main__":
    options, failures = scoring.parser(__doc__, Path("runs/learner-gates")).parse_args(), 0
    print("| Algorithm | Steps | Learners | Mean after each quarter | Seeds, at the end |")
    print("|---|--:|--:|---|---|")
    for algo in filter(lambda algo: scoring.is_chosen(algo, options), TASKS):
        curves = {learners: [curve(algo, learners, seed) for seed in SEEDS] for learners in (1, 2)}
        for learners, runs in curves.items():
            means = ", ".join(f"{statistics.mean(point):,.0f}" for point in zip(*runs, strict=True))
            ends = ", ".join(f"{run[-1]:,.0f}" for run in runs)
            print(f"| `{algo}` | {TASKS[algo][1]:,.0f} | {learners} | {means} | {ends} |", flush=True)
        one, two = (sum(map(sum, runs)) for runs in curves.values())
        failures += two < LEAST_SHARE * one
    sys.exit(failures)
