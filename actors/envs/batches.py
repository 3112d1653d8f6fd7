"""Batches of environments behind one interface. Each resets on the step after its episode ends."""

import abc
import contextlib
import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from greenroom.actors.envs import info as final_info
from greenroom.actors.envs.rewards import SIX_VALUES, CostReader, component_names, components_of
from greenroom.actors.randomness import preferred_actions
from greenroom.actors.rollouts.unrolls import Step
from greenroom.core import masks
from greenroom.core.config import Config
from greenroom.core.errors import UsageError
from greenroom.core.messages import EnvCall
from greenroom.core.spec import MASK_KEYS, Arrays, Padding, Spec

MASK_METHOD = "action_masks"
TIME_LIMIT = "_max_episode_steps"  # of Gymnasium's TimeLimit
NO_LIMIT = 2**31 - 1  # as EnvPool has it
INTERFACE = "as in Gymnasium. For an environment of the old Gym, Shimmy has a wrapper."


class Environments[Shown, Actions](abc.ABC):
    spec: Spec
    count: int
    time_limit: int | None
    costs: CostReader
    members: Sequence[Any] = ()  # Each copy, where they are separate.
    # Hears of each step as it is done, since one of the whole batch may take minutes.
    after_step: Callable[[int], None] = staticmethod(lambda steps: None)

    @abc.abstractmethod
    def reset(self) -> Shown: ...

    @abc.abstractmethod
    def step(self, actions: Actions, /) -> Shown: ...

    @abc.abstractmethod
    def legal_actions(self, shown: Shown, random: np.random.Generator) -> Actions:
        """Any that `step` would take now."""

    def call(self, call: EnvCall) -> list[Any]:
        return [
            method(*copy.deepcopy(call.args), **copy.deepcopy(call.kwargs))
            for method in self.methods(call.method)
        ]

    @abc.abstractmethod
    def methods(self, name: str) -> list[Callable[..., Any]]:
        """Each environment's method of that name, or the batch's own."""

    @abc.abstractmethod
    def render(self) -> tuple[Any, float]:
        """A picture of the first environment, and how many make a second."""

    @abc.abstractmethod
    def close(self) -> None: ...


class SingleAgent(Environments[Step, Sequence[np.ndarray]]):
    def reset(self) -> Step:
        unended = np.zeros(self.count, bool)
        return Step(*self._reset(), np.zeros((self.count, len(self.spec.components))), unended, unended)

    @abc.abstractmethod
    def _reset(self) -> tuple[Arrays, np.ndarray | None]:
        """The first states and masks."""

    @abc.abstractmethod
    def as_given(self) -> tuple[Sequence[Any], Sequence[Any], Any]:
        """Each environment's own observation, info and flag of truncation, after the last step or reset."""

    def legal_actions(self, shown: Step, random: np.random.Generator) -> Sequence[np.ndarray]:
        legal = np.ones((self.count, self.spec.mask_size)) if shown.masks is None else shown.masks
        return preferred_actions(self.spec, legal + random.random(legal.shape))


