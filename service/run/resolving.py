"""From what the user gave to a whole config: flags over the file, and the file over the presets."""

import math
import os
from annotationlib import Format, get_annotations
from collections.abc import Collection, Mapping
from typing import Any

from pydantic.fields import FieldInfo

from greenroom.core import limits
from greenroom.core.config import Common, Config, checked
from greenroom.core.errors import UsageError, suggest
from greenroom.core.games import GameSpec, by_policy
from greenroom.core.heads import Heads
from greenroom.core.presets import Default, Task
from greenroom.core.spec import Spec
from greenroom.learner.algorithm import Algorithm
from greenroom.learner.algorithms import registry

FEWEST_ENVS_PER_ACTOR = 4  # Below this, one more process costs more than it gives.
WAITING_ACTORS_PER_CORE = 8
SECONDS_TO_REPLAY_A_STEP = 3e-6  # Roughly, for the default networks on one core.
FEWEST_BATCHES_IN_REPLAY = 8  # The newest unrolls need those before them.
LONG_UPDATE = 16_384 * 128**2  # Multiply-adds in the widest layer: 50 ms or more on one core.
MOST_BATCHES, FEWEST_UPDATES = 4, 500

# What other trainers call them, for the hint after an unknown name.
NAMES_ELSEWHERE = {
    "lr": "learning_rate",
    "gamma": "discount",
    "gae_lambda": "lambda",
    "ent_coef": "entropy_cost",
    "vf_coef": "value_scale",
    "n_steps": "unroll_length",
    "total_timesteps": "steps",
    "buffer_size": "replay_size",
}


def algorithm_of(settings: Mapping[str, Any]) -> type[Algorithm]:
    return registry.find(checked(Common, {name: settings[name] for name in {"algo"} & settings.keys()}).algo)


def fields_of(algorithm: type[Algorithm] | None = None) -> dict[str, FieldInfo]:
    """Every setting that the algorithm takes, or that any built-in one does."""
    own = registry.settings_of(algorithm) if algorithm else registry.every_built_in_setting()
    return Common.by_name() | own.by_name()


def validate(settings: Mapping[str, Any]) -> Config:
    """Checks each setting's name, type and range, and fills in the plain defaults."""
    algorithm = algorithm_of(settings)
    fields, built_in = fields_of(algorithm), registry.every_built_in_setting()
    for name in [name for name in settings if name not in fields]:
        if name not in built_in.by_name():
            hint = suggest(NAMES_ELSEWHERE.get(name, name), fields | built_in.by_name())
            raise UsageError(f"Unknown setting {name!r}.{hint}")
        # One algorithm's config.yaml may start another, if it leaves what is foreign at its default.
        if checked(built_in, {name: settings[name]}).to_dict()[name] not in (
            None,
            built_in.by_name()[name].default,
        ):
            raise UsageError(f"{name} does not apply to {checked(Common, settings).algo}.")
    if algorithm.is_offline and not settings.get("dataset"):
        raise UsageError(f"{checked(Common, settings).algo} learns from logged episodes. Give --dataset.")
    if not (settings.get("env") or algorithm.is_offline) and settings.get("grpc_port") is None:
        raise UsageError("No environment is named. Give --env, as in --env CartPole-v1.")
    own = checked(registry.settings_of(algorithm), settings)
    return checked(Config, checked(Common, settings).to_dict() | own.to_dict())


def restored(saved: Mapping[str, Any], changes: Mapping[str, Any]) -> Config:
    """From a checkpoint's config. Format 1 lists the settings of every algorithm, so others' are left out."""
    fields = fields_of(algorithm_of({**saved, **changes}))
    return validate({name: value for name, value in saved.items() if name in fields} | dict(changes))


