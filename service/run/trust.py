"""What may be called on a run folder's word alone. Folders get shared, and could name any function."""

import contextlib
import hashlib
import importlib
import json
import os
import sys
from collections.abc import Collection, Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

from greenroom.core import keywords, own_code
from greenroom.core.config import Config
from greenroom.core.errors import UsageError
from greenroom.core.setting_types import is_function
from greenroom.learner import checkpoints, tensorflow_setup

ENVIRONMENT, NETWORK = ("env", "wrappers"), ("algo", "encoder")
ALL = {*ENVIRONMENT, *NETWORK, "callbacks", "opponents"}
BASES = {
    "env": ("gymnasium", "Env"),
    "wrappers": ("gymnasium", "Wrapper"),
    "encoder": ("keras", "Layer"),
    "algo": ("greenroom.learner.algorithm", "Algorithm"),
}


class Call(NamedTuple):
    setting: str
    name: str
    keywords: dict[str, Any]

    @property
    def note(self) -> Path:
        """A file that exists if this user has named the call, with this code and these keywords."""
        call = [
            self.setting,
            self.name,
            keywords.to_json(self.keywords),
            _location(self.name.partition(":")[0]),
        ]
        state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
        return Path(
            state, "greenroom", "named", hashlib.sha256(json.dumps(call, default=str).encode()).hexdigest()
        )


def check(config: Config, settings: Collection[str]) -> None:
    """Refuses the calls that a folder's config makes in these settings, unless they are harmless or known."""
    if reason := objection(config, settings):
        raise UsageError(
            f"The run would call {reason}. If you trust it, say so once: greenroom trust DIR NAME"
        )


def objection(config: Config, settings: Collection[str]) -> str | None:
    for call in _calls(config):
        if call.setting not in settings:
            continue
        if call.note.exists():
            own_code.search_working_folder()
        elif reason := _objection(call):
            with_keywords = f" with the keywords {sorted(map(str, call.keywords))}" if call.keywords else ""
            return f"{call.name!r}{with_keywords} as its {call.setting}, which {reason}"
    return None


def remember(config: Config, names: Collection[str] | None = None) -> None:
    """Notes that the user has named these calls, or all, so the run opens without naming them again."""
    calls = [call for call in _calls(config) if names is None or call.name in names]
    for name in set(names or ()) - {call.name for call in calls}:
        raise UsageError(f"The run does not call {name!r}, only {[call.name for call in _calls(config)]}.")
    for call in calls:
        if names or _objection(call):
            with contextlib.suppress(*() if names else (OSError,)):  # Training does not need a home folder.
                call.note.parent.mkdir(0o700, parents=True, exist_ok=True)
                call.note.touch()


def is_inside_a_run(path: Path) -> bool:
    return any(checkpoints.paths_in(folder / "checkpoints") for folder in (path, *path.parents))


def _calls(config: Config) -> Iterator[Call]:
    calls = [Call("env", config.env or "", config.env_kwargs)]
    calls += [Call("env", config.env or "", config.for_evaluation().env_kwargs)] * bool(
        config.eval_env_kwargs
    )
    calls += [Call("wrappers", *call) for call in config.wrapper_calls]
    calls += [Call("callbacks", name, {}) for name in config.callbacks]
    calls += [Call("opponents", name, {}) for name in config.opponents.values() if is_function(name)]
    calls += [Call(setting, getattr(config, setting) or "", {}) for setting in NETWORK]
    # Without a colon, env is a registered id and algo a built-in one; the others would still be looked up.
    return (call for call in calls if ":" in call.name or (call.name and call.setting not in ("env", "algo")))


def _objection(call: Call) -> str | None:
    if call.name in own_code.objects or call.name.startswith("python:"):  # Only this program can supply it.
        return None
    module, colon, attribute = call.name.partition(":")
    if module != "__main__":  # An import runs code too.
        if not colon or module.partition(".")[0] in sys.stdlib_module_names or "__main__" in module:
            return "is neither a class of that kind nor your own code"
        if (location := _location(module)) and is_inside_a_run(location):
            return "lies inside a run folder"
    with tensorflow_setup.importing():
        if call.setting == "env" and not _has(module, attribute.partition(".")[0]):
            return None  # An id that the module registers.
        found = own_code.load(call.name, call.setting)
    package, base = BASES.get(call.setting, ("", ""))
    if (
        isinstance(found, type)
        and package in sys.modules
        and issubclass(found, getattr(sys.modules[package], base))
    ):
        return None
    home = getattr(found, "__module__", None) or "builtins"
    file = getattr(sys.modules.get(home), "__file__", None)
    is_own = home == "__main__" or (
        file and not (own_code.is_installed(Path(file)) or home.startswith("greenroom."))
    )
    return (
        None
        if is_own
        else f"is neither a subclass of {base} nor your own code"
        if base
        else "is not your own code"
    )


def _has(module: str, attribute: str) -> bool:
    with contextlib.suppress(ImportError, ValueError, TypeError):  # The environment's own error is clearer.
        return hasattr(importlib.import_module(module), attribute)
    return False


def _location(module: str) -> Path | None:
    """Where an import would find it, without running anything."""
    search, location = [*sys.path, str(Path.cwd())], None
    for part in module.split("."):
        if not (found := PathFinder.find_spec(part, search)):
            break
        search = (
            list(vars(found.submodule_search_locations).get("_path", ()))
            if not found.origin
            else list(found.submodule_search_locations or ())
        )
        location = Path(found.origin or search[0]).resolve()
    return location
