"""From what the user gave to a whole config: flags over the file, and the file over the preset."""

import fnmatch
import functools
import os
from collections.abc import Mapping
from importlib import resources
from typing import Any

from greenroom.core import yaml_files
from greenroom.core.config import Config, validate
from greenroom.core.errors import UsageError, suggest
from greenroom.core.heads import Heads
from greenroom.core.spec import Spec

ALGORITHMS = {"ppo": "PPO"}  # The module under learner/algorithms, and its class.
FEWEST_ENVS_PER_ACTOR = 4  # Below this, one more process costs more than it gives.


def resolve(given: Mapping[str, Any], spec: Spec) -> Config:
    """Fills in the preset, fits the sizes that the user left open to those given, and checks the whole."""
    config = validate(given)
    if config.algo not in ALGORITHMS:
        known = ", ".join(ALGORITHMS)
        raise UsageError(
            f"Unknown algorithm {config.algo!r}.{suggest(config.algo, ALGORITHMS)} Known: {known}."
        )
    settings = preset(config, spec) | dict(given)
    config = validate(settings)

    if "actors" not in given:
        by_machine = 1 if config.serial else min(_cores(), config.num_envs // FEWEST_ENVS_PER_ACTOR)
        settings["actors"] = _largest_divisor(config.num_envs, settings.get("actors", by_machine))
    elif "num_envs" not in given:
        settings["num_envs"] = -(-config.num_envs // config.actors) * config.actors
    config = validate(settings)
    if "minibatches" not in given:
        settings["minibatches"] = _largest_divisor(_batch_size(config), config.minibatches)
    config = validate(settings)
    check(config, spec)
    return config


def check(config: Config, spec: Spec) -> None:
    """Refuses settings that do not go together."""
    Heads(config, spec)
    if config.serial and config.address:
        raise UsageError("serial runs without Ray, so it cannot go with address.")
    if config.num_envs % config.actors:
        raise UsageError(f"num_envs ({config.num_envs}) must be a multiple of actors ({config.actors}).")
    if _batch_size(config) % config.minibatches:
        batch = "num_envs" if trains_on_sequences(config) else "num_envs × unroll_length"
        raise UsageError(
            f"{batch} ({_batch_size(config)}) must be a multiple of minibatches ({config.minibatches})."
        )


def trains_on_sequences(config: Config) -> bool:
    """Whether a minibatch holds whole unrolls, rather than single steps from anywhere in the batch."""
    return config.memory is not None


def preset(config: Config, spec: Spec) -> dict[str, Any]:
    """Every rule of presets.yaml that matches, the later over the earlier."""
    facts = {
        "algo": config.algo,
        "env": config.env.removeprefix("envpool/"),
        "observations": "atari" if spec.stack_padding else "images" if spec.has_images else "vectors",
        "actions": "continuous" if spec.continuous_size else "discrete",
        "memory": config.memory or "none",
    }
    settings: dict[str, Any] = {}
    for rule in _rules():
        conditions = rule["when"].items()
        if all(any(fnmatch.fnmatchcase(facts[fact], one) for one in allowed) for fact, allowed in conditions):
            settings |= rule["set"]
    return settings


@functools.cache
def _rules() -> list[dict[str, Any]]:
    return yaml_files.parse((resources.files(__package__) / "presets.yaml").read_bytes(), "presets.yaml")


def _batch_size(config: Config) -> int:
    return config.num_envs * (1 if trains_on_sequences(config) else config.unroll_length)


def _largest_divisor(number: int, at_most: int) -> int:
    return next(divisor for divisor in range(max(at_most, 1), 0, -1) if number % divisor == 0)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
