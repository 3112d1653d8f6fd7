"""Finds what an environment id names."""

import importlib
import importlib.util
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from greenroom.core import own_code
from greenroom.core.config import Config
from greenroom.core.errors import UsageError, missing_extra, suggest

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
    if (file := module or name).endswith(".py"):
        example = f"{Path(file).stem}:{name if module else 'MyEnv'}"
        raise UsageError(
            f"env takes a module, not a file, as in {example}. It may lie in the working folder."
        )
    if own_code.is_local(env_id) or (
        module and hasattr(require(module, None, env_id), name.partition(".")[0])
    ):
        return EnvSpec("Own-v0", own_code.load(env_id, "env"))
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


def wrapped(registration: EnvSpec, config: Config) -> EnvSpec:
    """With wrappers, each environment is made and stepped singly."""
    if not config.wrappers:
        return registration
    if registration.entry_point is None:
        raise UsageError(f"{config.env} steps only in batches, so it cannot take wrappers.")
    entries: list[dict[str, Any]] = [
        {entry: {}} if isinstance(entry, str) else entry for entry in config.wrappers
    ]
    wrappers = [
        (own_code.load(name, "wrappers"), kwargs) for entry in entries for name, kwargs in entry.items()
    ]

    def make(**env_kwargs: Any) -> gymnasium.Env:
        env = gymnasium.make(registration, disable_env_checker=True, **env_kwargs)
        for wrapper, kwargs in wrappers:
            env = wrapper(env, **kwargs)
        return env

    return EnvSpec(registration.id, make)


def require(module: str, extra: str | None, env_id: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if extra:
            raise missing_extra(env_id, extra) from None
        raise UsageError(f"{env_id} needs the module {error.name!r}, which cannot be found.") from None


def _registered(name: str) -> EnvSpec | None:
    try:
        namespace, stem, version = parse_env_id(name)
    except gymnasium.error.Error:
        return None
    if version is None:
        version = find_highest_version(namespace, stem)
    return gymnasium.registry.get(get_env_id(namespace, stem, version))
