"""Turns what the user gave into a job, and refuses what cannot work before any worker starts."""

import dataclasses
import math
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import cloudpickle

from greenroom.actors.envs import probe, registry
from greenroom.actors.envs.registry import Recipe
from greenroom.actors.logs import rollouts as logged
from greenroom.actors.logs.dataset import Dataset
from greenroom.core import keywords, limits, own_code
from greenroom.core.config import Common, Config, checked
from greenroom.core.errors import UsageError
from greenroom.core.games import by_policy
from greenroom.core.spec import Spec
from greenroom.job import Job
from greenroom.learner import tensorflow_setup
from greenroom.learner.algorithms import registry as algorithms
from greenroom.learner.checkpoints import Checkpoint
from greenroom.learner.sources.replay_buffer import ReplayBuffer
from greenroom.placement import surroundings
from greenroom.rpc.declared import declared_spec
from greenroom.run import datasets, lineage, opponents, resolving, trust
from greenroom.storage.run_folder import RunFolder


class Origin(NamedTuple):
    """What new runs on one task have in common, however they learn."""

    recipe: Recipe | None
    spec: Spec
    given: dict[str, Any]
    inherited: dict[str, Any]
    source: Checkpoint | None  # of init_from

    @classmethod
    def of(cls, given: dict[str, Any]) -> Origin:
        source = (
            RunFolder.existing(given["init_from"]).latest_checkpoint() if given.get("init_from") else None
        )
        inherited = lineage.inherited(source, given) if source else {}
        if given.get("dataset") and "env" not in given and not inherited.get("env"):
            inherited |= datasets.usable_environment(inherited | given)
        if "env_kwargs" in given and "env_kwargs" in inherited:
            given = given | {"env_kwargs": keywords.merged(inherited["env_kwargs"], given["env_kwargs"])}
        config = resolving.validate(inherited | given)
        recipe, spec = _new_environment(config, given)
        if source and lineage.is_cloned(source, config.algo):
            spec = dataclasses.replace(spec, follows_a_clone=True)
        return cls(recipe, spec, given, inherited, source)

    def job(self, changes: Mapping[str, Any] | None = None) -> Job:
        config = resolving.resolve(self.given | dict(changes or {}), self.spec, self.inherited)
        job = Job(config, self.spec, self.recipe)
        if self.source and self.spec.follows_a_clone:
            job = job._replace(clone=lineage.clone(config, self.spec, self.source))
        elif self.source:
            lineage.check_same_network(config, self.spec, self.source, "with init_from")
        if self.source:
            job = job._replace(initial_weights=self.source.policies["best" if config.best else "latest"])
        return _checked(job)


def new(given: dict[str, Any]) -> Job:
    reservation = surroundings.reservation()
    if reservation and not (given.get("serial") or resolving.algorithm_of(given).is_offline):
        defaults = reservation.defaults()
        if "actors" in defaults and "num_envs" in given:
            defaults["actors"] = math.gcd(defaults["actors"], int(float(given["num_envs"])))
        given = defaults | given | ({"address": None, "serial": True} if "serial" in defaults else {})
    return Origin.of(given | _in_a_ray_job(given)).job()


def resumed(checkpoint: Checkpoint, edited: dict[str, Any], given: dict[str, Any]) -> tuple[Job, Checkpoint]:
    """`edited` is the folder's config.yaml. Where the task has changed, the checkpoint loses its scores."""
    edited = {
        name: value
        for name, value in edited.items()
        if name not in checkpoint.config or not keywords.are_same(value, checkpoint.config[name])
    }
    in_folder = checked(Config, checkpoint.config | edited)
    trust.check(in_folder, trust.ALL - given.keys())
    changes = edited | given
    if "env_kwargs" in given:
        changes["env_kwargs"] = keywords.merged(in_folder.env_kwargs, given["env_kwargs"])
    config = resolving.restored(
        checkpoint.config,
        _in_a_ray_job(checkpoint.config | changes) | resolving.evaluation_defaults(given) | changes,
    )
    if "learners" in changes and "actors" not in changes and config.actors % config.learners:
        config = resolving.validate(config.to_dict() | {"actors": math.lcm(config.actors, config.learners)})
    lineage.check_unchanged({"env": None, "algo": None}, config, checkpoint, "on resume")
    recipe, spec = find_environment(config)
    lineage.check_same_network(config, spec, checkpoint, "on resume")
    before, after = checked(Config, checkpoint.config).to_dict("json"), config.to_dict("json")
    resolving.check(config, spec, [name for name in changes if before.get(name) != after.get(name)])
    before = Common().model_dump(mode="json") | before  # It may be from before a setting.
    if any(
        own_code.without_addresses(before[name]) != own_code.without_addresses(after[name])
        for name in lineage.TASK
    ):
        checkpoint = checkpoint._replace(
            progress=checkpoint.progress
            | {"window": [], "infos": [], "best_return": None, "first_returns": None, "standings": None},
            learner={
                name: array for name, array in checkpoint.learner.items() if not name.endswith("reward_scale")
            },
        )
    if any(before.get(name, default) != after[name] for name, default in _judging(config).items()):
        checkpoint = checkpoint._replace(progress=checkpoint.progress | {"best_return": None})
    _check_evaluation(recipe, config, spec)
    return _checked(Job(config, spec, recipe)), checkpoint


