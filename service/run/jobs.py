"""Turns what the user gave into a job, and refuses what cannot work before any worker starts."""

from typing import Any

import cloudpickle
from gymnasium.envs.registration import EnvSpec

from greenroom.actors.envs import factory, registry
from greenroom.core import own_code, settings
from greenroom.core.config import Config, validate
from greenroom.core.errors import UsageError
from greenroom.core.heads import Heads
from greenroom.core.spec import Spec
from greenroom.learner.checkpoints import Checkpoint
from greenroom.learner.sources.replay_buffer import Replay
from greenroom.learner.tensorflow_setup import learner_threads, load_tensorflow
from greenroom.run.workers import Job
from greenroom.storage.run_folder import RunFolder

# Weights mean something only under the settings that they were trained with.
SHAPE_THE_NETWORK = (
    "ignore_keys",
    "reward_keys",
    "encoder",
    "hidden",
    "activation",
    "memory",
    "memory_size",
    "normalize_observations",
    "normalize_values",
    "duelling",
    "atoms",
    "value_range",
)


def new(given: dict[str, Any]) -> Job:
    if not given.get("init_from"):
        registration, spec = find_environment(validate(given))
        return _checked(Job(settings.resolve(given, spec), spec, registration))

    source = RunFolder.existing(given["init_from"]).latest_checkpoint()
    earlier = validate(source.config).model_dump()
    given = {name: earlier[name] for name in ("algo", "pixel_control", *SHAPE_THE_NETWORK)} | given
    if "env" not in given:
        given = {name: earlier[name] for name in ("env", "env_kwargs", "wrappers")} | given
    registration, spec = find_environment(validate(given))
    config = settings.resolve(given, spec)
    _check_same_network(config, spec, source, "with init_from")
    weights = {name: array for name, array in source.learner.items() if name.startswith("weights/")}
    return _checked(Job(config, spec, registration, initial_weights=weights))


def resumed(checkpoint: Checkpoint, given: dict[str, Any]) -> Job:
    config = validate(checkpoint.config | given)
    _check_unchanged(("env", "algo"), config, checkpoint, "on resume")
    registration, spec = find_environment(config)
    _check_same_network(config, spec, checkpoint, "on resume")
    settings.check(config, spec)
    return _checked(Job(config, spec, registration))


def find_environment(config: Config) -> tuple[EnvSpec | None, Spec]:
    if not config.env:
        from greenroom.rpc.declared import declared_spec

        return None, declared_spec(config)
    registration = registry.wrapped(registry.find(config.env), config)
    return registration, factory.probe(registration, config)


def check_same_spec(spec: Spec, checkpoint: Checkpoint) -> None:
    for part, description in spec.to_json().items():
        if description != checkpoint.spec[part]:
            raise UsageError(f"The environment's {part} is not the one that the run was trained with.")


def _check_same_network(config: Config, spec: Spec, checkpoint: Checkpoint, when: str) -> None:
    earlier = validate(checkpoint.config)
    _check_unchanged(SHAPE_THE_NETWORK, config, checkpoint, when)
    check_same_spec(spec, checkpoint)
    if bool(config.pixel_control) != bool(earlier.pixel_control):
        raise UsageError(f"pixel_control cannot be turned on or off {when}.")
    if Heads(config, spec).count != (count := Heads(earlier, spec).count):
        raise UsageError(f"The number of discounts cannot change {when}: the run has {count}.")


def _check_unchanged(names: tuple[str, ...], config: Config, checkpoint: Checkpoint, when: str) -> None:
    earlier = validate(checkpoint.config)
    for name in names:
        value = getattr(earlier, name)
        is_given_again = isinstance(value, str) and own_code.is_local(value)
        if getattr(config, name) != value and not is_given_again:
            raise UsageError(f"{name} cannot change {when}: the run has {value!r}.")


def _checked(job: Job) -> Job:
    """Loads the user's own code for the learner, so that its faults show here and a cluster is sent it."""
    config = job.config
    if config.replay_size and not config.address:  # On a cluster, only the learner knows its memory.
        Replay(job.spec, config)
    names = {
        setting: name for setting in ("algo", "encoder") if ":" in (name := getattr(config, setting) or "")
    }
    if not names:
        return job
    load_tensorflow(learner_threads(job.spec, config))
    code = {name: own_code.load(name, setting) for setting, name in names.items()}
    return job if config.serial else job._replace(learner_code=cloudpickle.dumps(code))
