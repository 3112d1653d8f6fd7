"""Dense layers' products, and the cutting of their weights, in the forms that XLA runs quickest."""

import itertools
from collections.abc import Callable, Sequence

import keras
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops.gen_xla_ops import xla_dynamic_update_slice, xla_optimization_barrier

from greenroom.losses.arguments import compiling_for_a_cpu


class Dense(keras.layers.Dense):
    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        if inputs.shape.rank != 2 or not compiling_for_a_cpu():
            return super().call(inputs)
        return self.activation(product(inputs, self.kernel.value) + self.bias.value)


def side_by_side(layers: Sequence[Dense], inputs: tf.Tensor) -> tf.Tensor:
    """K linear layers of one shape on inputs [K, N, size], as one product, which threads can share."""
    kernels, biases = (
        tf.cast(tf.stack([getattr(layer, part).value for layer in layers]), inputs.dtype)
        for part in ("kernel", "bias")
    )
    return product(inputs, kernels) + biases[:, None]


def product(inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Of two matrices, or of two stacks of them."""
    return _on_a_cpu(inputs, kernel) if compiling_for_a_cpu() else tf.matmul(inputs, kernel)


@tf.custom_gradient
def _on_a_cpu(inputs: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[..., tuple[tf.Tensor, ...]]]:
    """There XLA's quickest kernels take no transposed left operand, so the narrower is transposed apart."""
    transposed = tf.linalg.matrix_transpose

    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
        if kernel.shape[-2] <= kernel.shape[-1]:
            of_kernel = tf.matmul(_apart(transposed(inputs)), upstream)
        else:
            of_kernel = transposed(_apart(tf.matmul(_apart(transposed(upstream)), inputs)))
        return tf.matmul(upstream, kernel, transpose_b=True), of_kernel

    return tf.matmul(inputs, kernel), gradient


def split(vector: tf.Tensor, sizes: Sequence[int]) -> list[tf.Tensor]:
    """As tf.split. On a CPU, threads would share its gradient's concatenation in a very slow loop."""
    if not compiling_for_a_cpu():
        return tf.split(vector, sizes)

    def gradient(*parts: tf.Tensor) -> tf.Tensor:
        joined = tf.zeros(vector.shape)
        for part, start in zip(parts, itertools.accumulate(sizes, initial=0), strict=False):
            joined = xla_dynamic_update_slice(joined, part, [start])
        return joined

    return tf.custom_gradient(lambda whole: (tf.split(whole, sizes), gradient))(vector)


def _apart(tensor: tf.Tensor) -> tf.Tensor:
    """Keeps the compiler from merging its operation with the next."""
    return tf.grad_pass_through(lambda given: xla_optimization_barrier([given])[0])(tensor)
