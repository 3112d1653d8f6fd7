"""Trains default PPO on the suite, and SB3's on its unseen part. Prints the tables for docs/results.md."""

import math
import statistics
from pathlib import Path

import scoring
from peers.workloads import PEERS, python_of
from scoring import Scores
from suite_tasks import TUNED, UNSEEN, Task

STANDARD_ERRORS = 2  # A smaller difference between the two means counts as level.


def mean(runs: list[Scores]) -> float:
    return statistics.fmean(run["return_mean"] for run in runs)


def cell(runs: list[Scores]) -> str:
    each = ", ".join(f"{run['return_mean']:.4g}" for run in runs)
    return f"**{mean(runs):.4g}**" + f" ({each})" * (len(runs) > 1)


def verdict(own: list[Scores], peer: list[Scores]) -> str:
    """The error is only that of the evaluations' episodes. That of the seeds would call more tasks level."""
    variance = sum(run["return_std"] ** 2 / scoring.EPISODES / len(own) ** 2 for run in own + peer)
    lead = mean(own) - mean(peer)
    return (
        "level" if abs(lead) <= STANDARD_ERRORS * math.sqrt(variance) else "ahead" if lead > 0 else "BEHIND"
    )


def main() -> None:
    parser = scoring.parser(__doc__, Path("runs/suite"))
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers"))
    options = parser.parse_args()
    tuned, unseen = (
        [task for task in part if scoring.is_chosen(task.name, options)] for part in (TUNED, UNSEEN)
    )
    seeds, python = range(options.seeds), unseen and python_of(PEERS["SB3"], options.peers)

    def with_sb3(task: Task, seed: int) -> Scores:
        command = (python, "peers/default_ppo.py", task.env, task.steps, seed, scoring.EPISODES)
        return scoring.kept(f"SB3 {task.env} seed {seed}", options, lambda _: scoring.output(*command))[0]

    peer = scoring.in_parallel(with_sb3, dict.fromkeys(unseen, seeds), options)
    own = scoring.in_parallel(
        lambda task, seed: scoring.greenroom(task.env, task.steps, task.flags, seed, options),
        dict.fromkeys(unseen + tuned, seeds),
        options,
    )

    def row(task: Task) -> str:
        flags = f" `{task.flags}`" * bool(task.flags)
        return f"| {task.family} | {task.name}{flags} | {task.steps:,} | {cell(own[task])} |"

    print("| From | Unseen task | Steps | Greenroom | SB3 | |\n|---|---|--:|--:|--:|---|")
    for task in unseen:
        print(f"{row(task)} {cell(peer[task])} | {verdict(own[task], peer[task])} |")
    print("\n| From | Tuned task | Steps | Greenroom |\n|---|---|--:|--:|", *map(row, tuned), sep="\n")


if __name__ == "__main__":
    main()
