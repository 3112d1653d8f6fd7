"""The result type of every loss, and two helpers for shapes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from greenroom.losses.arguments import TensorLike


class LossOutput(NamedTuple):
    """A loss that is not reduced over the batch, and a named tuple of its by-products."""

    loss: tf.Tensor
    extra: Any


def best_effort_shape(tensor: TensorLike, with_rank: int | None = None) -> list[int | tf.Tensor]:
    """Returns the size of each axis: an int where it is known, otherwise a scalar tensor."""
    tensor = tf.convert_to_tensor(tensor)
    shape = tensor.shape if with_rank is None else tensor.shape.with_rank(with_rank)
    if shape.rank is None:
        raise ValueError("best_effort_shape: the rank of tensor is unknown, so with_rank is needed")
    return [tf.shape(tensor)[axis] if size is None else size for axis, size in enumerate(shape)]


def assert_rank_and_shape_compatibility(tensors: Sequence[TensorLike], rank: int) -> None:
    """Raises ValueError unless all `tensors` can have one shape of rank `rank`."""
    if not tensors:
        raise ValueError("assert_rank_and_shape_compatibility: tensors is empty")
    common = tf.TensorShape([None] * rank)
    for index, tensor in enumerate(tensors):
        shape = tf.convert_to_tensor(tensor).shape
        if not common.is_compatible_with(shape):
            raise ValueError(
                f"assert_rank_and_shape_compatibility: tensors[{index}] has shape {shape}, expected {common}"
            )
        common = common.merge_with(shape)
