"""Gates that have measures of their own, each of which must hold on both of two seeds."""

import json
import shlex
import shutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import scoring

SEEDS = range(2)
Scores = dict[str, float]


class Gate(NamedTuple):
    flags: str
    score: Callable[[Path], Scores]
    bounds: Mapping[str, tuple[str, float] | None]  # A measure without a bound is only shown.


def main(gates: Mapping[str, Gate], description: str, out: Path) -> None:
    options = scoring.parser(description, out).parse_args()

    def scores(name: str, seed: int) -> Scores:
        def score(folder: Path) -> str:
            place = ("--run-dir", folder, "--serial" if options.serial else "--no-dashboard", "--seed", seed)
            scoring.output(
                sys.executable, "-m", "greenroom", "train", *shlex.split(gates[name].flags), *place
            )
            shutil.rmtree(folder / "replay", ignore_errors=True)
            last = json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])
            return json.dumps(
                {key: last[key] for key in ("return_mean", "env_steps")} | gates[name].score(folder)
            )

        return scoring.kept(f"{name} seed {seed}", options, score)[0]

    chosen, has_failed = {name: SEEDS for name in gates if scoring.is_chosen(name, options)}, False
    print("| Task | Steps | Measure | Seeds 0 and 1 | Gate, for each |\n|---|--:|---|---|---|")
    for name, runs in scoring.in_parallel(scores, chosen, options).items():
        for measure, gate in gates[name].bounds.items():
            values, verdict = [run[measure] for run in runs], ""
            if gate:
                side, bound = gate
                passes = min(values) >= bound if side == "at least" else max(values) <= bound
                has_failed |= not passes
                verdict = f"{side} {bound:.4g}: {'passed' if passes else 'FAILED'}"
            steps, each = max(run["env_steps"] for run in runs), ", ".join(f"{value:.4g}" for value in values)
            print(f"| {name} | {float(f'{steps:.2g}'):,.0f} | {measure} | {each} | {verdict} |")
    sys.exit(has_failed)
