"""YAML as people write it: version 1.2, so 3e-4 is a number, and a key given twice is an error."""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from greenroom.core.errors import UsageError


def parse(text: bytes | str, origin: object) -> Any:
    try:
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        raise UsageError(f"{origin}{line}: {getattr(error, 'problem', error)}") from None


def read_mapping(path: Path) -> dict[Any, Any]:
    try:
        document = parse(path.read_bytes(), path)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if not isinstance(document, dict | None):
        raise UsageError(f"{path} must hold lines of the form `setting: value`.")
    return document or {}


def render(document: Any) -> str:
    yaml = YAML(typ="rt")  # The round-trip dumper keeps the order of keys.
    yaml.default_flow_style = None
    text = io.StringIO()
    yaml.dump(document, text)
    return text.getvalue()
