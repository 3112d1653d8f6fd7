"""From what the user gave to a whole config: flags over the file, and the file over the preset."""

import fnmatch
import functools
import os
from collections.abc import Mapping
from importlib import resources
from typing import Any

from greenroom.core import algorithms, yaml_files
from greenroom.core.batching import Batching
from greenroom.core.config import SETTINGS, Config, group_of, validate
from greenroom.core.errors import UsageError
from greenroom.core.heads import Heads
from greenroom.core.spec import Spec

FEWEST_ENVS_PER_ACTOR = 4  # Below this, one more process costs more than it gives.
WAITING_ACTORS_PER_CORE = 8
FEWEST_BATCHES_IN_REPLAY = 8  # The newest unrolls need those before them.


def resolve(given: Mapping[str, Any], spec: Spec) -> Config:
    """Fills in the preset, fits the sizes that the user left open to those given, and checks the whole."""
    settings = preset(validate(given), spec) | dict(given)
    config = validate(settings)
    if config.grpc_port is not None:
        # Outside clients are slower than Ray actors, whose updates would otherwise make their steps stale.
        given = {"mode": "async", "lag": 16, **({} if config.env else {"actors": 0}), **given}
        if config.replay_size and config.memory:  # A fragment from many clients does not go on from the last.
            given = {"burn_in": False, **given}
        settings |= given
        config = validate(settings)
    if "actors" not in given:
        wanted = settings.get("actors", _actors_for_this_machine(config, spec))
        settings["actors"] = _largest_divisor(config.num_envs, wanted)
    elif "num_envs" not in given and config.actors:
        settings["num_envs"] = -(-config.num_envs // config.actors) * config.actors
    if "mode" in given and "lag" not in given:
        settings["lag"] = 1 if config.mode == "lockstep" else 4
    if "replay_start" not in given and config.replay_size:
        settings["replay_start"] = min(config.replay_start, config.replay_size)
    if "minibatches" not in given:
        settings["minibatches"] = _largest_divisor(Batching.of(validate(settings)).items, config.minibatches)
    config = validate(settings)
    check(config, spec)
    return config


def check(config: Config, spec: Spec) -> None:
    """Refuses settings that do not go together, or that would silently do nothing."""
    entry, heads, batching = algorithms.find(config.algo), Heads(config, spec), Batching.of(config)
    algorithms.check_serves(config, spec)
    for name, value in config.model_dump().items():
        is_unread = group_of(name) in algorithms.OPTIONAL_GROUPS and group_of(name) not in entry.groups
        if is_unread and value != SETTINGS[name].default:
            raise UsageError(f"{name} does not apply to {config.algo}.")

    batch_steps = config.num_envs * config.unroll_length
    items = "num_envs" if batching.by_sequence else "num_envs × unroll_length"
    problems = {
        "actors cannot be 0 unless grpc_port lets others in.": not config.actors and config.grpc_port is None,
        "actors must be 0 where there is no env.": config.actors and not config.env,
        "A run with grpc_port must be async.": config.grpc_port is not None and config.mode != "async",
        "serial runs without Ray, so it cannot go with address.": config.serial and config.address,
        f"num_envs ({config.num_envs}) must be a multiple of actors ({config.actors}).": config.num_envs
        % max(config.actors, 1),
        f"{items} ({batching.items}) must be a multiple of minibatches ({config.minibatches}).": (
            batching.items % batching.minibatches
        ),
        "Categorical Q-learning (atoms) needs q_target n_step.": config.atoms > 1
        and config.q_target != "n_step",
        "value_range must go from low to high.": config.value_range[0] >= config.value_range[1],
    }
    if config.preset:
        algorithms.find(config.preset)
        problems["preset is only for an algorithm of your own."] = config.algo in algorithms.ALGORITHMS
    if "replay" in entry.groups and (config.replay_size or config.algo in algorithms.ALGORITHMS):
        depth = spec.observations[0].shape[0] if spec.stack_padding else 1
        problems |= {
            f"{config.algo} has no baselines, so it takes one discount and one lambda.": (
                len({*heads.discount}) > 1 or len({*heads.lambda_}) > 1 or heads.count > len(spec.components)
            ),
            f"replay_size must be at least {FEWEST_BATCHES_IN_REPLAY} × num_envs × unroll_length.": (
                config.replay_size < FEWEST_BATCHES_IN_REPLAY * batch_steps
            ),
            "replay_start cannot be more than replay_size.": config.replay_start > config.replay_size,
            f"unroll_length must be at least the {depth} frames of a stack.": config.unroll_length < depth,
        }
    for problem, applies in problems.items():
        if applies:
            raise UsageError(problem)


def preset(config: Config, spec: Spec) -> dict[str, Any]:
    """Every rule of presets.yaml that matches, the later over the earlier."""
    facts = {
        "algo": config.preset or config.algo,
        "env": (config.env or "").removeprefix("envpool/"),
        "observations": "atari" if spec.stack_padding else "images" if spec.has_images else "vectors",
        "actions": "continuous" if spec.continuous_size else "discrete",
        "memory": config.memory or "none",
    }
    settings: dict[str, Any] = {}
    for rule in rules():
        conditions = rule["when"].items()
        if all(any(fnmatch.fnmatchcase(facts[fact], one) for one in allowed) for fact, allowed in conditions):
            settings |= rule["set"]
    return settings


@functools.cache
def rules() -> list[dict[str, Any]]:
    return yaml_files.parse((resources.files(__package__) / "presets.yaml").read_bytes(), "presets.yaml")


def _largest_divisor(number: int, at_most: int) -> int:
    return next(divisor for divisor in range(max(at_most, 1), 0, -1) if number % divisor == 0)


def _actors_for_this_machine(config: Config, spec: Spec) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if config.serial:
        return 1
    if spec.steps_wait:
        return min(WAITING_ACTORS_PER_CORE * cores, config.num_envs)
    # A learner with images keeps a core busy by itself; any other leaves most of one to an actor.
    return min(cores - spec.has_images, config.num_envs // FEWEST_ENVS_PER_ACTOR)
