"""An auxiliary task: learn which actions change which part of an image (Jaderberg et al., 2017)."""

import keras
import tensorflow as tf

from greenroom import losses
from greenroom.core.rollout import Rollout
from greenroom.core.spec import Spec
from greenroom.learner.algorithm import Tensors
from greenroom.learner.encoders import Inputs
from greenroom.learner.networks import dense, over_time

CELLS_A_SIDE = 8
DISCOUNT = 0.9


class PixelControl(keras.Layer):
    """Has no weights and no loss at a scale of 0. It watches the first image."""

    def __init__(self, spec: Spec, width: int, scale: float) -> None:
        super().__init__()
        self._scale = scale
        if self._scale:
            self._index, leaf = next(pair for pair in enumerate(spec.observations) if pair[1].image_axes)
            sides = [leaf.shape[axis] for axis in leaf.image_axes or ()]
            self._cell_size = min(sides) // CELLS_A_SIDE
            self._rows, self._columns = (side // self._cell_size for side in sides)
            self.head = dense(width, self._rows * self._columns * spec.mask_size, gain=0.1)

    def terms(self, inputs: Inputs, features: tf.Tensor, rollout: Rollout) -> Tensors:
        if not self._scale:
            return {}
        values = tf.reshape(self.head(features), [features.shape[0], self._rows, self._columns, -1])
        loss, _ = losses.pixel_control_loss(
            over_time(tf.cast(inputs[self._index], tf.float32), rollout),
            rollout.actions[0],
            over_time(values, rollout),
            self._cell_size,
            DISCOUNT * rollout.discounts,
            scale=1.0,
            weights=rollout.weights,
        )
        return {
            "pixel_control": self._scale * tf.reduce_sum(loss) / tf.maximum(tf.reduce_sum(rollout.weights), 1)
        }