def resolve(given: Mapping[str, Any], spec: Spec, inherited: Mapping[str, Any] | None = None) -> Config:
    """Fills in the presets, fits the sizes that the user left open to those given, and checks the whole."""
    chosen, given = given.keys(), {**(inherited or {}), **evaluation_defaults(given), **given}
    algorithm = algorithm_of(given)
    settings = preset(validate(given), spec, "steps" in given) | given
    config = validate(settings)
    if spec.agents:
        settings = settings | _for_a_game(config, spec) | given
        config = validate(settings)
    if algorithm.is_offline:
        given = _offline(config) | given
        settings |= given
        config = validate(settings)
    if config.grpc_port is not None:
        # Outside clients are slower than Ray actors, whose updates would otherwise make their steps stale.
        given = {"mode": "async", "lag": 16, **({} if config.env else {"actors": 0}), **given}
        if config.replay_size and config.memory:  # A fragment from many clients does not go on from the last.
            given = {"burn_in": False, **given}
        settings |= given
        config = validate(settings)
    fitted: dict[str, Any] = {}
    if "actors" not in given:
        wanted = settings.get("actors", _actors_for_this_machine(config, spec))
        envs = math.gcd(config.num_envs, config.envs_in_a_batch) // config.learners
        fitted["actors"] = config.learners * _largest_divisor(envs, wanted // config.learners)
    if "num_envs" not in given and (actors := fitted.get("actors", config.actors)):
        fitted["num_envs"] = -(-config.num_envs // actors) * actors
    if "mode" in given and "lag" not in given:
        fitted["lag"] = 1 if config.mode == "lockstep" else 4
    if "replay_start" not in given and config.replay_size:
        fitted["replay_start"] = min(config.replay_start, config.replay_size)
    if "hindsight" not in given and config.replay_size and spec.goals == "consistent":
        fitted["hindsight"] = True
    if "eval_seconds" not in given and config.num_envs == 1:  # The simulator may allow no second copy.
        fitted["eval_seconds"] = 0
    if "batches_per_update" not in settings and config.replay_size:
        fitted["batches_per_update"] = _batches_worth_a_call(config, spec)
    if "minibatches" not in given and config.minibatches > 1:
        items = algorithm.batching(config.model_copy(update=fitted).for_learner()).items
        fitted["minibatches"] = _largest_divisor(items, config.minibatches)
    config = validate(settings | fitted)
    check(config, spec, chosen)
    return config


def evaluation_defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    """Evaluations that are asked for pick the best policy, and those by steps replace those by seconds."""
    names = {"eval_seconds", "eval_steps", "eval_episodes", "eval_env_kwargs", "eval_seed"} & given.keys()
    values = checked(Common, {name: given[name] for name in names}).to_dict()
    asked = [name for name in names if values[name] and values[name] != Common.model_fields[name].default]
    return ({"best_by": "evaluation"} if asked else {}) | (
        {"eval_seconds": 0} if "eval_steps" in asked else {}
    )


def check(config: Config, spec: Spec, chosen: Collection[str]) -> None:
    """Refuses settings that do not go together, and any of those `chosen` that would silently do nothing."""
    algorithm = registry.find(config.algo)
    if problem := _obstacle(algorithm, config, spec):
        able = [name for name, other in registry.BUILT_IN.items() if not _obstacle(other, config, spec)]
        raise UsageError(f"{config.algo} {problem}. These can serve this run: {', '.join(able)}.")
    for own_spec, own_config in by_policy(spec, config):
        algorithm.check(own_config, own_spec)
    _check_all_are_used(algorithm, config, spec, chosen)
    _check_shares(config)
    for own_spec, own_config in by_policy(spec, config.for_learner()):
        _check_batches(algorithm, own_config, own_spec, " × agents" * bool(spec.agents))
    problems = {
        f"{config.algo} is offline, and takes no actors, grpc_port, curiosity or cost_limits.": (
            algorithm.is_offline and (not config.is_offline or config.curiosity or config.cost_limits)
        ),
        "A dataset holds one agent's episodes, so it cannot go with a game.": config.dataset and spec.agents,
        "actors cannot be 0 unless grpc_port lets others in.": (
            not (config.actors or algorithm.is_offline) and config.grpc_port is None
        ),
        "actors must be 0 where there is no env.": config.actors and not config.env,
        "A run with grpc_port must be async.": config.grpc_port is not None and config.mode != "async",
        "With grpc_port, batches_per_update cannot be more than lag + 1.": (
            config.grpc_port is not None and config.batches_per_update > config.lag + 1
        ),
        "serial runs without Ray, so it cannot go with address.": config.serial and config.address,
        f"num_envs ({config.num_envs}) must be a multiple of actors ({config.actors}).": config.num_envs
        % max(config.actors, 1),
        "preset is only for an algorithm of your own.": config.preset and config.algo in registry.BUILT_IN,
        "self_play needs two agents that learn. Give fewer opponents, or --opponents '{}'.": (
            config.self_play and isinstance(spec, GameSpec) and len(spec.sides) < 2
        ),
        "pool_share and random_share cannot add up to more than 1.": config.pool_share + config.random_share
        > 1,
    }
    _refuse(problems)


def _check_shares(config: Config) -> None:
    learners, batch = config.learners, config.envs_in_a_batch
    share = learners * max(config.num_envs // max(config.actors, 1), 1)
    problems = {
        "Each learner needs actors of its own, so learners must be 1 here.": learners > 1
        and not config.actors,
        f"actors ({config.actors}) must be a multiple of learners ({learners}).": config.actors % learners,
        f"batch_envs ({batch}) cannot be more than num_envs ({config.num_envs}).": batch > config.num_envs,
        f"batch_envs ({batch}) must be a multiple of an actor's environments × learners ({share}).": (
            config.batch_envs and batch % share
        ),
    }
    _refuse(problems)


def _check_batches(algorithm: type[Algorithm], config: Config, spec: Spec, agents: str) -> None:
    batching = algorithm.batching(config)
    limits.check_sizes(config, spec, batching)
    items = f"num_envs{agents}" if batching.by_sequence else f"num_envs{agents} × unroll_length"
    problems: dict[str, object] = {
        f"{items} ({batching.items}) must be a multiple of minibatches ({config.minibatches}).": (
            batching.items % batching.minibatches
        )
    }
    if config.replay_size:
        depth = spec.observations[0].shape[0] if spec.stack_padding else 1
        problems |= {
            f"replay_size must be at least {FEWEST_BATCHES_IN_REPLAY} × num_envs{agents} × unroll_length.": (
                config.replay_size < FEWEST_BATCHES_IN_REPLAY * config.num_envs * config.unroll_length
            ),
            "replay_start cannot be more than replay_size.": config.replay_start > config.replay_size,
            f"unroll_length must be at least the {depth} frames of a stack.": config.unroll_length < depth,
        }
    _refuse(problems)


def _refuse(problems: Mapping[str, object]) -> None:
    for problem, applies in problems.items():
        if applies:
            raise UsageError(problem)


def preset(config: Config, spec: Spec, has_steps: bool = True) -> dict[str, Any]:
    """The values of every preset that applies, the later over the earlier."""
    algorithm, settings = registry.find(config.algo), dict[str, Any]()
    for rule in (registry.find(config.preset) if config.preset else algorithm).presets:
        settings |= rule.settings if rule.applies(config, spec) else {}
    # A default that a subclass declares wins over the presets that it inherits.
    for kind in algorithm.__mro__:
        if "presets" in vars(kind):
            break
        for name in get_annotations(vars(kind).get("Settings", object), format=Format.FORWARDREF):
            settings.pop(name.removesuffix("_"), None)
    task = Task(config.steps if has_steps else settings.get("steps", config.steps), spec)
    return {
        name: value(task) if isinstance(value, Default) else value
        for name, value in settings.items()
        if name in fields_of(algorithm)
    }


def _check_all_are_used(
    algorithm: type[Algorithm], config: Config, spec: Spec, chosen: Collection[str]
) -> None:
    traits, heads = Common.traits() | registry.settings_of(algorithm).traits(), Heads(config, spec)
    values, unused = config.to_dict(), algorithm.unused(config)
    for name, trait in traits.items():
        if trait.per_head:
            heads.for_each(name, values[name])
        if trait.needs and not any(trait.needs.is_on(config, one) for one in (spec, *spec.policies.values())):
            unused[name] = trait.needs.feature
    # A config.yaml lists every setting, so what is as the defaults or the presets have it passes.
    if suspects := [name for name in unused if name in chosen]:
        essential = {name: values[name] for name in ("env", "algo", "grpc_port", "dataset")}
        plain, preferred = validate(essential).to_dict(), validate(preset(config, spec) | essential).to_dict()
        for name in suspects:
            if values[name] != plain[name] and values[name] != preferred[name]:
                raise UsageError(
                    f"{name} does nothing without {unused[name]}. Give that too, or leave {name} out."
                )


def _obstacle(algorithm: type[Algorithm], config: Config, spec: Spec) -> str | None:
    for policy, own in spec.policies.items():
        if not algorithm.actions.includes(own):
            whose = f", as the policy {policy!r} has" * bool(policy)
            return f"needs {algorithm.actions.name} for its actions, not {own.action_space}{whose}"
        if own.privileged and not algorithm.has_critic:
            return "acts on its values, so they cannot see more than the policy does"
    if bool(config.dataset) not in (algorithm.is_offline, algorithm.is_offline or algorithm.mixes_logs):
        return "cannot learn from a dataset" if config.dataset else "needs a dataset"
    return "has no memory" if config.memory and not algorithm.takes_memory else None


def _for_a_game(config: Config, spec: Spec) -> dict[str, Any]:
    """The presets count the columns of a batch, and each game fills one for each agent."""
    columns = config.num_envs / sum(map(spec.columns, spec.policies))
    fitted: dict[str, Any] = {"num_envs": max(2 ** math.ceil(math.log2(columns)), 2)}
    # An agent's unroll may end in padding, so the next does not go on from it.
    return fitted | ({"burn_in": False} if config.replay_size and config.memory else {})


def _offline(config: Config) -> dict[str, Any]:
    """With no actors to place, Ray would only delay the start. Evaluations are all that shows a return."""
    evaluations = {"eval_seconds": 0, "eval_steps": max(config.steps // 10, 1), "best_by": "evaluation"}
    return {"actors": 0, "serial": not config.address} | (evaluations if config.env else {"eval_seconds": 0})


def _largest_divisor(number: int, at_most: int) -> int:
    return next(divisor for divisor in range(max(at_most, 1), 0, -1) if number % divisor == 0)


def _batches_worth_a_call(config: Config, spec: Spec) -> int:
    """Messages, Python and cold caches cost a short update as much as a long one."""
    is_fed_slowly = spec.steps_wait or config.grpc_port is not None
    if is_fed_slowly or spec.has_images or spec.agents or config.memory or config.curiosity:
        return 1
    steps = config.envs_in_a_batch * config.unroll_length
    work = config.replay_ratio * steps * max(config.hidden, default=1) ** 2
    return max(int(min(LONG_UPDATE / work, config.steps / (FEWEST_UPDATES * steps), MOST_BATCHES)), 1)


def _actors_for_this_machine(config: Config, spec: Spec) -> int:
    cores = os.process_cpu_count() or 1
    if config.serial:
        return 1
    if spec.steps_wait:
        return min(WAITING_ACTORS_PER_CORE * cores, config.num_envs)
    # Such a learner keeps a core busy by itself; any other leaves most of one to an actor.
    replays_long = (
        config.mode == "async"  # In lockstep a timing must not change what a seed gives.
        and config.replay_size > 0
        and config.replay_ratio * SECONDS_TO_REPLAY_A_STEP > spec.step_seconds
    )
    columns = config.num_envs * max(len(spec.agents), 1)
    return min(cores - (spec.has_images or replays_long), columns // FEWEST_ENVS_PER_ACTOR)
