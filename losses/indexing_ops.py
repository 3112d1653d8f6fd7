"""Picking and averaging along the action axis, safely beside the -inf of illegal actions."""

from collections.abc import Callable

import tensorflow as tf

from greenroom.losses.arguments import TensorLike, checked, no_autograph
from greenroom.losses.masking import Mask, keep


@no_autograph
def batched_index(values: TensorLike, indices: TensorLike, keepdims: bool | None = None) -> tf.Tensor:
    """Returns values[..., indices[...]] for `values` [..., A] and `indices` [...]; 0 if out of range."""
    with checked("batched_index") as check:
        picked = pick(check.tensor("values", values, "*A"), check.integers("indices", indices, "*"))
        return picked[..., None] if keepdims else picked


def pick(values: tf.Tensor, indices: tf.Tensor, axis: int = -1) -> tf.Tensor:
    """`batched_index` for checked tensors; `indices` may have only the leading axes of `values`."""
    if indices.shape.rank == 0:
        # Without a batch axis, a gather's gradient would be sparse.
        return pick(values[None], indices[None], axis % values.shape.rank + 1)[0]
    in_range = tf.clip_by_value(indices, 0, tf.shape(values)[axis] - 1)
    picked = tf.gather(values, in_range, axis=axis % values.shape.rank, batch_dims=indices.shape.rank)
    return keep(in_range == indices, picked)


@tf.custom_gradient
def expectation(
    probs: tf.Tensor, values: tf.Tensor
) -> tuple[tf.Tensor, Callable[..., tuple[tf.Tensor, ...]]]:
    """Returns the sum of probs * values over the last axis, where a value of probability 0 may be -inf.

    Selecting would cost XLA a pass over memory, so the sum clamps, and only the gradient selects.
    """

    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
        upstream = upstream[..., None]
        return tuple(upstream * keep(tf.math.is_finite(factor), factor) for factor in (values, probs))

    return tf.reduce_sum(probs * tf.maximum(values, values.dtype.min), -1), gradient


def action_log_probs(logits: tf.Tensor, actions: tf.Tensor, valid: Mask = None) -> tf.Tensor:
    return keep(valid, pick(tf.nn.log_softmax(keep(valid, logits)), actions))


def softmax_entropy(logits: tf.Tensor, valid: Mask = None) -> tf.Tensor:
    log_probs = tf.nn.log_softmax(keep(valid, logits))
    return keep(valid, -expectation(tf.exp(log_probs), log_probs))
