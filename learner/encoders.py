"""From the leaves of an observation to features."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from greenroom.core.config import Config
from greenroom.core.spaces import Leaf
from greenroom.core.spec import Spec
from greenroom.learner.normalisers import Moments

SMALLEST_NATURE_SIDE = 36  # Its three convolutions leave one pixel of this.
NATURE_CONVOLUTIONS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # Filters, size and stride.
GRID_CONVOLUTIONS = ((16, 3, 1), (32, 3, 2))
MOST_ONE_HOT = 2048
EMBEDDING_SIZE = 64


class Inputs(NamedTuple):
    """N observations, scaled for a network."""

    vectors: list[tf.Tensor]  # [N, size]
    images: list[tf.Tensor]  # [N, height, width, channels]
    symbols: list[tf.Tensor]  # [N, elements], of leaves with too many values for one-hot coding


class Preprocessor(keras.Layer):
    """The part of an encoder that has statistics but nothing to train, which all networks share."""

    def __init__(self, spec: Spec, config: Config) -> None:
        super().__init__()
        self.leaves = spec.observations
        self.moments = {
            str(index): Moments(_network_shape(leaf)[-1], relative_floor=1e-6)
            for index, leaf in enumerate(self.leaves)
            if config.normalize_observations and not leaf.is_categorical and not _is_pixels(leaf)
        }

    def inputs(self, states: Sequence[tf.Tensor]) -> Inputs:
        """Takes states with any leading axes, which it flattens."""
        inputs = Inputs([], [], [])
        for index, (leaf, state) in enumerate(zip(self.leaves, states, strict=True)):
            if leaf.is_categorical:
                symbols = tf.reshape(state - leaf.start, [-1, leaf.size])
                if _is_embedded(leaf):
                    inputs.symbols.append(symbols + (leaf.choices.cumsum() - leaf.choices).astype(np.int32))
                else:
                    one_hot = tf.one_hot(symbols, leaf.choices.max())
                    inputs.vectors.append(tf.reshape(one_hot, [-1, _network_shape(leaf)[0]]))
                continue
            features = _arranged(leaf, state)
            if _is_pixels(leaf):
                features *= 1 / max(float(leaf.space.high.max()), 1)
            elif str(index) in self.moments:
                features = self.moments[str(index)].standardise(features)
            (inputs.images if leaf.image_axes else inputs.vectors).append(features)
        return inputs

    def observe(self, states: Sequence[tf.Tensor], weights: tf.Tensor) -> None:
        for index, moments in self.moments.items():
            features = _arranged(self.leaves[int(index)], states[int(index)])
            valid = tf.reshape(weights, [-1] + [1] * (features.shape.rank - 2))
            moments.observe(features, tf.broadcast_to(valid, features.shape[:-1]))


class Encoder(keras.Layer):
    """Convolves the images, embeds the symbols, and joins them to the vectors."""

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.convolutions, self.embeddings = [], []
        self.size = 0
        for leaf in spec.observations:
            if leaf.image_axes:
                self.convolutions.append(_convolutions(_network_shape(leaf)))
                self.size += math.prod(self.convolutions[-1].output_shape[1:])
            elif _is_embedded(leaf):
                shape = (int(leaf.choices.sum()), EMBEDDING_SIZE)
                self.embeddings.append(self.add_weight(shape, keras.initializers.RandomNormal(stddev=0.3)))
                self.size += leaf.size * EMBEDDING_SIZE
            else:
                self.size += _network_shape(leaf)[0]

    def features(self, inputs: Inputs) -> tf.Tensor:
        parts = [network(image) for network, image in zip(self.convolutions, inputs.images, strict=True)]
        parts += [
            tf.gather(table.value, ids) for table, ids in zip(self.embeddings, inputs.symbols, strict=True)
        ]
        return tf.concat(
            inputs.vectors + [tf.reshape(part, [-1, math.prod(part.shape[1:])]) for part in parts], -1
        )


def _convolutions(shape: tuple[int, ...]) -> keras.Model:
    plan = NATURE_CONVOLUTIONS if min(shape[:2]) >= SMALLEST_NATURE_SIDE else GRID_CONVOLUTIONS
    layers = [
        keras.layers.Conv2D(
            *layer, activation="relu", kernel_initializer=keras.initializers.Orthogonal(2**0.5)
        )
        for layer in plan
    ]
    return keras.Sequential([keras.Input(shape), *layers])


def _is_pixels(leaf: Leaf) -> bool:
    """Small grids of bytes tend to hold codes, such as 0 to 10, so they are standardised instead."""
    large = leaf.image_axes is not None and min(_network_shape(leaf)[:2]) >= SMALLEST_NATURE_SIDE
    return large and leaf.dtype == np.uint8


def _is_embedded(leaf: Leaf) -> bool:
    return leaf.is_categorical and leaf.choices.max() > MOST_ONE_HOT


def _network_shape(leaf: Leaf) -> tuple[int, ...]:
    if leaf.image_axes:
        height, width = (leaf.shape[axis] for axis in leaf.image_axes)
        return height, width, leaf.size // (height * width)
    return (leaf.size * (int(leaf.choices.max()) if leaf.is_categorical else 1),)


def _arranged(leaf: Leaf, state: tf.Tensor) -> tf.Tensor:
    """A Box leaf as float vectors, or as images with their channels last."""
    if leaf.image_axes and leaf.image_axes[0] > 0:
        height, width, channels = _network_shape(leaf)
        before = math.prod(leaf.shape[: leaf.image_axes[0]])
        state = tf.transpose(
            tf.reshape(state, [-1, before, height * width, channels // before]), [0, 2, 1, 3]
        )
    return tf.cast(tf.reshape(state, [-1, *_network_shape(leaf)]), tf.float32)