def callbacks(config: Config) -> list[Any]:
    functions = [own_code.load(name, "callbacks") for name in config.callbacks]
    for name, function in zip(config.callbacks, functions, strict=True):
        if isinstance(function, type) or not callable(function):
            raise UsageError(
                f"callbacks: {name} must be a function of the run, or an object that can be called so."
            )
    return functions


def find_environment(config: Config) -> tuple[Recipe | None, Spec]:
    if not config.env:
        return None, _spec_without_env(config)
    recipe = registry.recipe(config)
    return recipe, probe.describe(recipe, config)


def _in_a_ray_job(settings: Mapping[str, Any]) -> dict[str, Any]:
    """There a private Ray would leave the cluster idle."""
    if not surroundings.is_in_a_job() or settings.get("serial") or settings.get("address"):
        return {}
    return {} if resolving.algorithm_of(settings).is_offline else {"address": "auto"}


def _new_environment(config: Config, given: Mapping[str, Any]) -> tuple[Recipe | None, Spec]:
    if config.env:
        recipe = registry.recipe(config)
        # On a cluster each actor holds a whole CPU, however much it waits.
        spec = probe.examine(recipe, config, not ("actors" in given or config.serial or config.address))
        _check_evaluation(recipe, config, spec)
        return recipe, _with_longest_episode(spec, config)
    spec = _with_longest_episode(_spec_without_env(config), config)
    for own in spec.policies.values():
        limits.check_spaces(own)
    spec.check_exact()
    return None, spec


def _spec_without_env(config: Config) -> Spec:
    return (
        Dataset(config.dataset).spec(config)
        if config.dataset and config.grpc_port is None
        else declared_spec(config)
    )


def _with_longest_episode(spec: Spec, config: Config) -> Spec:
    if not (config.dataset and config.memory and algorithms.find(config.algo).is_offline):
        return spec
    return dataclasses.replace(spec, time_limit=Dataset(config.dataset).longest_episode())


def _judging(config: Config) -> dict[str, Any]:
    """The settings under which the best policy's score was earned, with their defaults."""
    names = ("best_by", "eval_env_kwargs", "eval_episodes", "eval_seed")
    judging = ("cost_limits", "dataset", *(names if config.best_by == "evaluation" else names[:1]))
    return {name: Common.model_fields[name].default for name in judging}


def _check_evaluation(recipe: Recipe | None, config: Config, spec: Spec) -> None:
    if recipe and config.eval_env_kwargs:
        try:
            other = probe.describe(recipe, config.for_evaluation())
        except UsageError as error:
            raise UsageError(f"eval_env_kwargs: {error}") from None
        if [leaf.shape for leaf in other.observations] != [leaf.shape for leaf in spec.observations] or (
            other.action_space,
            other.agents,
        ) != (spec.action_space, spec.agents):
            raise UsageError("eval_env_kwargs give the environment other spaces than those of training.")


def _checked(job: Job) -> Job:
    """Loads the user's own code for the learner, so that its faults show here and a cluster is sent it."""
    config = job.config
    callbacks(config)
    if config.dataset:
        dataset = Dataset(config.dataset)
        dataset.check_fits(job.spec)
        list(logged.read(dataset, job.spec, config, [0, dataset.episodes - 1], sys.maxsize))
        job = job._replace(dataset=str(dataset.path))
    if config.replay_size and not config.address:  # On a cluster, only the learner knows its memory.
        ReplayBuffer(job.spec, config)
    algorithm = algorithms.find(config.algo)
    threads = [
        tensorflow_setup.learner_threads(*part, algorithm.batching(part[1]), algorithm.has_critic)
        for part in by_policy(job.spec, config.for_learner())
    ]
    job = job._replace(learner_threads=min(threads), opponents=opponents.load(job.spec, config.opponents))
    code = {}
    for setting in trust.NETWORK:
        if ":" in (name := getattr(config, setting) or ""):
            with tensorflow_setup.importing():
                code[name] = own_code.load(name, setting)
    if config.serial:
        return job
    _pickled(job.recipe, "environment")
    _pickled(job.opponents, "opponent")
    return job._replace(learner_code=_pickled(code, "algorithm or encoder")) if code else job


def _pickled(code: Any, what: str) -> bytes:
    try:
        return cloudpickle.dumps(code)
    except Exception as error:
        raise UsageError(
            f"The {what} cannot be sent to Ray's workers: {error}. Code from a script travels with every "
            "global that it uses. Move it to a module and import it, or train with serial=True."
        ) from None
