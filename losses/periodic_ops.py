"""Running an operation on every n-th call."""

import math
from collections.abc import Callable

import tensorflow as tf

from greenroom.losses.arguments import TensorLike, checked


def periodically(
    body: Callable[[], object],
    period: TensorLike | None,
    counter: tf.Variable | None = None,
    name: str = "periodically",
) -> tf.Tensor:
    """Runs `body` once in `period` calls, and returns whether it ran.

    Args:
        body: takes no arguments; its result is not used.
        period: an integer. With 0 or None, `body` never runs.
        counter: an integer variable that counts the calls since `body` ran. `body` is due when it has
            reached `period`. A graph can do without: it gets its own, due on the first call.
    """
    with checked("periodically", name) as check:
        check.require(callable(body), "body must be callable")
        check.require_between("period", period, 0, math.inf)
        if period is None:
            return tf.constant(False)
        if counter is None:
            check.require(
                not tf.executing_eagerly(), "eager execution needs a counter variable to remember the calls"
            )
            counter = _graph_counter()
        count = tf.convert_to_tensor(counter)
        period = tf.cast(check.integers("period", period, ""), count.dtype)

        def run() -> tf.Tensor:
            results = tf.nest.flatten(body())
            with tf.control_dependencies(
                [each for each in results if tf.is_tensor(each) or isinstance(each, tf.Operation)]
            ):
                return tf.ones_like(count)

        due = (period > 0) & (count >= period)
        # Without a period to reset it, counting on could overflow.
        count = tf.cond(due, run, lambda: count + tf.cast(count < period, count.dtype))
        with tf.control_dependencies([counter.assign(count)]):
            return tf.identity(due)


def _graph_counter() -> tf.Variable:
    with tf.init_scope():
        counter = tf.Variable(tf.int64.max, trainable=False, dtype=tf.int64, name="counter")
    # A traced function holds its variables only weakly.
    tf.compat.v1.add_to_collection("periodic_counters", counter)
    return counter
