"""NumPy arrays to and from the protocol's `Array`."""

import math

import numpy as np

from greenroom.core.errors import UsageError
from greenroom.protos.greenroom_pb2 import Array

DTYPES = {name: np.dtype(name).newbyteorder("<") for name in ("float32", "int32", "uint8", "bool")}
NAMES = {dtype.type: name for name, dtype in DTYPES.items()}  # Quicker than dtype.name.


def encode(array: np.ndarray, into: Array | None = None) -> Array:
    """Filling a field of its message, `into`, saves a copy."""
    name = NAMES.get(array.dtype.type)
    if name is None:
        raise UsageError(f"An array of {array.dtype} cannot be sent, only one of {', '.join(DTYPES)}.")
    message = Array() if into is None else into
    message.dtype, message.data = name, array.astype(DTYPES[name], copy=False).tobytes()
    message.shape[:] = array.shape
    return message


def decode(message: Array, field: str = "The array") -> np.ndarray:
    """A read-only array. An error names the `field`."""
    dtype, shape, data = DTYPES.get(message.dtype), message.shape[:], message.data
    if dtype is None:
        raise UsageError(f"{field} has dtype {message.dtype[:20]!r}, which is none of {', '.join(DTYPES)}.")
    if len(shape) > 32:
        raise UsageError(f"{field} has {len(shape)} axes.")
    try:
        array = np.frombuffer(data, dtype).reshape(shape)
    except ValueError:
        raise UsageError(
            f"{field} has {len(data)} bytes of data, but {dtype} of shape {shape} "
            f"takes {math.prod(shape) * dtype.itemsize}."
        ) from None
    if dtype.kind == "b" and data.translate(None, b"\0\1"):
        raise UsageError(f"{field} holds a bool that is neither 0 nor 1.")
    return array
