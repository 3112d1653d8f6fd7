"""Finds what an environment id names."""

import contextlib
import dataclasses
import functools
import importlib
import importlib.util
import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import cloudpickle
import gymnasium
from gymnasium.envs.registration import (
    EnvSpec,
    find_highest_version,
    get_env_id,
    load_env_creator,
    parse_env_id,
)

from greenroom.actors.envs import openspiel
from greenroom.core import own_code
from greenroom.core.config import Config
from greenroom.core.errors import UsageError, missing_extra, suggest

ENVPOOL, OPENSPIEL, OWN = "envpool/", "openspiel/", "Own-v0"
GAME_PACKAGES = ("pettingzoo", "mpe2", "pyspiel")
# Packages that register environments when imported: how their ids start, and what installs them.
PLUGINS = {
    "ale_py": ("ALE/", "atari"),
    "mo_gymnasium": ("mo-", "mo"),
    "minigrid": ("MiniGrid-", None),
}


class Recipe(NamedTuple):
    """How to make the environment, for an actor that has never heard of it."""

    registration: EnvSpec
    wrappers: Sequence[tuple[Callable[..., gymnasium.Env], dict[str, Any]]] = ()
    others: Sequence[bytes] = ()  # The driver's other registrations, which the environment may make in turn.

    def register_the_rest(self) -> None:
        for pickled in self.others:
            with contextlib.suppress(ImportError):
                other = cloudpickle.loads(pickled)
                gymnasium.registry[other.id] = other

    def takes(self, keyword: str) -> bool:
        parameters = self.parameters()
        takes_any = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
        return (
            keyword in parameters
            or takes_any
            or self.registration.entry_point is None
            or keyword == "max_episode_steps"
        )

    def parameters(self) -> Mapping[str, inspect.Parameter]:
        entry = self.registration.entry_point
        with contextlib.suppress(TypeError, ValueError):  # It has no signature, or steps only in batches.
            return own_code.signature(load_env_creator(entry) if isinstance(entry, str) else entry).parameters  # type: ignore[arg-type]
        return {}


def find(env_id: str) -> EnvSpec:
    if env_id.startswith(ENVPOOL):
        known = [ENVPOOL + name for name in require("envpool", "envpool", env_id).list_all_envs()]
        if env_id not in known:
            raise UsageError(f"Unknown environment {env_id!r}.{suggest(env_id, known)}")
        return EnvSpec(env_id)
    if env_id.startswith(OPENSPIEL):
        require("pyspiel", "multiagent", env_id)
        return EnvSpec(
            OWN, functools.partial(openspiel.load, env_id.removeprefix(OPENSPIEL)), order_enforce=False
        )

    module, _, name = env_id.rpartition(":")
    if (file := module or name).endswith(".py"):
        example = f"{Path(file).stem}:{name if module else 'MyEnv'}"
        raise UsageError(
            f"env takes a module, not a file, as in {example}. It may lie in the working folder."
        )
    if own_code.is_local(env_id) or (
        module and hasattr(require(module, None, env_id), name.partition(".")[0])
    ):
        return EnvSpec(OWN, own_code.load(env_id, "env"), order_enforce=False)
    for plugin, (prefix, extra) in PLUGINS.items():
        if _registered(name) is None and name.startswith(prefix):
            require(plugin, extra, env_id)
    for plugin in PLUGINS:
        if _registered(name) is None and importlib.util.find_spec(plugin):
            importlib.import_module(plugin)
    registration = _registered(name)
    if registration is None:
        raise UsageError(f"Unknown environment {env_id!r}.{suggest(name, gymnasium.registry)}")
    return registration


def recipe(config: Config) -> Recipe:
    assert config.env
    registration = _importable(find(config.env))
    if config.wrappers and registration.entry_point is None:
        raise UsageError(f"{config.env} steps only in batches, so it cannot take wrappers.")
    wrappers = [(own_code.load(name, "wrappers"), kwargs) for name, kwargs in config.wrapper_calls]
    others = []
    for other in gymnasium.registry.values() if not (config.serial or _is_gymnasiums(registration)) else ():
        with contextlib.suppress(Exception):  # Most are not used, and one that is will be missed by name.
            others.append(cloudpickle.dumps(_importable(other)))
    return Recipe(registration, wrappers, others)


def _importable(registration: EnvSpec) -> EnvSpec:
    """An actor's __main__ is not the driver's, so a class from there travels as itself."""
    entries: dict[str, Any] = {
        name: own_code.load(entry, "env")
        for name in ("entry_point", "vector_entry_point")
        if isinstance(entry := getattr(registration, name), str) and own_code.is_local(entry)
    }
    return dataclasses.replace(registration, **entries) if entries else registration


def _is_gymnasiums(registration: EnvSpec) -> bool:
    return str(registration.entry_point).startswith("gymnasium.")


def require(module: str, extra: str | None, env_id: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if extra or error.name in GAME_PACKAGES:
            raise missing_extra(env_id, extra or "multiagent") from None
        raise UsageError(f"{env_id} needs the module {error.name!r}, which cannot be found.") from None


def _registered(name: str) -> EnvSpec | None:
    try:
        namespace, stem, version = parse_env_id(name)
    except gymnasium.error.Error:
        return None
    if version is None:
        version = find_highest_version(namespace, stem)
    return gymnasium.registry.get(get_env_id(namespace, stem, version))
