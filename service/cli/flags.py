"""Settings as command-line flags."""

import argparse
import types
import typing
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic.fields import FieldInfo

from greenroom.core.errors import suggest
from greenroom.core.settings import default_text, traits_of
from greenroom.run.resolving import NAMES_ELSEWHERE

BEST_HELP = "Take the best policy, not the latest."


def add_settings(parser: argparse.ArgumentParser, fields: Mapping[str, FieldInfo]) -> None:
    """One flag for each setting. Values stay text, so the config checks them as it does a file's."""
    groups: dict[str, Any] = {}
    for name, field in fields.items():
        group = traits_of(field).group
        groups[group] = groups.get(group) or parser.add_argument_group(group)
        kinds = _alternatives(field.annotation)
        origins = {typing.get_origin(kind) or kind: kind for kind in kinds}
        options: dict[str, Any] = {"metavar": name.rpartition("_")[2].upper()}
        if field.default is None:  # So that a flag can undo a file's setting, or a resumed run's.
            options["type"] = lambda text: None if text == "none" else text
        if bool in origins:
            options = {"action": argparse.BooleanOptionalAction}
        elif origins.keys() & {tuple, list}:
            options["nargs"] = "*" if name in ("hidden", "wrappers", "callbacks") else "+"
        elif dict in origins:
            options["metavar"] = "'{KEY: VALUE}'"
        elif typing.Literal in origins:
            options["metavar"] = "|".join(map(str, typing.get_args(origins[typing.Literal])))
        shown = f" [{default_text(field)}]" if default_text(field) else ""
        groups[group].add_argument(
            flag(name), help=f"{field.description or ''}{shown}".replace("%", "%%"), **options
        )


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def hint(word: str, known: Iterable[str]) -> str:
    """What an unknown word on the command line may have meant."""
    if not word.startswith("-"):
        return f" Settings follow a flag, as in --env {word}."
    name = word.lstrip("-").partition("=")[0].replace("-", "_")
    return suggest(flag(NAMES_ELSEWHERE.get(name, name)), map(flag, known))


def _alternatives(annotation: Any) -> list[Any]:
    if typing.get_origin(annotation) is typing.Annotated:
        return _alternatives(typing.get_args(annotation)[0])
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        return [kind for member in typing.get_args(annotation) for kind in _alternatives(member)]
    return [annotation]
