"""Gymnasium spaces as flat lists of numeric leaves, and as JSON."""

import functools
import math
import operator
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from greenroom.core.errors import UsageError

NUMERIC = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
SMALLEST_PICTURE_SIDE = 36  # The Nature CNN leaves one pixel of this. A smaller image is a grid.
SMALLEST_IMAGE_SIDE = 12
MOST_ONE_HOT, MOST_SEATS_IN_A_DIGIT = 2048, 32
UNBOUNDED = 1e15  # Environments write the largest float where they mean no bound.


@dataclass(frozen=True)
class Leaf:
    """One array of a nested observation or action."""

    path: tuple[Hashable, ...]
    space: Any

    @property
    def name(self) -> str:
        return "/".join(map(str, self.path))

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.space.shape)

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @functools.cached_property
    def is_categorical(self) -> bool:
        return not isinstance(self.space, spaces.Box)

    @functools.cached_property
    def dtype(self) -> np.dtype:
        """The type in which an observation travels. Pixels stay bytes; networks compute in 32 bits."""
        if self.is_categorical:
            return np.dtype(np.int32)
        return np.dtype(np.uint8 if self.space.dtype in (np.uint8, np.bool_) else np.float32)

    @property
    def action_dtype(self) -> np.dtype:
        return np.dtype(np.int32 if self.is_categorical else np.float32)

    @functools.cached_property
    def choices(self) -> np.ndarray:
        """How many values each element of a categorical leaf can take."""
        if isinstance(self.space, spaces.MultiBinary):
            return np.full(self.size, 2)
        return np.ravel(self.space.n if isinstance(self.space, spaces.Discrete) else self.space.nvec)

    @functools.cached_property
    def start(self) -> np.ndarray:
        """The lowest value of each element of a categorical leaf."""
        return np.broadcast_to(getattr(self.space, "start", 0), self.shape).astype(np.int32)

    @property
    def image_axes(self) -> tuple[int, int] | None:
        """The height and width axes, if this is an image: the two largest neighbours. Others are channels."""
        shape = self.shape
        if self.is_categorical or len(shape) < (2 if self.dtype == np.uint8 else 3):
            return None
        height = max(range(len(shape) - 1), key=lambda axis: (min(shape[axis : axis + 2]), axis))
        return (height, height + 1) if min(shape[height : height + 2]) >= SMALLEST_IMAGE_SIDE else None

    @property
    def form(self) -> tuple[Any, ...]:
        """All that a network depends on."""
        categories = (self.choices.tolist(), self.start.tolist()) if self.is_categorical else ()
        return self.shape, *categories, self.image_axes and self.dtype

    @functools.cached_property
    def bounds(self) -> np.ndarray:
        """A Box's lowest and highest values."""
        return np.array([self.space.low, self.space.high], float).clip(-UNBOUNDED, UNBOUNDED)

    @property
    def range(self) -> np.ndarray:
        """The middle and the unit of a Box action, which a policy gives between -1 and 1.

        With one bound, -1 or 1 falls on it and the unit is 1. Whole numbers get equal shares of the range.
        """
        (low, high), (has_low, has_high) = self.bounds, np.abs(self.bounds) < UNBOUNDED
        middle = np.select([has_low & has_high, has_low, has_high], [(low + high) / 2, low + 1, high - 1], 0)
        unit = np.where(has_low & has_high, (high - low + (self.space.dtype.kind != "f")) / 2, 1)
        return np.array([middle, unit])

    def pick(self, nest: Any) -> Any:
        return functools.reduce(operator.getitem, self.path, nest)

    def pick_batch(self, batch: Any) -> np.ndarray:
        """From the observations of a vector environment."""
        return np.asarray(self.pick(batch))

    def describe(self, role: str) -> str:
        return f"The {role}'s part {self.name!r}" if self.path else f"The {role}"

    def exact(self, values: np.ndarray, terminated: np.ndarray | bool = False) -> np.ndarray:
        """Observations [B, ...] in the type that they travel in. What that would change is refused.

        A terminal observation is never learned from, and environments fill it with anything.
        """
        if values.dtype is self.dtype and not self.is_categorical:
            return values
        if self.dtype == np.float32:
            with np.errstate(over="ignore"):  # What becomes infinite is left out later, and counted.
                return values.astype(np.float32)
        lowest = self.start if self.is_categorical else 0
        highest = lowest + self.choices.reshape(self.shape) - 1 if self.is_categorical else 255
        fits = (values >= lowest) & (values <= highest)
        if values.dtype.kind == "f":
            fits &= values == values.round()
        if not fits.all():
            is_terminal = np.reshape(terminated, (-1, *[1] * len(self.shape)))
            if len(wrong := values[~(fits | is_terminal)]):
                raise UsageError(
                    f"{self.describe('observation')} holds {wrong[0]}, which is outside its space "
                    f"{self.space}. Correct the value, or declare a space that has it."
                )
            values = np.where(fits, values, lowest)
        return values.astype(self.dtype)

    def check_exact(self, role: str) -> None:
        """Refuses a space that 32 bits cannot tell apart."""
        if self.is_categorical:
            start = np.asarray(getattr(self.space, "start", 0), float)
            is_exact = (np.abs(start.ravel()) + self.choices < 2**31).all()
        else:
            low, high = (bound.astype(float) for bound in (self.space.low, self.space.high))
            nearest_zero = np.abs(np.clip(0, low, high))
            is_bounded = np.maximum(np.abs(low), np.abs(high)) < UNBOUNDED
            is_whole = self.space.dtype.kind != "f"
            # Whole numbers must all be within reach, and a range of others must have a thousand values or so.
            is_exact = np.where(
                is_bounded,
                np.maximum(-low, high) <= 2**24
                if is_whole
                else (nearest_zero <= 2**14 * (high - low)) | (low == high),
                nearest_zero <= 2**14,
            ).all()
        if not is_exact:
            raise UsageError(
                f"{self.describe(role)} has the space {self.space}, whose values 32 bits cannot tell apart. "
                "Declare a range that is smaller or nearer to 0, and convert within the environment."
            )


