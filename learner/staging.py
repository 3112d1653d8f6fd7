"""Moves arrays to a learner's device without holding up the thread that updates."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from greenroom.learner.deferred import tf


def to_device(arrays: Iterable[Any], device: str) -> list[Any]:
    """TensorFlow holds the GIL while it makes a tensor on a GPU, but not while an operation copies one."""
    if device == "CPU":
        with tf.device(device):
            return list(map(tf.constant, arrays))
    with tf.device("CPU:0"):
        tensors = [array if tf.is_tensor(array) else tf.constant(array) for array in arrays]
    with tf.device(device):
        return list(map(tf.identity, tensors))


def concatenate(arrays: Sequence[Any], axis: int, out: np.ndarray | None = None) -> Any:
    """What is on a device stays there."""
    if isinstance(arrays[0], np.ndarray):
        return np.concatenate(arrays, axis, out=out)
    with tf.device(arrays[0].device):
        return tf.concat(arrays, axis)


def unstack(array: Any) -> Iterable[Any]:
    if isinstance(array, np.ndarray):
        return array
    with tf.device(array.device):
        return tf.unstack(array)
