"""The user's own environments, wrappers, encoders and algorithms, which a config knows by name.

A name is module:attribute. An object that no other process could import, such as a lambda, gets a name that
holds only in this process, and travels to the run's workers by value.
"""

import importlib
import inspect
import pkgutil
import re
import secrets
import sys
import sysconfig
from annotationlib import Format
from collections.abc import Callable
from pathlib import Path
from typing import Any

from greenroom.core.errors import UsageError, suggest

LOCAL_PREFIXES = ("__main__:", "python:")
objects: dict[str, Any] = {}


def name_of(value: Any) -> Any:
    """The name of a class, function or other callable. Anything else is returned as it is."""
    if not callable(value):
        return value
    label = getattr(value, "__qualname__", type(value).__name__)
    name = f"{getattr(value, '__module__', '')}:{label}"
    try:
        if pkgutil.resolve_name(name) is value:
            return name
    except ValueError, ImportError, AttributeError:
        pass
    name = next((name for name, known in objects.items() if known is value), "")
    name = name or f"python:{label.rpartition('.')[2].strip('<>')}_{secrets.token_hex(4)}"
    objects[name] = value
    return name


def is_local(name: str | None) -> bool:
    return name is not None and name.startswith(LOCAL_PREFIXES)


def without_addresses(names: Any) -> str:
    """For comparing names: an object that is passed again is known only by its label."""
    return re.sub(r"(python:\w*)_[0-9a-f]{8}", r"\1", repr(names))


def is_installed(source: Path) -> bool:
    is_in_packages = not {"site-packages", "dist-packages"}.isdisjoint(source.parts)
    return is_in_packages or source.is_relative_to(sysconfig.get_path("stdlib"))


def search_working_folder() -> None:
    """Lets the user name a module that lies there."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def load(name: str, setting: str) -> Any:
    if name in objects:
        return objects[name]
    module_name, _, attribute = name.partition(":")
    try:
        return pkgutil.resolve_name(name)
    except (ValueError, ImportError, AttributeError) as error:
        if is_local(name):
            raise UsageError(
                f"The run's {setting} ({attribute}) was an object in the program that started it. "
                f"Pass it again from Python, as {setting}=..., or move it to a module."
            ) from None
        is_misspelt = isinstance(error, AttributeError) and attribute
        hint = suggest(attribute, dir(importlib.import_module(module_name))) if is_misspelt else ""
        raise UsageError(f"{setting}: cannot load {name!r}: {error}.{hint}") from None


def signature(function: Callable[..., Any]) -> inspect.Signature:
    """Its annotations may name what only a type checker imports."""
    return inspect.signature(function, annotation_format=Format.STRING)
