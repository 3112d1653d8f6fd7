"""Adam (Kingma and Ba, 2015) on one flat vector."""

import tensorflow as tf

FIRST_DECAY, SECOND_DECAY = 0.9, 0.999
EPSILON = 1e-5


def adam_step(
    weights: tf.Tensor,
    first: tf.Tensor,
    second: tf.Tensor,
    gradient: tf.Tensor,
    rate: tf.Tensor,
    step: tf.Tensor,
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The weights and both moments after the step, which counts from 1."""
    first_bias, second_bias = (
        1 - decay ** tf.cast(step, tf.float32) for decay in (FIRST_DECAY, SECOND_DECAY)
    )
    first = FIRST_DECAY * first + (1 - FIRST_DECAY) * gradient
    second = SECOND_DECAY * second + (1 - SECOND_DECAY) * tf.square(gradient)
    return weights - rate / first_bias * first / (tf.sqrt(second / second_bias) + EPSILON), first, second
