"""Regression of a prediction on a fixed target, which the value losses share."""

from typing import NamedTuple

import tensorflow as tf

from greenroom.losses.base_ops import LossOutput
from greenroom.losses.masking import Mask, keep


class TDExtra(NamedTuple):
    target: tf.Tensor
    td_error: tf.Tensor


def regress(prediction: tf.Tensor, target: tf.Tensor, valid: Mask = None) -> LossOutput:
    """Returns half the squared error. `target` gets no gradient, and must be 0 at padding."""
    target = tf.stop_gradient(target)
    td_error = target - keep(valid, prediction)
    return LossOutput(0.5 * tf.square(td_error), TDExtra(target, td_error))
