"""Finds what an environment id names."""

import importlib
import importlib.util
from types import ModuleType

import gymnasium
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from greenroom.core.errors import UsageError, suggest

ENVPOOL = "envpool/"
# Packages that register environments when imported: how their ids start, and what installs them.
PLUGINS = {
    "ale_py": ("ALE/", "atari"),
    "mo_gymnasium": ("mo-", "mo"),
    "minigrid": ("MiniGrid-", None),
}


def find(env_id: str) -> EnvSpec:
    """The registration, which can travel to an actor that has never heard of the id."""
    if env_id.startswith(ENVPOOL):
        known = [ENVPOOL + name for name in require("envpool", "envpool", env_id).list_all_envs()]
        if env_id not in known:
            raise UsageError(f"Unknown environment {env_id!r}.{suggest(env_id, known)}")
        return EnvSpec(env_id)

    module, _, name = env_id.rpartition(":")
    if module:
        require(module, None, env_id)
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


def require(module: str, extra: str | None, env_id: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing_package(env_id, error.name or module, extra) from None


def missing_package(env_id: str, module: str, extra: str | None) -> UsageError:
    remedy = f" In Greenroom's folder, run: pip install '.[{extra}]'" if extra else ""
    return UsageError(f"{env_id} needs the module {module!r}, which cannot be found.{remedy}")


def _registered(name: str) -> EnvSpec | None:
    try:
        namespace, stem, version = parse_env_id(name)
    except gymnasium.error.Error:
        return None
    if version is None:
        version = find_highest_version(namespace, stem)
    return gymnasium.registry.get(get_env_id(namespace, stem, version))
