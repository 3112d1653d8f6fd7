"""How gates.py and suite.py score a run: its last checkpoint's greedy return, through the command line.

Finished runs in --out are kept, so a script can be stopped and run again.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

EPISODES = 50
Scores = dict[str, Any]


def parser(description: str, out: Path) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description)
    made.add_argument("only", nargs="*", help="Run only the rows whose name holds one of these texts.")
    made.add_argument("--out", type=Path, default=out)
    made.add_argument("--jobs", type=int, default=1, help="Runs at a time.")
    made.add_argument("--serial", action="store_true", help="Without Ray. Quicker with a job for each core.")
    return made


def is_chosen(name: str, options: argparse.Namespace) -> bool:
    return not options.only or any(text in name for text in options.only)


def in_parallel[Row](
    score: Callable[[Row, int], Scores], seeds: Mapping[Row, Iterable[int]], options: argparse.Namespace
) -> dict[Row, list[Scores]]:
    with ThreadPoolExecutor(options.jobs) as pool:
        started = {row: [pool.submit(score, row, seed) for seed in seeds[row]] for row in seeds}
    return {row: [future.result() for future in futures] for row, futures in started.items()}


def kept(name: str, options: argparse.Namespace, score: Callable[[Path], str]) -> tuple[Scores, Path]:
    """`score` works in the folder that it is given, and returns JSON."""
    folder = options.out.resolve() / re.sub(r"[^\w.-]+", "_", name)
    if not (file := folder / "scores.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        file.write_text(score(folder))
    scores = json.loads(file.read_text())
    print(f"{name}: {scores['return_mean']:.4g}", file=sys.stderr, flush=True)
    return scores, folder


def output(*command: object) -> str:
    return subprocess.check_output(list(map(str, command)), cwd=Path(__file__).parent, text=True)


def greenroom(env: str, steps: float, flags: str, seed: int, options: argparse.Namespace) -> Scores:
    def score(folder: Path) -> str:
        program = (sys.executable, "-m", "greenroom")
        place = ("--run-dir", folder, "--serial" if options.serial else "--no-dashboard")
        output(*program, "train", "--env", env, "--steps", int(steps), "--seed", seed, *place, *flags.split())
        shutil.rmtree(folder / "replay", ignore_errors=True)
        return output(*program, "eval", folder, "--episodes", EPISODES, "--json")

    scores, folder = kept(f"{env} {flags} {steps:.0f} seed {seed}", options, score)
    return scores | {"history": list(map(json.loads, (folder / "metrics.jsonl").read_text().splitlines()))}
