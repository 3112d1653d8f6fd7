"""Turns what the user gave into a job, and refuses what cannot work before any worker starts."""

import dataclasses
import logging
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
from greenroom.core.games import by_policy, spec_from_json
from greenroom.core.heads import Heads
from greenroom.core.spec import Spec
from greenroom.job import Job
from greenroom.learner import tensorflow_setup
from greenroom.learner.algorithms import registry as algorithms
from greenroom.learner.checkpoints import Checkpoint
from greenroom.learner.sources.replay_buffer import ReplayBuffer
from greenroom.placement import surroundings
from greenroom.rpc.declared import declared_spec
from greenroom.run import datasets, opponents, resolving, trust
from greenroom.storage.run_folder import RunFolder

RIVALS = ("opponents", "self_play")
# Under other values, a return means something else.
TASK = ("env_kwargs", "wrappers", "reward_weights", *RIVALS)
OBJECTIVE = ("discount", "cost_limits", "clip_rewards", "pixel_control")
SPACES = ("observation_space", "action_space", "agents")
_log = logging.getLogger("greenroom")


class Origin(NamedTuple):
    """What new runs on one task have in common, however they learn."""

    recipe: Recipe | None
    spec: Spec
    given: dict[str, Any]
    inherited: dict[str, Any]
    source: Checkpoint | None  # of init_from

    @classmethod
    def of(cls, given: dict[str, Any]) -> "Origin":
        source = (
            RunFolder.existing(given["init_from"]).latest_checkpoint() if given.get("init_from") else None
        )
        inherited = _inherited(source, given) if source else {}
        if given.get("dataset") and "env" not in given and not inherited.get("env"):
            inherited |= _logged_environment(inherited | given)
        if "env_kwargs" in given and "env_kwargs" in inherited:
            given = given | {"env_kwargs": keywords.merged(inherited["env_kwargs"], given["env_kwargs"])}
        config = resolving.validate(inherited | given)
        recipe, spec = _new_environment(config, given)
        if source and _is_cloned(source, config.algo):
            spec = dataclasses.replace(spec, follows_a_clone=True)
        return cls(recipe, spec, given, inherited, source)

    def job(self, changes: Mapping[str, Any] | None = None) -> Job:
        config = resolving.resolve(self.given | dict(changes or {}), self.spec, self.inherited)
        job = Job(config, self.spec, self.recipe)
        if self.source and self.spec.follows_a_clone:
            job = job._replace(clone=_clone(config, self.spec, self.source))
        elif self.source:
            _check_same_network(config, self.spec, self.source, "with init_from")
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
    return Origin.of(given).job()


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
    config = resolving.restored(checkpoint.config, resolving.evaluation_defaults(given) | changes)
    _check_unchanged({"env": None, "algo": None}, config, checkpoint, "on resume")
    recipe, spec = find_environment(config)
    _check_same_network(config, spec, checkpoint, "on resume")
    before, after = checked(Config, checkpoint.config).to_dict("json"), config.to_dict("json")
    resolving.check(config, spec, [name for name in changes if before.get(name) != after.get(name)])
    before = Common().model_dump(mode="json") | before  # It may be from before a setting.
    if any(
        own_code.without_addresses(before[name]) != own_code.without_addresses(after[name]) for name in TASK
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


def check_same_spec(spec: Spec, checkpoint: Checkpoint) -> None:
    if checkpoint.config.get("dataset") and not checkpoint.config.get(
        "env"
    ):  # Logs seldom know their bounds.
        return spec.check_fits(spec_from_json(checkpoint.spec), "the one that the run was trained with")
    described = spec.to_json()
    for part in {**described, **checkpoint.spec}:
        if part != "opponents" and described.get(part) != checkpoint.spec.get(part):
            verb = "are not those" if part.endswith("s") else "is not the one"
            raise UsageError(f"The environment's {part} {verb} that the run was trained with.")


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


def _logged_environment(given: dict[str, Any]) -> dict[str, Any]:
    """An offline run can do without one that cannot be used."""
    dataset = Dataset(checked(Common, {"dataset": given["dataset"]}).dataset or "")
    ignored = {name: given[name] for name in given.keys() & {"ignore_keys"} if given[name]}
    try:
        if settings := datasets.environment_of(dataset):
            dataset.check_fits(find_environment(checked(Config, settings | {"serial": True} | ignored))[1])
    except Exception as error:
        problem = f"The environment that the dataset names cannot be used. {error}"
        if not resolving.algorithm_of(given).is_offline:
            raise UsageError(f"{problem} Name one with --env.") from None
        _log.warning("%s The run goes on without one. To evaluate, name one with --env.", problem)
        return {}
    return settings


def _is_cloned(source: Checkpoint, algo: str) -> bool:
    """Whether a run of that algorithm takes only the policy of the source."""
    return algorithms.find(source.config["algo"]).is_offline and algo != source.config["algo"]


def _clone(config: Config, spec: Spec, source: Checkpoint) -> tuple[Spec, Config]:
    own, earlier = spec_from_json(source.spec), resolving.restored(source.config, {})
    _check_unchanged(_policy_defaults(), config, source, "with init_from")
    spec.check_fits(own, "that of init_from")
    return own, earlier


def _inherited(source: Checkpoint, given: Mapping[str, Any]) -> dict[str, Any]:
    """What a run takes from the one that it starts from: the network, the task and the objective."""
    earlier = checked(Config, source.config)
    trust.check(
        earlier,
        {*trust.ENVIRONMENT, *trust.NETWORK, *(() if given.keys() & RIVALS else RIVALS)} - given.keys(),
    )
    values = earlier.to_dict()
    algorithm = resolving.algorithm_of(values | dict(given))
    network = _network_defaults(algorithm)
    values, names = network | values, {"env", "algo", *TASK, *OBJECTIVE, *network}
    if _is_cloned(source, checked(Common, {"algo": given.get("algo", earlier.algo)}).algo):
        names = {"env", *TASK, "reward_keys", *_policy_defaults()}
    elif algorithm.is_offline:
        names.add("dataset")
    if given.keys() & RIVALS:  # The one stands in for the other.
        names -= set(RIVALS)
    env = checked(Common, {"env": given.get("env", earlier.env)}).env
    if not env:
        names = names - {"env_kwargs", "wrappers"} | set(SPACES)
    elif env != earlier.env:  # Another environment keeps the keywords that it takes too.
        other = registry.recipe(checked(Config, {"env": env, "serial": True}))
        values["env_kwargs"] = {key: value for key, value in earlier.env_kwargs.items() if other.takes(key)}
    return {name: values[name] for name in names & values.keys() & resolving.fields_of(algorithm).keys()}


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


def _network_defaults(algorithm: Any) -> dict[str, Any]:
    """The settings that shape the network. A run from before one of them had its plain default."""
    traits = Common.traits() | algorithms.settings_of(algorithm).traits()
    fields = resolving.fields_of(algorithm)
    return {name: fields[name].default for name, trait in traits.items() if trait.shapes_network}


def _policy_defaults() -> dict[str, Any]:
    """Those of them that shape the policy of any algorithm."""
    names = [name for name, trait in Common.traits().items() if trait.shapes_network]
    return {
        name: Common.by_name()[name].default for name in names if name not in ("curiosity", "reward_keys")
    }


def _check_same_network(config: Config, spec: Spec, checkpoint: Checkpoint, when: str) -> None:
    earlier = checked(Config, checkpoint.config)
    _check_unchanged(_network_defaults(algorithms.find(config.algo)), config, checkpoint, when)
    if config.cost_limits.keys() != earlier.cost_limits.keys():
        raise UsageError(
            f"The keys of cost_limits cannot change {when}: the run has {[*earlier.cost_limits]}."
        )
    check_same_spec(spec, checkpoint)
    if bool(getattr(config, "pixel_control", 0)) != bool(getattr(earlier, "pixel_control", 0)):
        raise UsageError(f"pixel_control cannot be turned on or off {when}.")
    if Heads(config, spec).count != (count := Heads(earlier, spec).count):
        raise UsageError(f"The number of discounts cannot change {when}: the run has {count}.")


def _check_unchanged(defaults: Mapping[str, Any], config: Config, checkpoint: Checkpoint, when: str) -> None:
    values = config.to_dict("json")
    for name, default in defaults.items():
        value = checkpoint.config.get(name, list(default) if isinstance(default, tuple) else default)
        is_given_again = isinstance(value, str) and own_code.is_local(value)
        if values[name] != value and not is_given_again:
            raise UsageError(f"{name} cannot change {when}: the run has {value!r}.")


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
    batching = algorithms.find(config.algo).batching
    threads = [
        tensorflow_setup.learner_threads(*part, batching(part[1])) for part in by_policy(job.spec, config)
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
