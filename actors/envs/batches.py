"""Batches of environments behind one interface. Each resets on the step after its episode ends."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import gymnasium
import numpy as np

from greenroom.actors.rollouts.unrolls import Step
from greenroom.core.config import Config
from greenroom.core.errors import UsageError, suggest
from greenroom.core.spec import Arrays, Spec

MASK_KEY = "action_mask"


class Environments(abc.ABC):
    spec: Spec
    count: int

    def reset(self) -> Step:
        unended = np.zeros(self.count, bool)
        return Step(*self._reset(), np.zeros((self.count, len(self.spec.components))), unended, unended)

    @abc.abstractmethod
    def _reset(self) -> tuple[Arrays, np.ndarray | None]:
        """The first states and masks."""

    @abc.abstractmethod
    def step(self, env_actions: Sequence[np.ndarray]) -> Step: ...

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
        self.members, self._seed, self._reward_keys = envs, seed, config.reward_keys
        self._ended = [False] * self.count

    def _reset(self) -> tuple[Arrays, np.ndarray | None]:
        results = [env.reset(seed=self._seed + index) for index, env in enumerate(self.members)]
        if not (isinstance(results[0], tuple) and len(results[0]) == 2 and isinstance(results[0][1], dict)):
            raise UsageError("The environment's reset must return (observation, info), as in Gymnasium.")
        observations, infos = zip(*results, strict=True)
        return self.spec.flatten_observations(observations), self._masks(infos)

    def step(self, env_actions: Sequence[np.ndarray]) -> Step:
        observations, infos = [], []
        rewards = np.zeros((self.count, len(self.spec.components)))
        terminated, truncated = np.zeros((2, self.count), bool)
        for index, action in enumerate(self.spec.split_actions(env_actions)):
            env = self.members[index]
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
        ended = terminated | truncated
        self._ended = ended.tolist()
        states = self.spec.flatten_observations(observations)
        return Step(states, self._masks(infos), rewards, terminated, ended)

    def _masks(self, infos: Sequence[dict[str, Any]]) -> np.ndarray | None:
        given = {index: info[MASK_KEY] for index, info in enumerate(infos) if info.get(MASK_KEY) is not None}
        if not given:
            return None
        masks = np.ones((self.count, self.spec.mask_size), bool)
        for index, mask in given.items():
            masks[index] = self.spec.flatten_mask(mask)
        return masks

    def render(self) -> tuple[Any, float]:
        return self.members[0].render(), self.members[0].metadata.get("render_fps", 30)

    def close(self) -> None:
        for env in self.members:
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

    def _reset(self) -> tuple[Arrays, np.ndarray | None]:
        return self._observe(*self._env.reset(seed=self._seed))

    def step(self, env_actions: Sequence[np.ndarray]) -> Step:
        observations, rewards, terminated, truncated, info = self._env.step(
            self.spec.nest_action(env_actions)
        )
        if self._reward_keys and self._ended.all():  # A step that only resets has no components in its info.
            rewards = np.zeros((self.count, len(self._reward_keys)))
        elif self._reward_keys:
            rewards = np.stack(_components(rewards, info, self._reward_keys), axis=-1)
        self._ended = terminated | truncated
        return Step(
            *self._observe(observations, info), rewards.reshape(self.count, -1), terminated, self._ended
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
