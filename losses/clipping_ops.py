"""The Huber loss."""

import math

import tensorflow as tf

from greenroom.losses.arguments import TensorLike, checked, no_autograph


@no_autograph
def huber_loss(
    input_tensor: TensorLike, quadratic_linear_boundary: TensorLike, name: str | None = None
) -> tf.Tensor:
    """Returns x² / 2 where |x| ≤ δ and δ * (|x| - δ / 2) beyond, so the gradient is x clipped to ±δ."""
    with checked("huber_loss", name) as check:
        check.require_between("quadratic_linear_boundary", quadratic_linear_boundary, 0, math.inf)
        size = tf.abs(check.floats("input_tensor", input_tensor, "*"))
        boundary = check.floats("quadratic_linear_boundary", quadratic_linear_boundary, "")
        within = tf.minimum(size, boundary)
        return within * (size - 0.5 * within)
