"""Picking and averaging along the action axis, safely beside the -inf of illegal actions."""

import tensorflow as tf

from greenroom.losses.arguments import TensorLike, checked
from greenroom.losses.masking import Mask, keep, pad_rank


def batched_index(values: TensorLike, indices: TensorLike, keepdims: bool | None = None) -> tf.Tensor:
    """Returns values[..., indices[...]] for `values` [..., A] and `indices` [...]; 0 if out of range."""
    with checked("batched_index") as check:
        picked = pick(check.tensor("values", values, "*A"), check.integers("indices", indices, "*"))
        return picked[..., None] if keepdims else picked


def pick(values: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """`batched_index` for checked tensors; `indices` may have only the leading axes of `values`."""
    chosen = pad_rank(indices[..., None], values.shape.rank) == tf.range(tf.shape(values)[-1])
    return tf.reduce_sum(tf.where(chosen, values, tf.zeros([], values.dtype)), -1)


def expectation(probs: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """Returns the sum of probs * values over the last axis, without the impossible infinite values."""
    impossible = (probs == 0) & tf.math.is_inf(values)
    return tf.reduce_sum(probs * tf.where(impossible, tf.zeros([], values.dtype), values), -1)


def action_log_probs(logits: tf.Tensor, actions: tf.Tensor, valid: Mask = None) -> tf.Tensor:
    return keep(valid, pick(tf.nn.log_softmax(keep(valid, logits)), actions))


def softmax_entropy(logits: tf.Tensor, valid: Mask = None) -> tf.Tensor:
    log_probs = tf.nn.log_softmax(keep(valid, logits))
    return keep(valid, -expectation(tf.exp(log_probs), log_probs))
