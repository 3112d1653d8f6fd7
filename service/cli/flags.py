"""The config's settings as command-line flags."""

import argparse
import typing
from collections.abc import Iterable
from typing import Any

from greenroom.core import yaml_files
from greenroom.core.config import NAMES_ELSEWHERE, SETTINGS, default_text, group_of
from greenroom.core.errors import suggest

BEST_HELP = "Take the best policy, not the latest."


def add_settings(parser: argparse.ArgumentParser, names: Iterable[str]) -> None:
    """One flag for each setting. Values stay text, so the config checks them as it does a file's."""
    groups: dict[str, Any] = {}
    for name in names:
        field = SETTINGS[name]
        group = group_of(name)
        groups[group] = groups.get(group) or parser.add_argument_group(group)
        options: dict[str, Any] = {"metavar": name.rpartition("_")[2].upper()}
        if field.default is None:  # So that a flag can undo a file's setting, or a resumed run's.
            options["type"] = lambda text: None if text == "none" else text
        if field.annotation is bool:
            options = {"action": argparse.BooleanOptionalAction}
        elif typing.get_origin(field.annotation) is tuple:
            options["nargs"] = "*" if name == "hidden" else "+"
        elif typing.get_origin(field.annotation) is dict:
            options |= {"metavar": "'{KEY: VALUE}'", "type": _mapping}
        elif choices := _choices(field.annotation):
            options["metavar"] = "|".join(choices)
        shown = f" [{default_text(name)}]" if default_text(name) else ""
        groups[group].add_argument(
            flag(name), help=f"{field.description}{shown}".replace("%", "%%"), **options
        )


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def hint(word: str) -> str:
    """What an unknown word on the command line may have meant."""
    if not word.startswith("-"):
        return f" Settings follow a flag, as in --env {word}."
    name = word.lstrip("-").partition("=")[0].replace("-", "_")
    return suggest(flag(NAMES_ELSEWHERE.get(name, name)), map(flag, SETTINGS))


def _mapping(text: str) -> Any:
    value = yaml_files.parse(text, "the flag")
    if not isinstance(value, dict | None):
        raise argparse.ArgumentTypeError(f"write '{{KEY: VALUE, KEY: VALUE}}', not {text!r}")
    return value


def _choices(annotation: Any) -> tuple[str, ...]:
    """Those of a Literal, which may be optional."""
    literals = [
        kind
        for kind in (annotation, *typing.get_args(annotation))
        if typing.get_origin(kind) is typing.Literal
    ]
    return typing.get_args(literals[0]) if literals else ()
