"""Sets runs side by side. Those that differ only in their seed are one group."""

import collections
import math
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from greenroom.core import keywords
from greenroom.core.config import Common
from greenroom.storage.run_folder import RunFolder

INCIDENTAL = {
    "seed",
    "mirror",
    "keep_checkpoints",
    "checkpoint_seconds",
    "stop_at_steps",
    "eval_seconds",
    "eval_steps",
}
SCORES = ("return_mean", "return_best", "eval_return", "held_out_loss")
# The 97.5% quantiles of Student's t, from 1 degree of freedom on.
T_QUANTILES = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228)


class Group(NamedTuple):
    label: str  # The algorithm, the environment, and the settings in which it differs from its like.
    differences: dict[str, Any]
    folders: list[RunFolder]


def compare(*run_dirs: str | Path) -> list[dict[str, Any]]:
    """A row for each group: each score's mean over its runs, and half the width of its 95% interval."""
    rows = []
    for group in groups(run_dirs):
        lasts = [_last_values(folder) for folder in group.folders]
        row: dict[str, Any] = {"label": group.label, "settings": group.differences}
        row["runs"] = [str(folder.path) for folder in group.folders]
        for name in ("env_steps", "run_seconds", *SCORES):
            values = [last[name] for last in lasts if isinstance(last.get(name), int | float)]
            row[name] = statistics.fmean(values) if values else None
            if name in SCORES:
                row[f"{name}_interval"] = interval(values)
        rows.append(row)
    # An offline run has no return_mean.
    return sorted(
        rows, key=lambda row: [math.inf if row[name] is None else -row[name] for name in SCORES[:2]]
    )


def interval(values: Sequence[float]) -> float | None:
    if (freedom := len(values) - 1) < 1:
        return None
    quantile = (
        T_QUANTILES[freedom - 1] if freedom <= len(T_QUANTILES) else 1.96 + 2.37 / freedom + 3.1 / freedom**2
    )
    return quantile * statistics.stdev(values) / math.sqrt(len(values))


def comparison_table(rows: Sequence[dict[str, Any]]) -> str:
    headings = {
        "return_mean": "Return",
        "return_best": "Best",
        "eval_return": "Evaluation",
        "held_out_loss": "Held-out loss",
    }
    shown = [name for name in SCORES if any(row[name] is not None for row in rows)]
    lines = [["Runs", "Steps", "Seconds", *map(headings.get, shown), "Settings"]]
    for row in rows:
        scores = [score_text(row[name], row[f"{name}_interval"]) for name in shown]
        lines.append(
            [
                str(len(row["runs"])),
                f"{row['env_steps'] or 0:,.0f}",
                f"{row['run_seconds'] or 0:,.1f}",
                *scores,
                row["label"],
            ]
        )
    return table(lines)


def score_text(mean: float | None, spread: float | None = None) -> str:
    return "" if mean is None else f"{mean:.5g}" + ("" if spread is None else f" ± {spread:.2g}")


def table(lines: Sequence[Sequence[Any]]) -> str:
    """Every column but the last is set to the right."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join([*map(str.rjust, line[:-1], widths, strict=False), line[-1]]).rstrip() for line in lines
    )


def groups(run_dirs: Iterable[str | Path]) -> list[Group]:
    folders = {
        folder.path.resolve(): folder
        for run_dir in run_dirs
        for folder in _runs_in(Path(run_dir).expanduser())
    }
    configs = [_settings(folder) for folder in folders.values()]
    alike = collections.defaultdict(list)
    for config in configs:
        alike[config.get("env"), config.get("algo")].append(config)
    varying = {kind: _varying(some) for kind, some in alike.items()}
    found: dict[str, Group] = {}
    for folder, config in zip(folders.values(), configs, strict=True):
        names = varying[config.get("env"), config.get("algo")]
        differences = {name: value for name, value in config.items() if name in names}
        words = [
            config.get("algo"),
            config.get("env"),
            *(f"{name}={value}" for name, value in differences.items()),
        ]
        label = " ".join(map(str, filter(None, words)))
        found.setdefault(label, Group(label, differences, [])).folders.append(folder)
    return list(found.values())


def _varying(configs: Sequence[dict[str, Any]]) -> set[str]:
    """A keyword that is missing is a difference. A missing setting is only from an older release."""
    values = {name: value for config in configs for name, value in config.items()}
    return {
        name
        for name, value in values.items()
        if any(config.get(name, None if "." in name else value) != value for config in configs)
    }


def _runs_in(path: Path) -> list[RunFolder]:
    inside = [RunFolder(file.parent) for file in sorted(path.glob("*/config.yaml"))]
    runs = [folder for folder in (RunFolder(path), *inside) if folder.checkpoints.is_dir()]
    return runs or [RunFolder.existing(path)]


def _settings(folder: RunFolder) -> dict[str, Any]:
    """Each keyword stands alone, so that one that differs does not show the rest."""
    monitoring = {name for name, trait in Common.traits().items() if trait.group == "monitoring"}
    config = folder.read_config() or folder.latest_checkpoint().config
    settings = {name: value for name, value in config.items() if name not in monitoring | INCIDENTAL}
    settings |= {
        f"env_kwargs.{key}": value for key, value in keywords.read(settings.pop("env_kwargs", {})).items()
    }
    return {name: keywords.to_json(value) for name, value in settings.items()}


def _last_values(folder: RunFolder) -> dict[str, Any]:
    last = folder.metrics.last("eval_return") | folder.metrics.last()
    return {"run_seconds": last.get("time_s")} | last
