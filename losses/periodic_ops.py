"""Running an operation on every n-th call."""

import math
from collections.abc import Callable

import tensorflow as tf

from greenroom.losses.arguments import TensorLike, checked, no_autograph


@no_autograph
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
            reached `period`. Only a TensorFlow 1 graph can do without: it gets one that is due at once.
    """
    with checked("periodically", name) as check:
        check.require(callable(body), "body must be callable")
        check.require_between("period", period, 0, math.inf)
        if period is None:
            return tf.constant(False)
        if counter is None:
            in_v1_graph = not tf.compat.v1.executing_eagerly_outside_functions()
            check.require(in_v1_graph, "needs a counter to remember its calls, such as tf.Variable(period)")
            counter = tf.Variable(tf.int64.max, trainable=False, dtype=tf.int64, name="counter")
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
