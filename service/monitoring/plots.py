"""Draws the returns and losses of runs. Runs that differ only in their seed share a curve and a band."""

import collections
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from greenroom.core.errors import UsageError, missing_extra
from greenroom.core.metric_names import flattened
from greenroom.monitoring import comparison
from greenroom.storage.run_folder import RunFolder

POINTS = 300
SCORES = ("return_mean", "eval_return", "rating", "held_out_loss")
LABELLED = ("loss/", "win_rate/", "episode_cost/", "cost_multiplier/", "episode_info/", "eval_episode_info/")
Curve = tuple[np.ndarray, np.ndarray]  # steps and values


def plot(*run_dirs: str | Path, out: str | Path = "plot.png") -> Path:
    """Writes the picture, in the format that its name ends with, and returns its path."""
    try:
        from matplotlib.figure import Figure
        from matplotlib.ticker import EngFormatter
    except ImportError:
        raise missing_extra("Plotting", "plot") from None
    groups = {
        f"{label} ({len(folders)} runs: mean and range)" if folders[1:] else label: folders
        for label, _, folders in comparison.groups(run_dirs)
    }
    curves = {label: [_curves(folder) for folder in folders] for label, folders in groups.items()}
    names = list(dict.fromkeys(name for runs in curves.values() for run in runs for name in run))
    if not names:
        raise UsageError("These runs have recorded no return or loss yet.")

    columns = min(len(names), 3)
    rows = -(-len(names) // columns)
    figure = Figure((4.5 * columns, 3 * rows + 0.3 * len(groups)), layout="constrained")
    lines = {}
    for place, name in enumerate(sorted(names, key=lambda name: name.startswith("loss/")), 1):
        axes = figure.add_subplot(rows, columns, place, xlabel="steps", sharex=next(iter(figure.axes), None))
        axes.set_title(name, parse_math=False)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        for colour, (label, runs) in enumerate(curves.items()):
            if found := [run[name] for run in runs if name in run]:
                steps, values = _aligned(found)
                marker = "o" if len(steps) == 1 else ""
                (lines[label],) = axes.plot(steps, np.nanmean(values, axis=0), f"C{colour}{marker}-")
                band = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
                axes.fill_between(steps, *band, color=f"C{colour}", alpha=0.2, linewidth=0)
    for text in figure.legend(lines.values(), lines, loc="outside lower center", frameon=False).get_texts():
        text.set_parse_math(False)
    try:
        figure.savefig(out, dpi=100)
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot write {out}: {error}") from None
    return Path(out)


def _curves(folder: RunFolder) -> dict[str, Curve]:
    """Each keeps every n-th of its points and the last, and doubles n whenever that makes too many."""
    points: dict[str, list[tuple[Any, float]]] = collections.defaultdict(list)
    counts: collections.Counter[str] = collections.Counter()
    strides: dict[str, int] = collections.defaultdict(lambda: 1)
    last = {}
    for record in folder.metrics:
        for name, value in flattened(record).items():
            if name in SCORES or name.startswith(LABELLED):
                steps = "eval_env_steps" if name.startswith("eval_") else "env_steps"
                last[name] = record.get(steps, record["env_steps"]), value
                if counts[name] % strides[name] == 0:
                    points[name].append(last[name])
                counts[name] += 1
                if len(points[name]) > 4 * POINTS:
                    points[name], strides[name] = points[name][::2], 2 * strides[name]
    curves = {name: np.array([*pairs, last[name]], float) for name, pairs in points.items()}
    return {name: (curve[:, 0], curve[:, 1]) for name, curve in curves.items()}


def _aligned(curves: Sequence[Curve]) -> tuple[np.ndarray, Any]:
    """The curves at the same steps, with NaN beyond each one's ends."""
    recorded = np.unique(np.concatenate([steps for steps, _ in curves]))
    shared = recorded[np.unique(np.linspace(0, len(recorded) - 1, POINTS).round().astype(int))]
    return shared, [np.interp(shared, steps, values, left=np.nan, right=np.nan) for steps, values in curves]
