import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from greenroom.core.config import Config
from greenroom.core.spec import Spec
from greenroom.learner import networks
from greenroom.learner.layers.products import product, split


@pytest.mark.parametrize("shape", [(5, 12), (12, 3), (2, 9, 9), (2, 12, 1)])
def test_the_compiled_product_has_the_gradients_of_a_plain_one(shape):
    random = np.random.default_rng(0)
    inputs, kernel = (random.normal(size=size).astype("f") for size in ((*shape[:-2], 7, shape[-2]), shape))

    def gradients(multiply, *operands):
        with tf.GradientTape() as outer:
            outer.watch(operands)
            with tf.GradientTape() as tape:
                tape.watch(operands)
                total = tf.reduce_sum(tf.sin(multiply(*operands)))
            first = tape.gradient(total, operands)
            penalty = tf.add_n([tf.reduce_sum(tf.square(part)) for part in first])
        return *first, *outer.gradient(penalty, operands)

    got = tf.function(lambda *operands: gradients(product, *operands), jit_compile=True)(inputs, kernel)
    for one, expected in zip(
        got, gradients(tf.matmul, tf.constant(inputs), tf.constant(kernel)), strict=True
    ):
        np.testing.assert_allclose(one, expected, rtol=1e-3, atol=1e-3)


def test_the_compiled_split_gives_each_part_its_gradient_and_an_unused_one_zeros():
    @tf.function(jit_compile=True)
    def gradient(vector):
        with tf.GradientTape() as tape:
            tape.watch(vector)
            first, _, _, last = split(vector, [2, 0, 1, 3])
            total = tf.reduce_sum(first**2) - tf.reduce_sum(last)
        return tape.gradient(total, vector)

    np.testing.assert_array_equal(gradient(tf.range(1.0, 7.0)), [2, 4, 0, -1, -1, -1])


@pytest.mark.parametrize("shares", [False, True])
def test_critics_computed_together_give_what_each_gives_alone(shares):
    spec, config = Spec(spaces.Box(0, 1, (8, 8, 3)), spaces.Box(-1, 1, (2,))), Config(hidden=[16, 8])
    first = networks.Critic(spec, config, 2, True, 3)
    critics = [first, networks.Critic(spec, config, 2, True, 3, first.torso.encoder if shares else None)]
    for seed, layer in enumerate(layer for critic in critics for layer in critic.torso.hidden):
        layer.bias.assign(tf.random.stateless_normal(layer.bias.shape, [seed, 1]))
    inputs, actions = [tf.random.stateless_normal([5, 8, 8, 3], [0, 0])], tf.ones([5, 2])
    together = networks.values_of_each(critics, inputs, actions)
    np.testing.assert_allclose(together, [critic.values(inputs, actions) for critic in critics], atol=1e-5)
    assert not np.allclose(*together)
