"""The types of settings that need reading: paths, the user's code, keywords and patterns."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer

from greenroom.core import keywords, own_code
from greenroom.core.settings import Real, Whole

RANDOM = "random"
# A key in which YAML would take * for an alias, or [ for a list.
_UNQUOTED_PATTERN = re.compile(r"""([{,]\s*)([^\s'",{}:]*[*?\[][^\s,{}:]*)(\s*:)""")


def _path_text(value: Any) -> Any:
    return os.path.expanduser(str(value)) if isinstance(value, str | os.PathLike | int) else value  # noqa: PTH111


def _not_an_instance(value: Any) -> Any:
    if hasattr(value, "step") and not isinstance(value, type):
        raise ValueError("a run needs many copies, so pass its class or a function that makes one")
    return value


def _wrapper(value: Any) -> Any:
    has_keywords = isinstance(value, Mapping) or (isinstance(value, str) and value.startswith("{"))
    if not has_keywords:
        return own_code.name_of(value)
    return keywords.read(value if isinstance(value, str) else {own_code.name_of(k): value[k] for k in value})


def _by_pattern(value: Any) -> Any:
    if isinstance(value, str):
        value = keywords.read(_UNQUOTED_PATTERN.sub(r"\1'\2'\3", value))
    if not isinstance(value, Mapping):
        raise ValueError("write '{PATTERN: NAME}'")
    return {str(key): str(one) if type(one) is int else one for key, one in value.items()}


def _dataset(name: str) -> str:
    """A folder is made absolute, and any other name is an id."""
    return os.path.abspath(name) if name and (os.path.isdir(name) or name.startswith(".")) else name  # noqa: PTH100, PTH112


def is_function(opponent: str) -> bool:
    return opponent != RANDOM and not os.path.isabs(opponent)  # noqa: PTH117


def _opponent(value: Any) -> Any:
    value = own_code.name_of(value)
    if not isinstance(value, str | os.PathLike):
        raise ValueError("an opponent is random, a run folder or module:function")
    is_path = isinstance(value, os.PathLike) or "/" in value or (value != RANDOM and ":" not in value)
    return os.path.abspath(_path_text(value)) if is_path else value  # noqa: PTH100


Port = Annotated[Whole, Field(le=65535)]
PathText = Annotated[str, BeforeValidator(_path_text)]
AbsolutePath = Annotated[PathText, AfterValidator(os.path.abspath)]  # Workers have other working folders.
Dataset = Annotated[PathText, AfterValidator(_dataset)]
Code = Annotated[str, BeforeValidator(own_code.name_of)]
Environment = Annotated[Code, BeforeValidator(_not_an_instance)]
_AS_JSON = PlainSerializer(keywords.to_json, when_used="json")
Keywords = Annotated[dict[str, Any], BeforeValidator(keywords.read), _AS_JSON]
Wrapper = Annotated[str | dict[str, dict[str, Any]], BeforeValidator(_wrapper), _AS_JSON]
Policies = Annotated[dict[str, str], BeforeValidator(_by_pattern)]
Opponents = Annotated[dict[str, Annotated[str, BeforeValidator(_opponent)]], BeforeValidator(_by_pattern)]

# Sorted, since their order is that of the value heads.
Limits = Annotated[
    dict[str, Real],
    BeforeValidator(keywords.read),
    AfterValidator(lambda limits: dict(sorted(limits.items()))),
]
