"""Batches of environments behind one interface. Each resets on the step after its episode ends."""

import abc
import contextlib
import dataclasses
import time
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode

from greenroom.actors import registry
from greenroom.core.config import Config
from greenroom.core.errors import UsageError, missing_extra, suggest
from greenroom.core.spec import Arrays, Spec

MASK_KEY = "action_mask"
TRIAL_STEPS = 9
SHORTEST_WAIT_SECONDS = 2e-4


class Step(NamedTuple):
    states: Arrays
    masks: np.ndarray | None  # [B, options], or None where all are legal
    rewards: np.ndarray  # [B, components]
    terminated: np.ndarray
    truncated: np.ndarray


class Environments(abc.ABC):
    spec: Spec
    count: int

    @abc.abstractmethod
    def reset(self) -> tuple[Arrays, np.ndarray | None]:
        """The first states and masks."""

    @abc.abstractmethod
    def step(self, controls: Sequence[np.ndarray]) -> Step: ...

    @abc.abstractmethod
    def render(self) -> tuple[Any, float]:
        """A picture of the first environment, and how many make a second."""

    @abc.abstractmethod
    def close(self) -> None: ...


class Separate(Environments):
    """Ordinary environments, stepped in a loop. Unlike SyncVectorEnv it takes vector rewards."""

    def __init__(self, envs: list[gymnasium.Env], config: Config, seed: int) -> None:
        first = envs[0]
        self.spec = _spec(first, first.observation_space, first.action_space, config)
        self.count = len(envs)
        self._envs, self._seed, self._reward_keys = envs, seed, config.reward_keys
        self._ended = [False] * self.count

    def reset(self) -> tuple[Arrays, np.ndarray | None]:
        results = [env.reset(seed=self._seed + index) for index, env in enumerate(self._envs)]
        if not (isinstance(results[0], tuple) and len(results[0]) == 2 and isinstance(results[0][1], dict)):
            raise UsageError("The environment's reset must return (observation, info), as in Gymnasium.")
        observations, infos = zip(*results, strict=True)
        return self.spec.flatten_observations(observations), self._masks(infos)

    def step(self, controls: Sequence[np.ndarray]) -> Step:
        observations, infos = [], []
        rewards = np.zeros((self.count, len(self.spec.components)))
        terminated, truncated = np.zeros((2, self.count), bool)
        for index, action in enumerate(self.spec.split_actions(controls)):
            env = self._envs[index]
            if self._ended[index]:
                observation, info = env.reset()
            else:
                observation, reward, terminated[index], truncated[index], info = env.step(action)
                earned: Any = _components(reward, info, self._reward_keys) if self._reward_keys else reward
                try:
                    rewards[index] = earned
                except (TypeError, ValueError):
                    raise UsageError(
                        f"The reward {earned!r} does not fit the components {list(self.spec.components)}. "
                        "An environment with a vector reward must declare a reward_space."
                    ) from None
            observations.append(observation)
            infos.append(info)
        self._ended = (terminated | truncated).tolist()
        states = self.spec.flatten_observations(observations)
        return Step(states, self._masks(infos), rewards, terminated, truncated)

    def _masks(self, infos: Sequence[dict[str, Any]]) -> np.ndarray | None:
        given = {index: info[MASK_KEY] for index, info in enumerate(infos) if info.get(MASK_KEY) is not None}
        if not given:
            return None
        masks = np.ones((self.count, self.spec.mask_size), bool)
        for index, mask in given.items():
            masks[index] = self.spec.flatten_mask(mask)
        return masks

    def steps_wait(self) -> bool:
        """Whether most of a few random steps of the first environment spend their time off the CPU."""
        env, waited = self._envs[0], 0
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

    def render(self) -> tuple[Any, float]:
        return self._envs[0].render(), self._envs[0].metadata.get("render_fps", 30)

    def close(self) -> None:
        for env in self._envs:
            env.close()


class Vectorised(Environments):
    """An environment that steps a whole batch itself."""

    def __init__(
        self, env: Any, config: Config, seed: int | None, padding: Literal["zeros", "repeat"] | None = None
    ) -> None:
        self.spec = _spec(env, env.single_observation_space, env.single_action_space, config, padding)
        self.count = env.num_envs
        self._env, self._seed, self._reward_keys = env, seed, config.reward_keys
        self._ended = np.zeros(self.count, bool)

    def reset(self) -> tuple[Arrays, np.ndarray | None]:
        return self._observe(*self._env.reset(seed=self._seed))

    def step(self, controls: Sequence[np.ndarray]) -> Step:
        observations, rewards, terminated, truncated, info = self._env.step(self.spec.nest_action(controls))
        if self._reward_keys and self._ended.all():  # A step that only resets has no components in its info.
            rewards = np.zeros((self.count, len(self._reward_keys)))
        elif self._reward_keys:
            rewards = np.stack(_components(rewards, info, self._reward_keys), axis=-1)
        self._ended = terminated | truncated
        return Step(
            *self._observe(observations, info), rewards.reshape(self.count, -1), terminated, truncated
        )

    def _observe(self, observations: Any, info: dict[str, Any]) -> tuple[Arrays, np.ndarray | None]:
        states = tuple([np.asarray(leaf.pick(observations), leaf.dtype) for leaf in self.spec.observations])
        if MASK_KEY not in info:
            return states, None
        masks = self.spec.flatten_mask(info[MASK_KEY], (self.count,))
        # Gymnasium flags the environments that gave a key under its name with an underscore.
        return states, masks | ~np.reshape(info.get(f"_{MASK_KEY}", True), (-1, 1))

    def render(self) -> tuple[Any, float]:
        return self._env.render()[0], self._env.metadata.get("render_fps", 30)

    def close(self) -> None:
        self._env.close()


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
        _, masks = envs.reset()
        chooses_actors = "actors" not in config.model_fields_set and not (config.serial or config.address)
        if chooses_actors and isinstance(envs, Separate) and masks is None:
            return dataclasses.replace(envs.spec, steps_wait=envs.steps_wait())
    return envs.spec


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


def _spec(
    env: Any,
    observation_space: gymnasium.Space,
    action_space: gymnasium.Space,
    config: Config,
    padding: Literal["zeros", "repeat"] | None = None,
) -> Spec:
    reward_space = getattr(env.unwrapped, "reward_space", None)
    size = int(np.prod(reward_space.shape)) if reward_space is not None else 1
    components = config.reward_keys or (
        tuple(f"reward_{k}" for k in range(size)) if size > 1 else ("reward",)
    )
    return Spec(observation_space, action_space, config.ignore_keys, components, padding)


def _components(reward: Any, info: Mapping[str, Any], keys: Sequence[str]) -> list[Any]:
    try:
        return [reward if key == "reward" else info[key] for key in keys]
    except KeyError as error:
        key = error.args[0]
        raise UsageError(
            f"reward_keys: a step's info has no {key!r}, only {list(info)}.{suggest(key, map(str, info))}"
        ) from None
