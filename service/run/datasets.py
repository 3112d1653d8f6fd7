"""The environment that a dataset names, as settings. It is trusted no more than a run folder's."""

import json
import logging
from typing import Any

import gymnasium

from greenroom.actors.envs import probe, registry
from greenroom.actors.logs.dataset import Dataset
from greenroom.core import own_code
from greenroom.core.config import Common, Config, checked
from greenroom.core.errors import UsageError
from greenroom.run import resolving, trust

OWN_KEY = "greenroom"  # in the metadata
ENVIRONMENT = ("env", "env_kwargs", "wrappers", "ignore_keys")
_log = logging.getLogger("greenroom")


def usable_environment(given: dict[str, Any]) -> dict[str, Any]:
    """An offline run can do without one that cannot be used."""
    dataset = Dataset(checked(Common, {"dataset": given["dataset"]}).dataset or "")
    ignored = {name: given[name] for name in given.keys() & {"ignore_keys"} if given[name]}
    try:
        if settings := _trusted_environment(dataset):
            config = checked(Config, settings | {"serial": True} | ignored)
            dataset.check_fits(probe.describe(registry.recipe(config), config))
    except Exception as error:
        problem = f"The environment that the dataset names cannot be used. {error}"
        if not resolving.algorithm_of(given).is_offline:
            raise UsageError(f"{problem} Name one with --env.") from None
        _log.warning("%s The run goes on without one. To evaluate, name one with --env.", problem)
        return {}
    return settings


def _trusted_environment(dataset: Dataset) -> dict[str, Any]:
    """Empty if it names none. Raises UsageError if that cannot be used."""
    try:
        settings = _named(dataset.metadata)
        config = checked(Config, settings)
    except (LookupError, TypeError, AttributeError, json.JSONDecodeError) as error:
        raise UsageError(f"Its description is damaged: {error!r}") from None
    if objection := trust.objection(config, trust.ENVIRONMENT):
        raise UsageError(f"It would call {objection}.")
    return settings


def described(config: Config) -> dict[str, Any]:
    """The metadata by which a recorded dataset names the environment of a run."""
    values = config.to_dict("json")
    if any(map(own_code.is_local, [config.env, *(name for name, _ in config.wrapper_calls)])):
        return {OWN_KEY: {}}
    return {OWN_KEY: {name: values[name] for name in ENVIRONMENT if values.get(name)}}


def _named(metadata: dict[str, Any]) -> dict[str, Any]:
    if OWN_KEY in metadata:
        return {name: value for name, value in metadata[OWN_KEY].items() if name in ENVIRONMENT}
    if not (text := metadata.get("eval_env_spec") or metadata.get("env_spec")):
        return {}
    spec = json.loads(text)
    env, keywords, limit = spec["entry_point"], spec.get("kwargs") or {}, spec.get("max_episode_steps")
    keywords = {key: value for key, value in keywords.items() if key != "render_mode"}
    known = _registration(spec["id"])
    if known and known.entry_point == env:
        env = known.id
        keywords = {key: value for key, value in keywords.items() if known.kwargs.get(key, known) != value}
        limit = None if limit == known.max_episode_steps else limit
    elif ":" not in env:
        raise UsageError(f"{env!r:.200} is no module:function.")
    wrappers = [{one["entry_point"]: one["kwargs"] or {}} for one in spec.get("additional_wrappers", ())]
    return {
        "env": env,
        "env_kwargs": keywords | ({"max_episode_steps": limit} if limit else {}),
        "wrappers": wrappers,
    }


def _registration(env_id: str) -> gymnasium.envs.registration.EnvSpec | None:
    try:
        return None if ":" in env_id else registry.find(env_id)  # A colon would import a module.
    except UsageError:
        return None
