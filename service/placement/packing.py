"""Packs a message into bytes, since Ray's own serialising of each argument is half the cost of a call."""

import io
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np
import ray

LARGE_BYTES = 50_000
ARRAY, OTHER = range(2)


class _Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.arrays: list[np.ndarray] = []
        self.others: list[Any] = []

    def persistent_id(self, value: Any) -> tuple[int, int] | None:
        if isinstance(value, np.ndarray) and value.nbytes >= LARGE_BYTES:
            self.arrays.append(value)
            return ARRAY, len(self.arrays) - 1
        if isinstance(value, (ray.ObjectRef, ray.actor.ActorHandle)):
            self.others.append(value)
            return OTHER, len(self.others) - 1
        return None


def pack(message: Any) -> list[Any]:
    """A call's arguments. Left to Ray are references, which it counts, and large arrays, which it shares."""
    packer = _Packer(file := io.BytesIO())
    packer.dump(message)
    return [file.getvalue(), *packer.others, *[packer.arrays] * bool(packer.arrays)]


def unpack(packed: bytes, apart: Sequence[Any]) -> Any:
    unpickler = pickle.Unpickler(io.BytesIO(packed))
    unpickler.persistent_load = lambda place: (apart[-1] if place[0] == ARRAY else apart)[place[1]]  # type: ignore[method-assign]
    return unpickler.load()
