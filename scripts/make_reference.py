"""Rewrites the tables of settings and metrics in docs/ from the code. A test fails if they are stale."""

from pathlib import Path

from greenroom.core.metric_names import FAMILIES
from greenroom.core.settings import default_text, traits_of
from greenroom.learner.algorithms.registry import BUILT_IN
from greenroom.run.resolving import fields_of

DOCS = Path(__file__).parents[1] / "docs"
MARK = "<!-- scripts/make_reference.py writes everything below. -->\n"


def settings() -> str:
    lines, fields = [], fields_of()
    for group in dict.fromkeys(traits_of(field).group for field in fields.values()):
        names = [name for name, field in fields.items() if traits_of(field).group == group]
        takers = [algo for algo, algorithm in BUILT_IN.items() if names[0] in fields_of(algorithm)]
        lines += ["", f"### {group if group == 'gRPC' else group[0].upper() + group[1:]}", ""]
        lines += [f"For {', '.join(takers)}.", ""] if len(takers) < len(BUILT_IN) else []
        lines += ["| Setting | Default | Meaning |", "|---|---|---|"]
        lines += [
            f"| `{name}` | {default_text(fields[name])} | {fields[name].description} |" for name in names
        ]
    return "\n".join(lines) + "\n"


def metrics() -> str:
    lines = ["", "| In metrics.jsonl | In Prometheus | Meaning |", "|---|---|---|"]
    for key, family in FAMILIES.items():
        name = (
            f"greenroom_{key}"
            + "_total" * family.is_counter
            + (f"{{{family.labels.replace(' ', ', ')}}}" if family.labels else "")
        )
        lines.append(f"| `{key}` | `{name}` | {family.help.replace('|', '&#124;')} |")
    return "\n".join(lines) + "\n"


def pages() -> dict[Path, str]:
    tables = {DOCS / "configuration.md": settings(), DOCS / "metrics.md": metrics()}
    return {path: path.read_text().partition(MARK)[0] + MARK + table for path, table in tables.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
