"""Gymnasium spaces as flat lists of numeric leaves, and as JSON."""

import functools
import operator
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

NUMERIC = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
SMALLEST_IMAGE_SIDE = 12
UNBOUNDED = 1e15  # Environments write the largest float where they mean no bound.


@dataclass(frozen=True)
class Leaf:
    """One array of a nested observation or action."""

    path: tuple[str | int, ...]
    space: Any

    @property
    def name(self) -> str:
        return "/".join(map(str, self.path))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.space.shape)

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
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

    @property
    def choices(self) -> np.ndarray:
        """How many values each element of a categorical leaf can take."""
        if isinstance(self.space, spaces.MultiBinary):
            return np.full(self.size, 2)
        return np.ravel(self.space.n if isinstance(self.space, spaces.Discrete) else self.space.nvec)

    @property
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

    def pick(self, nest: Any) -> Any:
        return functools.reduce(operator.getitem, self.path, nest)


def leaves(space: spaces.Space, ignore: Collection[str] = (), path: tuple = ()) -> Iterator[Leaf]:
    """Every leaf in the space's own order, numeric or not, but those at or under an ignored name."""
    here = Leaf(path, space)
    if here.name in ignore:
        return
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, child in children:
            yield from leaves(child, ignore, (*path, key))
    else:
        yield here


def assemble(space: spaces.Space, values: Iterator[Any]) -> Any:
    """The nest of the space's form that holds the values, given in the order of `leaves`."""
    if isinstance(space, spaces.Dict):
        return {key: assemble(child, values) for key, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(assemble(child, values) for child in space)
    return next(values)


def to_json(space: spaces.Space) -> dict[str, Any]:
    """A space that is not numeric is only ever ignored, so only its place is kept."""
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": [[key, to_json(child)] for key, child in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [to_json(child) for child in space]}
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
    return {"type": "Space"}


def from_json(description: dict[str, Any]) -> spaces.Space:
    arguments = dict(description)
    kind = arguments.pop("type")
    if kind == "Dict":
        return spaces.Dict([(key, from_json(child)) for key, child in arguments["spaces"]])
    if kind == "Tuple":
        return spaces.Tuple(map(from_json, arguments["spaces"]))
    if kind == "Box":
        for bound in ("low", "high"):
            arguments[bound] = np.full(arguments["shape"], arguments[bound], arguments["dtype"])
    return {space.__name__: space for space in (*NUMERIC, spaces.Space)}[kind](**arguments)


def _compact(bound: np.ndarray) -> float | Sequence[Any]:
    return bound.flat[0].item() if bound.size and (bound == bound.flat[0]).all() else bound.tolist()
