"""What a run knows about its environment, and the passage between its values and flat arrays."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
from gymnasium import Space

from greenroom.core import spaces
from greenroom.core.errors import UsageError, suggest
from greenroom.core.spaces import Leaf

Arrays = tuple[np.ndarray, ...]


@dataclasses.dataclass(frozen=True)
class Spec:
    observation_space: Space
    action_space: Space
    ignore_keys: Sequence[str] = ()
    components: Sequence[str] = ("reward",)
    # Set where an observation is a stack of the last frames: what fills it when an episode starts.
    stack_padding: Literal["zeros", "repeat"] | None = None
    # Whether a step mostly waits, as for a simulator in another process. It only steers the default actors.
    steps_wait: bool = dataclasses.field(default=False, compare=False)

    def __post_init__(self) -> None:
        paths = [leaf.path for leaf in spaces.leaves(self.observation_space)]
        names = {"/".join(map(str, path[:end])) for path in paths for end in range(1, len(path) + 1)}
        for key in set(self.ignore_keys) - names:
            raise UsageError(f"ignore_keys: the observation has no part {key!r}.{suggest(key, names)}")
        for role, parts in (("observation", self.observations), ("action", self.actions)):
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
    def observations(self) -> tuple[Leaf, ...]:
        return tuple(spaces.leaves(self.observation_space, self.ignore_keys))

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

    @property
    def has_images(self) -> bool:
        return any(leaf.image_axes for leaf in self.observations)

    def flatten_observations(self, observations: Sequence[Any]) -> Arrays:
        """One array [B, ...] for each leaf, from B observations."""
        arrays = []
        for leaf in self.observations:
            part = f"observation's part {leaf.name!r}" if leaf.path else "observation"
            try:
                values = [leaf.pick(nest) for nest in observations] if leaf.path else observations
                arrays.append(np.array(values, leaf.dtype))
            except (LookupError, TypeError, ValueError) as error:
                raise UsageError(f"The {part} does not fit {leaf.space}: {error!r}") from None
            if arrays[-1].shape[1:] != leaf.shape:
                raise UsageError(f"The {part} has shape {arrays[-1].shape[1:]}; its space has {leaf.shape}.")
        return tuple(arrays)

    def nest_action(self, env_actions: Sequence[np.ndarray]) -> Any:
        """A batch of actions in the form and types of the action space."""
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

    def flatten_mask(self, mask: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
        """Flags [*batch, mask_size], from one flat array or a nest in the action's form."""
        if not isinstance(mask, np.ndarray):
            mask = np.concatenate(self._mask_parts(mask, batch), axis=-1)
        flags = mask.astype(bool).reshape(*batch, -1)
        if flags.shape[-1] != self.mask_size:
            raise UsageError(
                f"action_mask has {flags.shape[-1]} flags, but the action has {self.mask_size} options."
            )
        return flags

    def _mask_parts(self, mask: Any, batch: tuple[int, ...]) -> list[np.ndarray]:
        def arrays(part: Any) -> list[np.ndarray]:
            if isinstance(part, list | tuple) and not all(map(np.isscalar, part)):
                return [array for item in part for array in arrays(item)]
            return [np.reshape(part, (*batch, -1))]

        nested = self.actions[0].path and isinstance(mask, Mapping | tuple)
        if not nested or (isinstance(mask, tuple) and all(map(np.isscalar, mask))):
            return arrays(mask)
        keys = {leaf.path[0] for leaf in self.actions}
        for key in set(mask) - keys if isinstance(mask, Mapping) else ():
            raise UsageError(
                f"action_mask has the key {key!r}, and the action has not.{suggest(str(key), map(str, keys))}"
            )
        parts: list[np.ndarray] = []
        for leaf in self.actions:
            if leaf.is_categorical:
                try:
                    part = leaf.pick(mask)
                except (LookupError, TypeError):
                    part = None
                parts += [np.ones((*batch, leaf.choices.sum()))] if part is None else arrays(part)
        return parts

    def without_choice(self, masks: np.ndarray) -> np.ndarray:
        """Which of the masks [B, mask_size] forbid every option of some choice."""
        has_option = np.logical_or.reduceat(masks, self.choices.cumsum() - self.choices, axis=-1)
        return np.logical_not(has_option.all(axis=-1))

    def to_json(self) -> dict[str, Any]:
        return {
            "observation_space": spaces.to_json(self.observation_space),
            "action_space": spaces.to_json(self.action_space),
            "ignore_keys": list(self.ignore_keys),
            "components": list(self.components),
            "stack_padding": self.stack_padding,
        }

    @classmethod
    def from_json(cls, description: dict[str, Any]) -> "Spec":
        restored: dict[str, Any] = {
            key: spaces.from_json(description[key]) for key in ("observation_space", "action_space")
        }
        return cls(**description | restored)


def _rows(leaf: Leaf, batch: np.ndarray) -> list[Any]:
    if leaf.shape:
        return list(batch)
    # A Discrete action is a Python int, which is quick and hashable; a Box of rank 0 needs an array.
    return batch.tolist() if leaf.is_categorical else [np.asarray(value) for value in batch]