@dataclass(frozen=True)
class Entities(Leaf):
    """A Sequence as a Box [length, 1 + features]. A row is 1 and an element, or else zeros."""

    sequence: spaces.Sequence

    @classmethod
    def of(cls, leaf: Leaf, length: int) -> Leaf:
        """Any other leaf is returned as it is."""
        if not isinstance(leaf.space, spaces.Sequence):
            return leaf
        if not all(isinstance(part.space, NUMERIC) for part in leaves(leaf.space.feature_space)):
            return leaf
        return cls(
            leaf.path,
            spaces.Box(-np.inf, np.inf, (length, 1 + spaces.flatdim(leaf.space.feature_space))),
            leaf.space,
        )

    @functools.cached_property
    def parts(self) -> tuple[Leaf, ...]:
        return tuple(leaves(self.sequence.feature_space))

    def pick(self, nest: Any) -> np.ndarray:
        return self._rows(super().pick(nest))

    def pick_batch(self, batch: Any) -> np.ndarray:
        return np.array([self._rows(elements) for elements in super().pick(batch)])

    def _rows(self, elements: Any) -> np.ndarray:
        columns = []
        for part in self.parts:
            values = np.asarray(
                part.pick(elements) if self.sequence.stack else [part.pick(one) for one in elements]
            )
            values = part.exact(values.reshape(len(values), *part.shape)).reshape(len(values), part.size)
            if part.is_categorical and not isinstance(part.space, spaces.MultiBinary):
                places = values - part.start.ravel() + first_options(part.choices)
                values = (places[..., None] == np.arange(part.choices.sum())).any(axis=1)
            columns.append(values)
        if (count := len(columns[0])) > self.shape[0]:
            raise UsageError(
                f"{self.describe('observation')} has {count} elements, "
                f"and max_sequence_length is {self.shape[0]}. Raise it."
            )
        rows = np.zeros(self.shape, np.float32)
        rows[:count, 0], rows[:count, 1:] = 1, np.concatenate(columns, axis=1)
        return rows


