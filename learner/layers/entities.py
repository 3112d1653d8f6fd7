"""Encodes a varying number of entities so that their order does not matter (Zaheer et al., 2017)."""

import keras
import tensorflow as tf

WIDTH = 64


class EntityEncoder(keras.Layer):
    """Takes [N, length, 1 + features], whose first column is 1 where a row holds an entity."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.layers = [
            keras.layers.Dense(WIDTH, "relu", kernel_initializer=keras.initializers.Orthogonal(2**0.5))
            for _ in range(2)
        ]
        for layer, inputs in zip(self.layers, (features, WIDTH), strict=True):
            layer.build((None, inputs))
        self.built = True

    def call(self, entities: tf.Tensor) -> tf.Tensor:
        _, length, size = entities.shape
        is_present, features = entities[..., :1], tf.reshape(entities[..., 1:], [-1, size - 1])
        for layer in self.layers:
            features = layer(features)
        # After ReLU, 0 is never the largest.
        features = tf.reshape(features, [-1, length, WIDTH]) * is_present
        count = tf.reduce_sum(is_present, 1)
        mean = tf.reduce_sum(features, 1) / tf.maximum(count, 1)
        return tf.concat([tf.reduce_max(features, 1), mean, tf.math.log(1 + count)], -1)
