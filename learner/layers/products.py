"""The matrix product of a dense layer, with a gradient that suits XLA on a CPU."""

from collections.abc import Callable

import keras
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops.gen_xla_ops import xla_optimization_barrier

from greenroom.losses.arguments import compiling_for_a_cpu


class Dense(keras.layers.Dense):
    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        if not compiling_for_a_cpu():
            return super().call(inputs)
        return self.activation(product(inputs, self.kernel.value) + self.bias.value)


def product(inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    is_plain = inputs.shape.rank != 2 or not compiling_for_a_cpu()
    return tf.matmul(inputs, kernel) if is_plain else _product(inputs, kernel)


@tf.custom_gradient
def _product(inputs: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[..., tuple[tf.Tensor, ...]]]:
    """XLA's quickest kernels take no transposed left operand, so the narrower one is transposed apart."""

    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
        if kernel.shape[0] <= kernel.shape[1]:
            of_kernel = tf.matmul(_apart(tf.transpose(inputs)), upstream)
        else:
            of_kernel = tf.transpose(_apart(tf.matmul(_apart(tf.transpose(upstream)), inputs)))
        return tf.matmul(upstream, kernel, transpose_b=True), of_kernel

    return tf.matmul(inputs, kernel), gradient


def _apart(tensor: tf.Tensor) -> tf.Tensor:
    """Keeps the compiler from merging its operation with the next."""
    return xla_optimization_barrier([tensor])[0]