class Separate(SingleAgent):
    """Ordinary environments, stepped in a loop. Unlike SyncVectorEnv it takes vector rewards."""

    def __init__(self, envs: list[gymnasium.Env], config: Config, seed: int, padding: Padding = None) -> None:
        first = envs[0]
        spaces = (getattr(first, name, None) for name in ("observation_space", "action_space"))
        self.spec = _spec(first, *spaces, config=config, padding=padding)
        self.count = len(envs)
        is_limited = first.has_wrapper_attr(TIME_LIMIT)
        self.time_limit = whole_limit(first.get_wrapper_attr(TIME_LIMIT) if is_limited else None)
        self.members, self._seed, self._reward_keys = envs, seed, config.reward_keys
        self.costs, self._components = CostReader(config), len(self.spec.components) - len(config.cost_keys)
        self._mask_methods = self.methods(MASK_METHOD) if self.spec.mask_size else []
        self._ended = [False] * self.count

    def _reset(self) -> tuple[Arrays, np.ndarray | None]:
        results = []
        for seed, env in enumerate(self.members, self._seed):
            # Simulators also draw from their spaces. Another seed keeps those streams apart from np_random.
            env.observation_space.seed(seed + 2**31)
            env.action_space.seed(seed + 2**32)
            try:
                results.append(env.reset(seed=seed))
            except TypeError as error:
                if not any(f"keyword argument '{name}'" in str(error) for name in ("seed", "options")):
                    raise
                raise UsageError(
                    f"The environment needs reset(self, *, seed=None, options=None), {INTERFACE}"
                ) from None
        first = results[0]
        if not (isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], Mapping | None)):
            raise UsageError(f"The environment's reset must return (observation, info), {INTERFACE}")
        observations, infos = zip(*results, strict=True)
        self._latest: tuple[Sequence[Any], Sequence[Any], Any] = observations, infos, self._ended
        return self._observe(observations, infos, np.zeros(self.count, bool))

    def step(self, env_actions: Sequence[np.ndarray]) -> Step:
        observations, infos = [], []
        rewards = np.zeros((self.count, self._components))
        terminated, truncated = np.zeros((2, self.count), bool)
        for index, action in enumerate(self.spec.split_actions(env_actions)):
            env = self.members[index]
            if self._ended[index]:
                observation, info = env.reset()
            else:
                try:
                    observation, reward, terminated[index], truncated[index], info = env.step(action)
                except ValueError as error:  # It may come from within a wrapper.
                    if "values to unpack (expected 5" not in str(error):
                        raise
                    if "too many" in str(error):
                        raise UsageError(SIX_VALUES) from None
                    raise UsageError(
                        "step must return (observation, reward, terminated, truncated, info), " + INTERFACE
                    ) from None
                earned: Any = components_of(reward, info, self._reward_keys) if self._reward_keys else reward
                try:
                    rewards[index] = earned
                except TypeError, ValueError:
                    names = list(self.spec.components[: self._components])
                    raise UsageError(
                        f"The reward {earned!r} does not fit the components {names}. "
                        "An environment with a vector reward must declare a reward_space."
                    ) from None
            self.after_step(not self._ended[index])
            observations.append(observation)
            infos.append(info)
        ended = terminated | truncated
        self._ended, self._latest = ended.tolist(), (observations, infos, truncated)
        numbers = [
            final_info.numbers(info) for info, is_last in zip(infos, self._ended, strict=True) if is_last
        ]
        return Step(
            *self._observe(observations, infos, terminated),
            self.costs.with_costs(rewards, infos),
            terminated,
            ended,
            numbers if any(numbers) else (),
        )

    def as_given(self) -> tuple[Sequence[Any], Sequence[Any], Any]:
        return self._latest

    def methods(self, name: str) -> list[Callable[..., Any]]:
        return (
            [env.get_wrapper_attr(name) for env in self.members]
            if self.members[0].has_wrapper_attr(name)
            else []
        )

    def _observe(
        self, observations: Sequence[Any], infos: Sequence[Any], terminated: np.ndarray
    ) -> tuple[Arrays, np.ndarray | None]:
        states = self.spec.flatten_observations(observations, terminated)
        return states, masks.gathered(self.spec, observations, infos, terminated, self._mask_methods)

    def render(self) -> tuple[Any, float]:
        return self.members[0].render(), self.members[0].metadata.get("render_fps", 30)

    def close(self) -> None:
        with contextlib.ExitStack() as stack:  # One that fails must not keep the others open.
            for env in self.members:
                stack.callback(env.close)


