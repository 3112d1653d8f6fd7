"""Rewrites the tables of settings and metrics in docs/ from the code. A test fails if they are stale."""

import itertools
from pathlib import Path

from greenroom.core.config import SETTINGS, default_text, group_of
from greenroom.monitoring.metrics import FAMILIES

DOCS = Path(__file__).parents[1] / "docs"
MARK = "<!-- scripts/make_reference.py writes everything below. -->\n"


def settings() -> str:
    lines = []
    for group, names in itertools.groupby(SETTINGS, group_of):
        lines += [
            "",
            f"### {group[0].upper()}{group[1:]}",
            "",
            "| Setting | Default | Meaning |",
            "|---|---|---|",
        ]
        lines += [f"| `{name}` | {default_text(name)} | {SETTINGS[name].description} |" for name in names]
    return "\n".join(lines) + "\n"


def metrics() -> str:
    lines = ["", "| In metrics.jsonl | In Prometheus | Meaning |", "|---|---|---|"]
    for key, family in FAMILIES.items():
        name = (
            f"greenroom_{key}"
            + "_total" * family.is_counter
            + (f"{{{family.label}}}" if family.label else "")
        )
        lines.append(f"| `{key}` | `{name}` | {family.help.replace('|', '&#124;')} |")
    return "\n".join(lines) + "\n"


def pages() -> dict[Path, str]:
    tables = {DOCS / "configuration.md": settings(), DOCS / "metrics.md": metrics()}
    return {path: path.read_text().partition(MARK)[0] + MARK + table for path, table in tables.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
