"""What a run knows about its environment, and the passage between its values and flat arrays."""

import collections
import dataclasses
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Discrete

from greenroom.core import spaces
from greenroom.core.errors import UsageError, suggest
from greenroom.core.spaces import SMALLEST_PICTURE_SIDE, Entities, Leaf, Seat

Arrays = tuple[np.ndarray, ...]
Padding = Literal["zeros", "repeat"] | None
MASK_KEYS = ("action_mask", "action_masks", "legal_action_mask")  # in an observation, or in info
ACHIEVED, DESIRED = "achieved_goal", "desired_goal"


@dataclasses.dataclass(frozen=True)
class Spec:
    observation_space: Space
    action_space: Space
    ignore_keys: Sequence[str] = ()
    components: Sequence[str] = ("reward",)
    # Set where an observation is a stack of the last frames: what fills it when an episode starts.
    stack_padding: Padding = None
    max_sequence_length: int = dataclasses.field(default=32, compare=False)
    critic_keys: Sequence[str] = ()
    # For a policy in a game: how many agents share it, and what its critic sees of the whole game.
    seats: int = 1
    state_space: Space | None = None
    # These only steer the default actors: whether a step mostly waits, as for a simulator in another process,
    # and how long it takes.
    steps_wait: bool = dataclasses.field(default=False, compare=False)
    step_seconds: float = dataclasses.field(default=math.inf, compare=False)
    # The steps after which episodes are cut off, where that is declared. It only steers the default discount.
    time_limit: int | None = dataclasses.field(default=None, compare=False)
    # Where there are goals and compute_reward: whether that gave the rewards of a few trial steps.
    goals: Literal["consistent", "inconsistent"] | None = dataclasses.field(default=None, compare=False)
    follows_a_clone: bool = dataclasses.field(default=False, compare=False)  # It only steers the defaults.

    def __post_init__(self) -> None:
        for setting in ("ignore_keys", "critic_keys"):
            check_keys(setting, getattr(self, setting), spaces.part_names(self.observation_space))
        if self.critic_keys and not self.seen:
            raise UsageError("critic_keys leave the policy nothing to see.")
        for role, parts in (("observation", self.given), ("action", self.actions)):
            if not parts:
                raise UsageError(f"The {role} space holds nothing to train on.")
            for leaf in parts:
                if not isinstance(leaf.space, spaces.NUMERIC):
                    part = f"The {role}'s part {leaf.name!r}" if leaf.path else f"The {role} space"
                    remedy = f" Leave it out with --ignore-keys {leaf.name}."
                    raise UsageError(
                        f"{part} is a {type(leaf.space).__name__}, not an array of numbers."
                        + (remedy if role == "observation" and leaf.path else "")
                    )

    @cached_property
    def given(self) -> tuple[Leaf, ...]:
        """The leaves of the environment's own observation."""
        found = spaces.leaves(self.observation_space, self.ignore_keys)
        return tuple(Entities.of(leaf, self.max_sequence_length) for leaf in found)

    @cached_property
    def observations(self) -> tuple[Leaf, ...]:
        """What a rollout records: those, then which agent it is, then the state of the game."""
        seat = [Seat(("agent",), Discrete(self.seats))] if self.seats > 1 else []
        state = () if self.state_space is None else spaces.leaves(self.state_space, path=("state",))
        return (*self.given, *seat, *state)

    @cached_property
    def seen(self) -> tuple[int, ...]:
        """Which of the given leaves the policy sees."""
        kept = {leaf.path for leaf in spaces.leaves(self.observation_space, self.critic_keys)}
        return tuple(index for index, leaf in enumerate(self.given) if leaf.path in kept)

    @cached_property
    def privileged(self) -> tuple[int, ...]:
        """Which of the observations only a critic sees."""
        for_all = {*self.seen, *range(len(self.given), len(self.given) + (self.seats > 1))}
        return tuple(index for index in range(len(self.observations)) if index not in for_all)

    @cached_property
    def deployed(self) -> Spec:
        """What a trained policy is given."""
        ignored = (*self.ignore_keys, *self.critic_keys)
        return dataclasses.replace(self, ignore_keys=ignored, critic_keys=(), seats=1, state_space=None)

    def completed[State](self, seen: Sequence[State], seats: State, unread: State) -> list[State]:
        """The acting graph's states, from those of the deployed spec and each row's seat."""
        known = dict(zip(self.seen, seen, strict=True)) | ({len(self.given): seats} if self.seats > 1 else {})
        return [known.get(index, unread) for index in range(len(self.observations))]

    @property
    def agents(self) -> Sequence[str]:
        """The names of a game's agents."""
        return ()

    @property
    def policies(self) -> Mapping[str, Spec]:
        """The spec of each policy that learns."""
        return {"": self}

    def columns(self, policy: str) -> int:
        """How many columns of that policy's rollouts each environment fills."""
        return 1

    def place_of(self, agent: str | None) -> tuple[int, int]:
        """Which of the policies plays the agent, and in which of its seats."""
        if agent is not None:
            raise UsageError(f"The run has a single agent, so it has none called {agent!r:.100}.")
        return 0, 0

    @cached_property
    def actions(self) -> tuple[Leaf, ...]:
        return tuple(spaces.leaves(self.action_space))

    @cached_property
    def choices(self) -> np.ndarray:
        """How many options each categorical choice of an action has. A mask flags each option."""
        return np.array([n for leaf in self.actions if leaf.is_categorical for n in leaf.choices], int)

    @cached_property
    def mask_size(self) -> int:
        return int(self.choices.sum())

    @cached_property
    def continuous_size(self) -> int:
        return sum(leaf.size for leaf in self.actions if not leaf.is_categorical)

    @cached_property
    def has_sequences(self) -> bool:
        return any(isinstance(leaf, Entities) for leaf in self.given)

    @property
    def has_images(self) -> bool:
        return any(leaf.image_axes for leaf in self.observations)

    @property
    def has_pictures(self) -> bool:
        """Images that are larger than grids."""
        sides = [leaf.shape[axis] for leaf in self.observations for axis in leaf.image_axes or ()]
        return max(sides, default=0) >= SMALLEST_PICTURE_SIDE

    @cached_property
    def mask_leaves(self) -> tuple[Leaf, ...]:
        """The observation's parts that are its action mask: one flat, or one for each part of the action."""
        found = {
            leaf.path[place + 1 :]: leaf
            for leaf in spaces.leaves(self.observation_space)
            for place, key in enumerate(leaf.path)
            if key in MASK_KEYS and isinstance(leaf.space, spaces.NUMERIC)
        }
        paths = [leaf.path for leaf in self.actions if leaf.is_categorical]
        parts = [found[path] for path in paths] if found.keys() == set(paths) else list(found.values())
        return tuple(parts) if sum(leaf.size for leaf in parts) == self.mask_size else ()

    @cached_property
    def goal_leaves(self) -> tuple[tuple[int, int], ...]:
        """The places among the observations of each leaf of the achieved goal, and of the desired one."""
        places = {(leaf.path, leaf.shape): index for index, leaf in enumerate(self.given)}
        pairs = [
            (places.get(((ACHIEVED, *path[1:]), shape), -1), index)
            for (path, shape), index in places.items()
            if path[:1] == (DESIRED,)
        ]
        return tuple(pairs) if all(achieved >= 0 for achieved, _ in pairs) else ()

    def observed_mask[State](self, states: Sequence[State]) -> list[State]:
        """Those of the states that make up the mask. There are none if the policy does not see it."""
        by_path = {self.given[index].path: states[index] for index in self.seen}
        parts = [by_path[leaf.path] for leaf in self.mask_leaves if leaf.path in by_path]
        return parts if len(parts) == len(self.mask_leaves) else []

    def check_exact(self) -> None:
        """Refuses spaces whose values would be changed on their way, or whose mask would be missed."""
        self.to_json()
        for role, parts in (("observation", self.given), ("action", self.actions)):
            for name, count in collections.Counter(leaf.name for leaf in parts).items():
                if count > 1:
                    raise UsageError(f"Two parts of the {role} have keys that read as {name!r}. Rename one.")
            for leaf in parts:
                if role == "action" or leaf.is_categorical:
                    leaf.check_exact(role)
        for leaf in self.given if self.mask_size and not self.mask_leaves else ():
            if any(key in MASK_KEYS for key in leaf.path):
                raise UsageError(
                    f"{leaf.describe('observation')} must have a flag for each of the action's "
                    f"{self.mask_size} options. If it is no action mask, give it another key."
                )

    def check_fits(self, other: Spec, whose: str) -> None:
        """Refuses spaces under which a network would mean something else. Only an action's bounds matter."""

        def forms(spec: Spec) -> dict[str, list[Any]]:
            return {
                "observation": [(leaf.path, leaf.form) for leaf in spec.observations],
                "action": [
                    (leaf.path, leaf.form, leaf.is_categorical or np.float32(leaf.range).tolist())
                    for leaf in spec.actions
                ],
            }

        for role in (role for role, own in forms(self).items() if own != forms(other)[role]):
            own, others = (getattr(spec, f"{role}_space") for spec in (self, other))
            raise UsageError(f"The {role} space {own} does not fit {whose}, {others}.")

    def flatten_observations(
        self, observations: Any, terminated: np.ndarray | bool = False, are_stacked: bool = False
    ) -> Arrays:
        """One array [B, ...] for each given leaf, from B observations, or from one nest of their stacks."""
        arrays = []
        for leaf in self.given:
            try:
                if are_stacked:
                    values: Any = leaf.pick_batch(observations)
                elif leaf.path or self.has_sequences:
                    values = [leaf.pick(nest) for nest in observations]
                else:
                    values = observations
                array = np.array(
                    [np.ravel(value) for value in values]
                    if not are_stacked and _is_ragged(leaf, values)
                    else values
                )
                array = array if array.dtype.kind in "biuf" else array.astype(float)
            except UsageError:
                raise
            except (LookupError, TypeError, ValueError) as error:
                raise UsageError(
                    f"{leaf.describe('observation')} does not fit {leaf.space}: {error!r}"
                ) from None
            if array.shape[1:] != leaf.shape:
                if leaf.size != 1 or array.size != len(array):
                    raise UsageError(
                        f"{leaf.describe('observation')} has shape {array.shape[1:]}; "
                        f"its space has {leaf.shape}."
                    )
                array = array.reshape(-1, *leaf.shape)  # A plain number for one element, or the reverse.
            arrays.append(leaf.exact(array, terminated))
        return tuple(arrays)

    def nest_action(self, env_actions: Sequence[np.ndarray]) -> Any:
        """A batch of actions in the form and types of the action space."""
        if not self.actions[0].path:
            return env_actions[0].astype(self.action_space.dtype)
        typed = (
            array.astype(leaf.space.dtype) for leaf, array in zip(self.actions, env_actions, strict=True)
        )
        return spaces.assemble(self.action_space, typed)

    def split_actions(self, env_actions: Sequence[np.ndarray]) -> Sequence[Any]:
        """The same actions, one for each environment."""
        batch = self.nest_action(env_actions)
        if self.actions[0].path:
            rows = zip(*(_rows(leaf, leaf.pick(batch)) for leaf in self.actions), strict=True)
            return [spaces.assemble(self.action_space, iter(row)) for row in rows]
        return _rows(self.actions[0], batch)

    def without_choice(self, masks: np.ndarray) -> np.ndarray:
        """Which of the masks [B, mask_size] forbid every option of some choice."""
        has_option = np.logical_or.reduceat(masks, spaces.first_options(self.choices), axis=-1)
        return np.logical_not(has_option.all(axis=-1))

    def to_json(self) -> dict[str, Any]:
        rare = {
            "max_sequence_length": self.has_sequences and self.max_sequence_length,
            "critic_keys": list(self.critic_keys),
            "seats": self.seats > 1 and self.seats,
            "state_space": self.state_space is not None and spaces.to_json(self.state_space),
        }
        return {
            "observation_space": spaces.to_json(self.observation_space, self.has_sequences),
            "action_space": spaces.to_json(self.action_space),
            "ignore_keys": list(self.ignore_keys),
            "components": list(self.components),
            "stack_padding": self.stack_padding,
        } | {name: value for name, value in rare.items() if value}

    @classmethod
    def from_json(cls, description: dict[str, Any]) -> Spec:
        restored: dict[str, Any] = {
            key: spaces.from_json(value) for key, value in description.items() if key.endswith("_space")
        }
        return cls(**description | restored)


def check_keys(setting: str, keys: Sequence[str], names: set[str]) -> None:
    for key in set(keys) - names:
        raise UsageError(f"{setting}: the observation has no part {key!r}.{suggest(key, names)}")


def _is_ragged(leaf: Leaf, values: Sequence[Any]) -> bool:
    """One element may come as a number from `reset` and as an array from `step`."""
    return leaf.size == 1 and len(set(map(type, values))) > 1


def _rows(leaf: Leaf, batch: np.ndarray) -> list[Any]:
    if leaf.shape:
        return list(batch)
    # A Discrete action is a Python int, which is quick and hashable; a Box of rank 0 needs an array.
    return batch.tolist() if leaf.is_categorical else [np.asarray(value) for value in batch]
