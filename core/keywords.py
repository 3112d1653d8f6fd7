"""Keywords for environments and wrappers, which must arrive as they were meant, after a resume too."""

import copy
import functools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from ruamel.yaml import YAMLError

from greenroom.core import yaml_files
from greenroom.core.errors import UsageError

MOST_BYTES = 1_000_000
# Outside quotes, the brackets of a tuple that starts with a number. YAML would split it at the commas.
_TUPLE = re.compile(r"""("(?:[^"\\]|\\.)*"|'[^']*')|\(([-+.\d\s]*(?:\d|!tuple)[^()]*,[^()]*)\)""")
_WAY_OUT = "Pass a function that makes the environment"


def read(value: Any) -> Any:
    """A mapping from a flag's text, or a copy of the caller's, if a run folder can hold it."""
    if isinstance(value, str):
        value = _parse(value)
    if not isinstance(value, Mapping):
        raise ValueError("write '{KEY: VALUE, KEY: VALUE}'")
    value = dict(value)
    if sum(leaf.nbytes if isinstance(leaf, np.ndarray) else 8 for leaf in _leaves(value)) > MOST_BYTES:
        raise ValueError(f"config.yaml holds at most {MOST_BYTES:,} bytes of keywords. {_WAY_OUT}")
    try:
        to_json(value)
    except YAMLError as error:
        raise ValueError(f"config.yaml {error!s:.200}. {_WAY_OUT}") from None
    return copy.deepcopy(value)


def to_json(value: Any) -> Any:
    """The value itself if JSON keeps it as it is, and otherwise the text that `read` takes."""
    return value if _is_plain(value) else yaml_files.render(value, in_one_line=True).strip()


def are_same(first: Any, second: Any) -> bool:
    """Whether the first is what the second, from JSON, holds."""
    return to_json(first) == second


def merged(earlier: Mapping[str, Any], given: Any) -> dict[str, Any]:
    """The given keywords over the earlier ones. An empty mapping drops them all."""
    try:
        given = read(given)
    except ValueError as error:
        raise UsageError(f"env_kwargs cannot be that: {error}.") from None
    return {**earlier, **given} if given else {}


@functools.lru_cache(8)
def _parse(text: str) -> Any:
    while (spelled := _TUPLE.sub(lambda match: match[1] or f"!tuple [{match[2]}]", text)) != text:
        text = spelled
    value = yaml_files.parse(text, "the keywords", keywords=True)
    return {} if value is None else value


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        value = list(value.values())
    return [leaf for item in value for leaf in _leaves(item)] if isinstance(value, list | tuple) else [value]


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_plain(item) for key, item in value.items())
    if type(value) is list:
        return all(map(_is_plain, value))
    return type(value) in (str, int, bool, type(None)) or (type(value) is float and np.isfinite(value))