class Seat(Leaf):
    """Which of a policy's agents it is."""

    @property
    def base(self) -> int:
        """Many are coded as two digits, or each agent's step would cost more the more agents there are."""
        seats = int(self.space.n)
        return seats if seats <= MOST_SEATS_IN_A_DIGIT else math.isqrt(seats - 1) + 1


def first_options(choices: np.ndarray) -> np.ndarray:
    """Where each choice begins, when the options of all lie end to end."""
    return (choices.cumsum() - choices).astype(np.int32)


def leaves(space: spaces.Space, ignore: Collection[str] = (), path: tuple = ()) -> Iterator[Leaf]:
    """Every leaf in the space's own order, numeric or not, but those at or under an ignored name."""
    here = Leaf(path, space)
    if path and here.name in ignore:
        return
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, child in children:
            yield from leaves(child, ignore, (*path, key))
    else:
        yield here


def part_names(space: spaces.Space) -> set[str]:
    """Those of its leaves, and of the nests that hold them."""
    paths = [leaf.path for leaf in leaves(space)]
    return {"/".join(map(str, path[:end])) for path in paths for end in range(1, len(path) + 1)}


def assemble(space: spaces.Space, values: Iterator[Any]) -> Any:
    """The nest of the space's form that holds the values, given in the order of `leaves`."""
    if isinstance(space, spaces.Dict):
        return {key: assemble(child, values) for key, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(assemble(child, values) for child in space)
    return next(values)


def to_json(space: spaces.Space, with_sequences: bool = False) -> dict[str, Any]:
    """A space that is not numeric is only ever ignored, so only its place is kept."""
    if isinstance(space, spaces.Dict):
        return {
            "type": "Dict",
            "spaces": [[_key_to_json(key), to_json(child, with_sequences)] for key, child in space.items()],
        }
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [to_json(child, with_sequences) for child in space]}
    if isinstance(space, spaces.Box):
        bounds = {"low": _compact(space.low), "high": _compact(space.high)}
        return {"type": "Box", "shape": list(space.shape), "dtype": str(space.dtype), **bounds}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start), "dtype": str(space.dtype)}
    if isinstance(space, spaces.MultiDiscrete):
        arrays = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
        return {"type": "MultiDiscrete", "dtype": str(space.dtype), **arrays}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    if with_sequences and isinstance(space, spaces.Sequence):
        return {"type": "Sequence", "space": to_json(space.feature_space), "stack": space.stack}
    return {"type": "Space"}


def from_json(description: dict[str, Any]) -> spaces.Space:
    arguments = dict(description)
    kind = arguments.pop("type")
    if kind == "Dict":
        return spaces.Dict([(_key_from_json(key), from_json(child)) for key, child in arguments["spaces"]])
    if kind == "Tuple":
        return spaces.Tuple(map(from_json, arguments["spaces"]))
    if kind == "Sequence":
        return spaces.Sequence(from_json(arguments["space"]), stack=arguments["stack"])
    if kind == "Box":
        for bound in ("low", "high"):
            arguments[bound] = np.full(arguments["shape"], arguments[bound], arguments["dtype"])
    return {space.__name__: space for space in (*NUMERIC, spaces.Space)}[kind](**arguments)


def _key_to_json(key: Any) -> Any:
    if isinstance(key, tuple):
        return list(map(_key_to_json, key))
    if not isinstance(key, str | int | float | np.number | None):
        raise UsageError(f"A Dict space has the key {key!r}. Keys must be text, numbers or tuples of them.")
    return key.item() if isinstance(key, np.generic) else key


def _key_from_json(key: Any) -> Any:
    return tuple(map(_key_from_json, key)) if isinstance(key, list) else key


def _compact(bound: np.ndarray) -> float | Sequence[Any]:
    return bound.flat[0].item() if bound.size and (bound == bound.flat[0]).all() else bound.tolist()
