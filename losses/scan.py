"""The discounted scan behind every recurrence in the package.

A loop is cheap only where XLA compiles it for a CPU; everywhere else each turn launches kernels. But a
step y -> x + d * y is an affine map, and affine maps compose. So elsewhere the scan composes blocks
of steps, scans the much shorter sequence of blocks, and fills the blocks in: linear work in a graph
of logarithmic size.
"""

from collections.abc import Callable

import tensorflow as tf

from greenroom.losses.arguments import compiling_for_a_cpu
from greenroom.losses.base_ops import best_effort_shape
from greenroom.losses.masking import shift

_BLOCK = 8


def discounted(decay: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    """Returns decay * value, and 0 where decay is 0 even if the value is NaN or infinite."""
    return tf.math.multiply_no_nan(value, decay)


def backward_scan(sequence: tf.Tensor, decay: tf.Tensor) -> tf.Tensor:
    """Returns y[t] = sequence[t] + decay[t] * y[t + 1], with y = 0 past the end.

    `decay` has the rank and the length of `sequence` and broadcasts against it.
    """
    length = sequence.shape[0]
    if length is not None and length <= 1:
        return sequence
    if length is None or compiling_for_a_cpu():
        return _loop(sequence, tf.broadcast_to(decay, tf.shape(sequence)))
    return _blocked(sequence, decay, length)


@tf.custom_gradient
def _loop(sequence: tf.Tensor, decay: tf.Tensor) -> tuple[tf.Tensor, Callable[..., tuple[tf.Tensor, ...]]]:
    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
        # TensorFlow's own gradient of a loop cannot leave XLA, so no order of derivative may reach it.
        adjoint = _loop(upstream[::-1], shift(decay[::-1]))[::-1]
        return adjoint, adjoint * shift(_loop(sequence, decay))

    start = tf.zeros(tf.shape(sequence)[1:], sequence.dtype)
    sums = tf.scan(lambda later, step: _step(step[0], step[1], later), (sequence, decay), start, reverse=True)
    return sums, gradient


def _blocked(sequence: tf.Tensor, decay: tf.Tensor, length: int) -> tf.Tensor:
    if length <= _BLOCK:
        terms, decays = tf.unstack(sequence, length), tf.unstack(decay, length)
        return tf.stack(_unroll(terms[:-1], decays[:-1], terms[-1]))

    terms, decays = _blocks(sequence, length), _blocks(decay, length)
    block_sum = _unroll(terms[:-1], decays[:-1], terms[-1])[0]
    block_decay = decays[-1]
    for earlier in reversed(decays[:-1]):
        block_decay = discounted(earlier, block_decay)
    block_starts = _blocked(block_sum, block_decay, -(-length // _BLOCK))
    rest = _unroll(terms[1:], decays[1:], shift(block_starts))[:-1]
    padded_shape = [length + -length % _BLOCK, *best_effort_shape(sequence)[1:]]
    return tf.reshape(tf.stack([block_starts, *rest], axis=1), padded_shape)[:length]


def _step(term: tf.Tensor, decay: tf.Tensor, later: tf.Tensor) -> tf.Tensor:
    return term + discounted(decay, later)


def _unroll(terms: list[tf.Tensor], decays: list[tf.Tensor], last: tf.Tensor) -> list[tf.Tensor]:
    """Runs the recurrence back from `last`; the results are in time order and end with `last`."""
    results = [last]
    for term, decay in zip(reversed(terms), reversed(decays), strict=True):
        results.append(_step(term, decay, results[-1]))
    return results[::-1]


def _blocks(sequence: tf.Tensor, length: int) -> list[tf.Tensor]:
    """Returns the first step of every block, then the second step of every block, and so on."""
    trailing = best_effort_shape(sequence)[1:]
    if missing := -length % _BLOCK:
        sequence = tf.pad(sequence, [[0, missing]] + [[0, 0]] * len(trailing))
    return tf.unstack(tf.reshape(sequence, [(length + missing) // _BLOCK, _BLOCK, *trailing]), axis=1)
