"""Tries an environment out before a run, so that its faults show before any worker starts."""

import contextlib
import dataclasses
import itertools
import math
import statistics
import time
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from greenroom.actors.envs import factory
from greenroom.actors.envs.batches import INTERFACE, Environments
from greenroom.actors.envs.goals import Goals
from greenroom.actors.envs.registry import Recipe
from greenroom.actors.randomness import GlobalGenerators
from greenroom.core import limits
from greenroom.core.config import Config
from greenroom.core.errors import UsageError, missing_extra
from greenroom.core.spec import Spec

TRIAL_STEPS, GOAL_STEPS = 9, 4
STEPS_TO_SEE_A_COST, SECONDS_TO_SEE_A_COST = 20_000, 5.0
SHORTEST_WAIT_SECONDS, CLEAR_WAIT_SECONDS = 2e-4, 0.2


def describe(recipe: Recipe, config: Config) -> Spec:
    """For a run that exists: makes and resets one environment."""
    with _one(recipe, config) as (envs, _):
        return dataclasses.replace(envs.spec, goals="consistent" if Goals.of(envs, config) else None)


def examine(recipe: Recipe, config: Config, times_steps: bool) -> Spec:
    """For a new run: also steps it, and refuses what would silently go wrong."""
    with _one(recipe, config) as (envs, first):
        for spec in envs.spec.policies.values():
            limits.check_spaces(spec)
        envs.spec.check_exact()
        _check_wrappers(envs.members[0] if envs.members else getattr(envs, "_env", None))
        times_steps = times_steps and bool(envs.members)
        steps = _random_steps(envs, first)
        waits, seconds = _time_steps(steps, TRIAL_STEPS if times_steps else 1)
        goals = _try_goals(envs, config, steps)
        _check_costs(envs, steps)
        if envs.members and config.num_envs > 1:
            _check_second_copy(recipe, config, envs.members[0])
    learned = {"step_seconds": seconds, "time_limit": envs.time_limit, "goals": goals}
    return dataclasses.replace(envs.spec, steps_wait=waits and times_steps, **learned)  # type: ignore[arg-type]


@contextlib.contextmanager
def _one(recipe: Recipe, config: Config) -> Iterator[tuple[Environments, Any]]:
    with GlobalGenerators(config.seed):
        try:
            envs = factory.make(recipe, config, count=1, seed=0)
        except gymnasium.error.DependencyNotInstalled as error:
            extra = next((extra for extra in ("mujoco", "box2d") if extra in str(error).lower()), None)
            raise (
                missing_extra(recipe.registration.id, extra)
                if extra
                else UsageError(f"{config.env}: {error}")
            ) from None
        except TypeError as error:
            if "gymnasium.Env" in str(error):
                raise UsageError(
                    f"{config.env} must give a PettingZoo game or one gymnasium.Env, {INTERFACE}"
                ) from None
            if not (config.env_kwargs or config.wrappers or "required" in str(error)):
                raise
            reason = str(error).partition(" was raised from")[0]  # Gymnasium goes on to list their values.
            raise UsageError(f"{config.env} does not take these env_kwargs or wrappers: {reason}") from None
        with contextlib.closing(envs):
            yield envs, envs.reset()


def _check_wrappers(env: Any) -> None:
    while hasattr(env, "env"):
        is_running = getattr(env, "update_running_mean", True)
        for value in vars(env).values():
            if (
                is_running
                and all(hasattr(value, name) for name in ("mean", "var", "count"))
                and not callable(value.mean)
            ):
                raise UsageError(
                    f"The wrapper {type(env).__name__} keeps running statistics. Each copy would have "
                    "its own, which evaluations and the saved policy would lack. Leave it out: Greenroom "
                    "normalises observations and returns itself, and saves that with the policy."
                )
        env = env.env


def _check_second_copy(recipe: Recipe, config: Config, first: Any) -> None:
    try:
        second = factory.make(recipe, config, count=1, seed=1, first_index=1)
    except Exception as error:
        raise UsageError(
            f"A second copy of the environment cannot be made: {error!r}. If it allows one at a time, give "
            f"--num-envs 1. If each needs a port of its own, let it take {factory.INDEX_KEYWORD}."
        ) from None
    if second.members and second.members[0].unwrapped is first.unwrapped:
        raise UsageError(
            f"{config.env} gives the same environment each time. It must make a new environment; "
            "if there can be only one, give --num-envs 1."
        )
    second.close()


def _random_steps(envs: Environments, shown: Any) -> Iterator[Any]:
    random = np.random.default_rng(0)
    while True:
        try:
            shown = envs.step(envs.legal_actions(shown, random))
        except UsageError:
            raise
        except Exception:  # An actor will meet the same fault, and report it in full.
            return
        yield shown


def _check_costs(envs: Environments, steps: Iterator[Any]) -> None:
    deadline, count = time.monotonic() + SECONDS_TO_SEE_A_COST, 1
    while envs.costs.unseen and next(steps, None) is not None:
        count += 1
        if count >= STEPS_TO_SEE_A_COST or time.monotonic() > deadline:
            envs.costs.refuse_unseen(count)


def _try_goals(envs: Environments, config: Config, steps: Iterator[Any]) -> str | None:
    if not (goals := Goals.of(envs, config)):
        return None
    is_real = False  # The step before may have ended an episode.
    for step in itertools.islice(steps, GOAL_STEPS):
        try:
            if is_real and goals.remainder(0, goals.outcomes(step)[0]).any():
                return "inconsistent"
        except Exception:  # Many leave GoalEnv's abstract method as it is.
            return "inconsistent"
        is_real = not step.ended[0]
    return "consistent"


def _time_steps(steps: Iterator[Any], trials: int) -> tuple[bool, float]:
    """Whether most of a few steps spend their time off the CPU, and the median of their seconds."""
    waited, durations = 0, []
    for _ in range(trials):
        began, cpu_began = time.perf_counter(), time.process_time()
        if not next(steps, None):
            return False, math.inf
        durations.append(time.perf_counter() - began)
        idle = durations[-1] - 3 * (time.process_time() - cpu_began)
        waited += idle > SHORTEST_WAIT_SECONDS
        if waited > trials / 2 or idle > CLEAR_WAIT_SECONDS:
            return True, statistics.median(durations)
    return False, statistics.median(durations)
