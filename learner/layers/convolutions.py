"""The convolutional networks for images."""

import keras
import tensorflow as tf

from greenroom.core.spaces import SMALLEST_PICTURE_SIDE

NATURE_CONVOLUTIONS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # Filters, size and stride.
GRID_CONVOLUTIONS = ((16, 3, 1), (32, 3, 2))


class Convolution(keras.layers.Conv2D):
    is_planar = False  # Whether its images came with their channels first.

    def convolution_op(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        """In the update, where the batch has a fixed size, each stride's block of pixels becomes one pixel.

        With few channels, tensor cores idle, and for a large batch oneDNN takes minutes over the gradient.
        """
        size, _, channels, filters = kernel.shape
        stride = self.strides[0]
        if inputs.shape[0] is None or channels >= filters // 2 or stride == 1 or size % stride:
            return super().convolution_op(inputs, kernel)
        rows, columns = (side // stride for side in inputs.shape[1:3])
        inputs = inputs[:, : rows * stride, : columns * stride]
        kernel = tf.reshape(kernel, [size // stride, stride, size // stride, stride, channels, filters])
        if self.is_planar:  # The first transposition undoes the preprocessor's, so neither is run.
            planes = tf.reshape(
                tf.transpose(inputs, [0, 3, 1, 2]), [-1, channels, rows, stride, columns, stride]
            )
            blocks, kernel = (
                tf.transpose(planes, [0, 2, 4, 1, 3, 5]),
                tf.transpose(kernel, [0, 2, 4, 1, 3, 5]),
            )
        else:  # As space_to_depth, which takes several times as long.
            strips = tf.reshape(inputs, [-1, stride, columns, stride * channels])
            blocks, kernel = tf.transpose(strips, [0, 2, 1, 3]), tf.transpose(kernel, [0, 2, 1, 3, 4, 5])
        blocks = tf.reshape(blocks, [inputs.shape[0], rows, columns, -1])
        return tf.nn.conv2d(blocks, tf.reshape(kernel, [*kernel.shape[:2], -1, filters]), 1, "VALID")


def convolutions(shape: tuple[int, ...], is_planar: bool) -> keras.Model:
    """For images [height, width, channels]: the Nature CNN, or a smaller one for a grid."""
    plan = NATURE_CONVOLUTIONS if min(shape[:2]) >= SMALLEST_PICTURE_SIDE else GRID_CONVOLUTIONS
    layers = [
        Convolution(*layer, activation="relu", kernel_initializer=keras.initializers.Orthogonal(2**0.5))
        for layer in plan
    ]
    layers[0].is_planar = is_planar
    return keras.Sequential([keras.Input(shape, dtype=layers[0].compute_dtype), *layers])
