"""The one rule for padding: which entries of a sequence count, and where its traces end.

Masks select and never multiply, so NaN in a dropped entry reaches neither values nor gradients.
A mask of None keeps everything.
"""

import tensorflow as tf

type Mask = tf.Tensor | None


def pad_rank(tensor: tf.Tensor, rank: int) -> tf.Tensor:
    """Appends axes of size one, so that `tensor` broadcasts along its leading axes."""
    for _ in range(rank - tensor.shape.rank):
        tensor = tf.expand_dims(tensor, -1)
    return tensor


def keep(mask: Mask, values: tf.Tensor, fill: float = 0) -> tf.Tensor:
    """Returns `values` where `mask`, which has their leading axes, is true and `fill` elsewhere."""
    if mask is None:
        return values
    return tf.where(pad_rank(mask, values.shape.rank), values, tf.constant(fill, values.dtype))


def both(first: Mask, second: Mask) -> Mask:
    if first is None or second is None:
        return second if first is None else first
    return first & second


def bootstrapping(valid: Mask, pcontinues: tf.Tensor) -> Mask:
    """The steps that look at their successor: real ones that did not end the episode."""
    return None if valid is None else keep(valid, pcontinues) != 0


def followed(valid: Mask, sequence: tf.Tensor) -> tf.Tensor:
    """The steps that a trace runs through: real ones whose next step is real too."""
    if valid is None:
        length = tf.shape(sequence)[0]
        return tf.range(1, length + 1) < length
    return valid & shift(valid)


def shift(sequence: tf.Tensor, steps: int = 1) -> tf.Tensor:
    """Moves row t + steps to row t and fills the end with zeros."""
    return tf.pad(sequence, [[0, steps]] + [[0, 0]] * (sequence.shape.rank - 1))[steps:]


def successors(values: tf.Tensor, bootstrap_value: tf.Tensor) -> tf.Tensor:
    """Moves row t + 1 to row t and ends with `bootstrap_value`."""
    return tf.concat([values[1:], tf.expand_dims(bootstrap_value, 0)], 0)
