"""Kills workers of every kind at random during training, and times each recovery.

Runs of PPO, IMPALA and Retrace take turns until the kills are spent, and every second one has two learners
and an aggregator. Each must end normally with a greedy return of 475.
A recovery lasts from the kill to the first record with every part back and new steps trained.
"""

import argparse
import collections
import contextlib
import itertools
import random
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import greenroom

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from running import Command, training

KINDS = {"actor": "Actor", "learner": "Learner", "server": "ParameterServer", "aggregator": "Aggregator"}
ACTORS = 2
TARGET = 475


def recover(run: Command, kind: str, chance: random.Random) -> float | None:
    """Kills one process. Returns the seconds until training went on, or None if the run was over first."""
    restarts = run.history()[-1]["restarts"][kind]
    victims = run.parts(KINDS[kind])
    if not victims:
        return None
    chance.choice(victims).kill()
    killed_at = time.monotonic()

    def is_back() -> bool:
        last = run.history()[-1:]
        return any(
            record["restarts"][kind] > restarts and record["live_actors"] == ACTORS and "loss" in record
            for record in last
        )

    run.wait_for(lambda: is_back() or run.process.poll() is not None, "the recovery")
    return time.monotonic() - killed_at if is_back() else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chance, seconds, failures = random.Random(options.seed), collections.defaultdict(list), 0

    def kills() -> int:
        return sum(map(len, seconds.values()))

    for number, algo in enumerate(itertools.cycle(["ppo", "impala", "retrace"])):
        if kills() >= options.kills:
            break
        flags = ["--algo", algo, "--actors", ACTORS, "--seed", options.seed + number, "--steps", 1e6]
        flags += [] if number % 2 else ["--learners", 2, "--aggregate"]
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            run = training(
                folder, "--env", "CartPole-v1", *flags, "--checkpoint-seconds", 1, "--no-dashboard"
            )
            stack.enter_context(run).next_record()
            before = kills()
            while run.process.poll() is None and kills() < min(options.kills, before + options.kills // 5):
                time.sleep(chance.uniform(0, 1))
                kind = chance.choice(list(run.history()[-1]["restarts"]))
                if (took := recover(run, kind, chance)) is not None:
                    seconds[kind].append(took)
            code = run.finish(600)
            score = greenroom.evaluate(folder, episodes=50)["return_mean"]
            failures += code != 0 or score < TARGET
            print(f"{algo}: {kills() - before} kills, exit code {code}, return {score:.1f}", flush=True)
            if code:
                print(run.output)

    print("\n| Killed | Times | Median recovery | Longest |\n|---|--:|--:|--:|")
    for kind, times in sorted(seconds.items()):
        print(f"| {kind} | {len(times)} | {np.median(times):.1f} s | {max(times):.1f} s |")
    sys.exit(failures)


if __name__ == "__main__":
    main()
