"""Makes the quickest kind of batch that an environment allows, and tries one out before a run."""

import contextlib
import dataclasses
import time
import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode

from greenroom.actors.envs import registry
from greenroom.actors.envs.batches import MASK_KEY, Environments, Separate, Vectorised
from greenroom.core.config import Config
from greenroom.core.errors import UsageError, missing_extra
from greenroom.core.spec import Spec

TRIAL_STEPS = 9
SHORTEST_WAIT_SECONDS = 2e-4


def make(registration: EnvSpec, config: Config, count: int, seed: int) -> Environments:
    """`count` environments with the seeds from `seed` on, natively vectorised where that is offered."""
    kwargs = config.env_kwargs
    if registration.id.startswith(registry.ENVPOOL):
        return _envpool(registration.id.removeprefix(registry.ENVPOOL), config, count, seed)
    if registration.entry_point == "ale_py.env:AtariEnv":
        return _atari(registration.kwargs, config, count, seed)
    if registration.vector_entry_point and not registration.additional_wrappers:
        env = gymnasium.make_vec(registration, count, **kwargs)
        if env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP) == AutoresetMode.NEXT_STEP:
            return Vectorised(env, config, seed)
        env.close()  # It leaves no step for the final observation, so its single form is used.
        if registration.entry_point is None:
            raise UsageError(
                f"{registration.id} must reset on the next step, or register an entry_point too."
            )
    envs = [gymnasium.make(registration, disable_env_checker=True, **kwargs) for _ in range(count)]
    return Separate(envs, config, seed)


def probe(registration: EnvSpec, config: Config) -> Spec:
    """Makes and resets one environment, so that its faults show before any worker starts."""
    try:
        envs = make(registration, config, count=1, seed=0)
    except gymnasium.error.DependencyNotInstalled as error:
        extra = next((extra for extra in ("mujoco", "box2d") if extra in str(error).lower()), None)
        if extra is None:
            raise UsageError(f"{config.env}: {error}") from None
        raise missing_extra(registration.id, extra) from None
    except TypeError as error:
        if not (config.env_kwargs or config.wrappers):
            raise
        raise UsageError(f"{config.env} does not take these env_kwargs or wrappers: {error}") from error
    with contextlib.closing(envs):
        masks = envs.reset().masks
        # On a cluster each actor holds a whole CPU, however much it waits.
        chooses_actors = "actors" not in config.model_fields_set and not (config.serial or config.address)
        if chooses_actors and isinstance(envs, Separate) and masks is None:
            return dataclasses.replace(envs.spec, steps_wait=_steps_wait(envs.members[0]))
    return envs.spec


def _steps_wait(env: gymnasium.Env) -> bool:
    """Whether most of a few random steps spend their time off the CPU."""
    waited = 0
    with contextlib.suppress(Exception):  # An actor will meet the same fault, and report it in full.
        for _ in range(TRIAL_STEPS):
            action, began, cpu_began = env.action_space.sample(), time.perf_counter(), time.process_time()
            *_, terminated, truncated, info = env.step(action)
            working = time.process_time() - cpu_began
            waited += time.perf_counter() - began > 3 * working + SHORTEST_WAIT_SECONDS
            if waited > TRIAL_STEPS / 2 or MASK_KEY in info:
                break
            if terminated or truncated:
                env.reset()
    return waited > TRIAL_STEPS / 2


def _atari(registered: Mapping[str, Any], config: Config, count: int, seed: int) -> Environments:
    from ale_py import ALEInterface, LoggerMode
    from ale_py.vector_env import AtariVectorEnv

    ALEInterface.setLoggerMode(LoggerMode.Error)
    game = {key: registered[key] for key in ("game", "repeat_action_probability", "full_action_space")}
    # Rewards stay raw and games whole, so that the scores reported are the game's own.
    options: dict[str, Any] = (
        game | {"reward_clipping": False, "episodic_life": False, "num_threads": 1} | config.env_kwargs
    )
    return Vectorised(AtariVectorEnv(num_envs=count, **options), config, seed, "zeros")


def _envpool(name: str, config: Config, count: int, seed: int) -> Environments:
    import envpool

    options = {"num_threads": 1} | config.env_kwargs
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # On the precision of its bounds.
        env = envpool.make(name, env_type="gymnasium", num_envs=count, seed=seed, **options)
        stacks_frames = "stack_num" in env.config and env.config.get("gray_scale", False)
        return Vectorised(env, config, None, "repeat" if stacks_frames else None)