class Vectorised(SingleAgent):
    """An environment that steps a whole batch itself."""

    def __init__(self, env: Any, config: Config, seed: int | None, padding: Padding = None) -> None:
        self.spec = _spec(
            env, env.single_observation_space, env.single_action_space, config=config, padding=padding
        )
        self.count = env.num_envs
        settings = getattr(env, "config", None)  # EnvPool's
        settings = settings if isinstance(settings, Mapping) else vars(env.unwrapped)
        self.time_limit = whole_limit(settings.get("max_episode_steps"))
        self._env, self._seed, self._reward_keys = env, seed, config.reward_keys
        self.costs, self._mask_methods = CostReader(config), self.methods(MASK_METHOD)
        self._ended = np.zeros(self.count, bool)

    def _reset(self) -> tuple[Arrays, np.ndarray | None]:
        observations, info = self._env.reset(seed=self._seed)
        self._latest = observations, info, self._ended
        return self._observe(observations, info, self._ended)

    def step(self, env_actions: Sequence[np.ndarray]) -> Step:
        observations, rewards, terminated, truncated, info = self._env.step(
            self.spec.nest_action(env_actions)
        )
        if self._reward_keys and self._ended.all():  # A step that only resets has no components in its info.
            rewards = np.zeros((self.count, len(self._reward_keys)))
        elif self._reward_keys:
            rewards = np.stack(components_of(rewards, info, self._reward_keys), axis=-1)
        self.after_step(self.count - self._ended.tobytes().count(1))
        self._ended, self._latest = np.logical_or(terminated, truncated), (observations, info, truncated)
        states, legal = self._observe(observations, info, terminated)
        numbers = final_info.numbers_by_column(info, self._ended) if info and self._ended.any() else ()
        return Step(
            states,
            legal,
            self.costs.with_costs(rewards.reshape(self.count, -1), info or {}),
            terminated,
            self._ended,
            numbers if any(numbers) else (),
        )

    def as_given(self) -> tuple[Sequence[Any], Sequence[Any], Any]:
        observations, info, truncated = self._latest
        rows = gymnasium.vector.utils.iterate(self._env.observation_space, observations)
        return list(rows), [final_info.of_column(info, column) for column in range(self.count)], truncated

    def methods(self, name: str) -> list[Callable[..., Any]]:
        for holder in (self._env, self._env.unwrapped):
            if hasattr(holder, name):
                return [getattr(holder, name)]
        members = getattr(self._env.unwrapped, "envs", ())  # Those of a SyncVectorEnv.
        return [env.get_wrapper_attr(name) for env in members if env.has_wrapper_attr(name)]

    def _observe(
        self, observations: Any, info: Any, terminated: np.ndarray
    ) -> tuple[Arrays, np.ndarray | None]:
        spec, batch = self.spec, (self.count,)
        states = tuple([leaf.exact(leaf.pick_batch(observations), terminated) for leaf in spec.observations])
        if not (spec.mask_size and (info or self._mask_methods or spec.mask_leaves)):
            return states, None
        given = [masks.within(spec, observations, batch)]
        if self._mask_methods:
            given.append(masks.flatten(spec, np.array([method() for method in self._mask_methods]), batch))
        for key in MASK_KEYS:
            if info and key in info:  # Gymnasium flags the environments that gave a key, under _key.
                given.append(
                    masks.flatten(spec, info[key], batch) | ~np.reshape(info.get(f"_{key}", True), (-1, 1))
                )
        return states, masks.combined(*given)

    def render(self) -> tuple[Any, float]:
        return self._env.render()[0], self._env.metadata.get("render_fps", 30)

    def close(self) -> None:
        self._env.close()


def _spec(env: Any, *spaces: Any, config: Config, padding: Padding) -> Spec:
    if not all(isinstance(space, gymnasium.Space) for space in spaces):
        raise UsageError(f"observation_space and action_space must be from gymnasium.spaces, {INTERFACE}")
    components = component_names(getattr(env.unwrapped, "reward_space", None), config)
    length = config.max_sequence_length
    return Spec(spaces[0], spaces[1], config.ignore_keys, components, padding, length, config.critic_keys)


def whole_limit(limit: Any) -> int | None:
    return int(limit) if isinstance(limit, int | np.integer) and 0 < limit < NO_LIMIT else None
