"""What a search shows: a line for each trial, and at its end a table, a plot and a command."""

import itertools
import math
import shlex
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator

from greenroom.monitoring.comparison import score_text, table
from greenroom.tuning.ledger import Ledger, Trial
from greenroom.tuning.space import Space
from greenroom.tuning.strategies import Standing

ROWS = 10


def line(trial: Trial) -> str:
    role = "" if trial.confirms is None else f", confirming {trial.confirms},"
    if trial.member is not None:
        role = f", member {trial.member}" + ("," if trial.parent is None else f" from {trial.parent},")
    result = f"with {trial.score:.5g} at {trial.steps:,} steps" if trial.curve else "before an evaluation"
    result += ", outside its cost limits" * trial.is_outside
    result = f"({trial.error.splitlines()[-1]})" if trial.error else result
    return f"Trial {trial.number}{role} {trial.state} {result}: {_settings(trial.settings)}"


def standings_table(standings: Sequence[Standing]) -> str:
    lines = [["Trial", "Fresh seeds", "Evaluation", "Steps", "State", "Settings"]]
    for trial, fresh, _ in standings[:ROWS]:
        confirmed = (
            f"{statistics.fmean(fresh):.5g} ({', '.join(f'{score:.4g}' for score in fresh)})" if fresh else ""
        )
        score = score_text(trial.score if trial.score > -math.inf else None)
        state = "over a limit" if trial.is_outside else trial.state
        lines.append(
            [str(trial.number), confirmed, score, f"{trial.steps:,}", state, _settings(trial.settings)]
        )
    return table(lines)


def command(winner: Trial, ledger: Ledger) -> str:
    """For a population's member, one command for each generation that led to it."""
    lineage = [winner]
    while lineage[0].parent is not None:
        lineage.insert(0, ledger.trials[lineage[0].parent])
    first = ledger.folder(lineage[0].number) if lineage[1:] else ledger.best
    commands = [["greenroom", "train", "--config", str(first / "config.yaml")]]
    again = str(ledger.path / "again")
    commands[0] += ["--run-dir", again] if lineage[1:] else []
    for before, trial in itertools.pairwise(lineage):
        changes = {
            name: value for name, value in trial.settings.items() if before.settings.get(name) != value
        }
        commands.append(
            [
                "greenroom",
                "resume",
                again,
                *(f"--{name.replace('_', '-')}={value}" for name, value in changes.items()),
            ]
        )
    return " &&\n  ".join(map(shlex.join, commands))


def plot(trials: Sequence[Trial], winner: Trial, space: Space, path: Path) -> None:
    """Every trial's evaluations, and its last one against each setting."""
    rows = -(-(1 + len(space)) // 3)
    figure = Figure((13, 3 * rows), layout="constrained")
    axes = figure.add_subplot(rows, 3, 1, xlabel="steps", ylabel="evaluation")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    scored, by_number = [trial for trial in trials if trial.score > -math.inf], {t.number: t for t in trials}
    colours = ["C3" if t.point == winner.point else "C0" if t.state == "finished" else "0.7" for t in scored]
    for trial, colour in zip(scored, colours, strict=True):
        curve = (by_number[trial.parent].curve[-1:] if trial.parent is not None else []) + trial.curve
        axes.plot(*zip(*curve, strict=True), ".-", color=colour, zorder=2 + (colour == "C3"))
    axes.set_title("red: the best; blue: finished; grey: stopped early", fontsize=9)
    for place, (name, dimension) in enumerate(space.items(), 2):
        axes = figure.add_subplot(rows, 3, place, sharey=figure.axes[0])
        axes.set_xlabel(f"1 / (1 - {name})" if dimension.is_horizon else name, parse_math=False)
        axes.scatter(
            [trial.point.get(name, math.nan) for trial in scored],
            [trial.score for trial in scored],
            c=colours,
        )
        if dimension.choices:
            axes.set_xticks(range(len(dimension.choices)), map(str, dimension.choices), parse_math=False)
        elif getattr(dimension.distribution, "log", False):
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
            axes.xaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()
    figure.savefig(path, dpi=100)


def _settings(settings: Mapping[str, Any]) -> str:
    shown = {name: value for name, value in settings.items() if name != "stop_at_steps"}
    return (
        " ".join(f"{name}={str(value).replace(' ', '')}" for name, value in shown.items()) or "the defaults"
    )
