"""From the leaves of an observation to features."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from greenroom.core import own_code
from greenroom.core.config import Config
from greenroom.core.errors import UsageError
from greenroom.core.spaces import MOST_ONE_HOT, SMALLEST_PICTURE_SIDE, Entities, Leaf, Seat, first_options
from greenroom.core.spec import Spec
from greenroom.learner.layers.convolutions import convolutions
from greenroom.learner.layers.entities import EntityEncoder
from greenroom.learner.layers.normalisers import Moments, RobustObserver

EMBEDDING_SIZE = 64
NARROWEST_GOAL = 0.2  # The standard deviation of a coordinate, as a share of the widest.


# N observations, scaled for a network, with one tensor for each leaf: vectors [N, size], images
# [N, height, width, channels], entities [N, length, 1 + features], or symbols [N, elements]
# where there are too many for one-hot coding.
Inputs = list[tf.Tensor]


class Preprocessor(keras.Layer):
    """The part of an encoder that has statistics but nothing to train, which all networks share."""

    def __init__(self, spec: Spec, config: Config) -> None:
        super().__init__()
        self.leaves, self._pixel_dtype = spec.observations, config.precision
        normalised = [
            index
            for index, leaf in enumerate(self.leaves)
            if config.normalize_observations and not leaf.is_categorical and not _is_pixels(leaf)
        ]
        self.moments = {
            str(index): Moments(
                _network_shape(self.leaves[index])[-1] - isinstance(self.leaves[index], Entities)
            )
            for index in normalised
        }
        self._goals = [str(desired) for _, desired in spec.goal_leaves if config.hindsight]
        # All vectors are observed as one, so that many leaves compile as quickly as few.
        vectors = [index for index in normalised if len(_network_shape(self.leaves[index])) == 1]
        self._together = [vectors] * bool(vectors) + [[index] for index in normalised if index not in vectors]

    def inputs(self, states: Sequence[tf.Tensor | None]) -> Inputs:
        """Takes states with any leading axes, which it flattens. In acting, the critic's own are None."""
        return [None if state is None else self._input(index, state) for index, state in enumerate(states)]

    def _input(self, index: int, state: tf.Tensor) -> tf.Tensor:
        leaf = self.leaves[index]
        if isinstance(leaf, Seat) and leaf.base < leaf.space.n:
            digits = tf.reshape(state, [-1]) // leaf.base, tf.reshape(state, [-1]) % leaf.base
            return tf.concat([tf.one_hot(digit, leaf.base) for digit in digits], -1)
        if leaf.is_categorical:
            symbols = tf.reshape(state - leaf.start, [-1, leaf.size])
            if _is_embedded(leaf):
                return symbols + first_options(leaf.choices)
            return tf.reshape(tf.one_hot(symbols, leaf.choices.max()), [-1, *_network_shape(leaf)])
        if _is_pixels(leaf):
            # Straight to the type that the convolutions want: these are the largest tensors.
            scale = 1 / max(float(leaf.space.high.max()), 1)
            return _arranged(leaf, tf.cast(state, self._pixel_dtype) * scale)
        features = _arranged(leaf, tf.cast(state, tf.float32))
        if str(index) not in self.moments:
            return features
        standardise = self.moments[str(index)].estimate.standardise
        if isinstance(leaf, Entities):
            is_present = features[..., :1]
            return tf.concat([is_present, standardise(features[..., 1:]) * is_present], -1)
        return standardise(features)

    def new_observers(self) -> list[RobustObserver]:
        """They hold what only the learner needs, and so are no part of this layer."""
        sizes = [[self.moments[str(index)].mean.shape[0] for index in indices] for indices in self._together]
        return [RobustObserver(sum(parts)) for parts in sizes]

    def observe(
        self, states: Sequence[tf.Tensor], weights: tf.Tensor, observers: list[RobustObserver]
    ) -> None:
        """`weights` [N] marks the real ones among the states."""
        for indices, observer in zip(self._together, observers, strict=True):
            features = tf.concat(
                [_arranged(self.leaves[i], tf.cast(states[i], tf.float32)) for i in indices], -1
            )
            valid = tf.reshape(weights, [-1] + [1] * (features.shape.rank - 2))
            if isinstance(self.leaves[indices[0]], Entities):
                valid, features = valid * features[..., 0], features[..., 1:]
            observer.observe(
                [self.moments[str(index)] for index in indices],
                tf.reshape(features, [-1, features.shape[-1]]),
                tf.reshape(tf.broadcast_to(valid, features.shape[:-1]), [-1]),
            )
        # A coordinate that hardly varies would be magnified until it told real goals from relabelled ones.
        for variance in (self.moments[index].variance for index in self._goals if index in self.moments):
            variance.assign(tf.maximum(variance.value, NARROWEST_GOAL**2 * tf.reduce_max(variance.value)))


class Encoder(keras.Layer):
    """Convolves the images and embeds the symbols, or else runs the user's own encoder. Gives [N, size]."""

    def __init__(self, spec: Spec, config: Config, is_critic: bool = False) -> None:
        """The user's own encoder gets just what the policy sees of the environment's observation."""
        super().__init__()
        self._seen, self._names = spec.seen, [spec.given[index].name for index in spec.seen]
        self.own = _own_encoder(config.encoder) if config.encoder else None
        skipped = {*(spec.seen if config.encoder else ()), *(() if is_critic else spec.privileged)}
        self._indices = tuple(index for index in range(len(spec.observations)) if index not in skipped)
        self.by_leaf = [_encoder_of(spec.observations[index]) for index in self._indices]
        blanks = [
            tf.zeros([1, leaf.size], tf.int32) if _is_embedded(leaf) else tf.zeros([1, *_network_shape(leaf)])
            for leaf in spec.observations
        ]
        self.size = self.features(blanks).shape[-1]  # The first call also builds the layers.

    def features(self, inputs: Inputs) -> tf.Tensor:
        parts = [self.own(self._nested(inputs))] if self.own else []
        parts += [layer(inputs[index]) for layer, index in zip(self.by_leaf, self._indices, strict=True)]
        flat = [tf.reshape(part, [-1, math.prod(part.shape[1:])]) for part in parts]
        return tf.concat([tf.cast(part, self.compute_dtype) for part in flat], -1)

    def observe(self, inputs: Inputs, seed: Callable[[], tf.Tensor]) -> None:
        """Runs the user's encoder as in training, only for what it assigns."""
        assert self.own is not None
        for generator_state in self.own.variables:
            if generator_state.dtype != "float32":  # That of a dropout layer.
                generator_state.assign(tf.cast(seed(), generator_state.dtype))
        self.own(self._nested(inputs), training=True)

    def _nested(self, inputs: Inputs) -> Any:
        seen = [inputs[index] for index in self._seen]
        return dict(zip(self._names, seen, strict=True)) if any(self._names) else seen[0]


def _own_encoder(name: str) -> keras.Layer:
    """A new one for each call, since the policy, the baselines and each critic have their own."""
    given = own_code.load(name, "encoder")
    encoder = copy.deepcopy(given) if isinstance(given, keras.Layer) else given()
    if not isinstance(encoder, keras.Layer):
        raise UsageError(f"encoder {name} must give a Keras layer or model, not {type(encoder).__name__}.")
    for layer in encoder._flatten_layers():
        # Wherever it sees a GPU it would pick an op that actors and XLA lack.
        if hasattr(layer, "use_cudnn"):
            layer.use_cudnn = False
    return encoder


def _encoder_of(leaf: Leaf) -> keras.Layer:
    if isinstance(leaf, Entities):
        return EntityEncoder(leaf.shape[1] - 1)
    if leaf.image_axes:
        return convolutions(_network_shape(leaf), _is_planar(leaf))
    if _is_embedded(leaf):
        initializer = keras.initializers.RandomNormal(stddev=0.3)
        return keras.layers.Embedding(int(leaf.choices.sum()), EMBEDDING_SIZE, initializer)
    return keras.layers.Identity()


def _is_planar(leaf: Leaf) -> bool:
    return leaf.image_axes is not None and len(leaf.shape) > 2 and leaf.image_axes[1] == len(leaf.shape) - 1


def _is_pixels(leaf: Leaf) -> bool:
    """Small grids of bytes tend to hold codes, such as 0 to 10, so they are standardised instead."""
    large = leaf.image_axes is not None and min(_network_shape(leaf)[:2]) >= SMALLEST_PICTURE_SIDE
    return large and leaf.dtype == np.uint8


def _is_embedded(leaf: Leaf) -> bool:
    return leaf.is_categorical and leaf.choices.max() > MOST_ONE_HOT and not isinstance(leaf, Seat)


def _network_shape(leaf: Leaf) -> tuple[int, ...]:
    if isinstance(leaf, Entities):
        return leaf.shape
    if isinstance(leaf, Seat) and leaf.base < leaf.space.n:
        return (2 * leaf.base,)
    if leaf.image_axes:
        height, width = (leaf.shape[axis] for axis in leaf.image_axes)
        return height, width, leaf.size // (height * width)
    return (leaf.size * (int(leaf.choices.max()) if leaf.is_categorical else 1),)


def _arranged(leaf: Leaf, state: tf.Tensor) -> tf.Tensor:
    """A Box leaf as vectors, or as images with their channels last."""
    shape = _network_shape(leaf)
    if _is_planar(leaf):  # Apart from the case below, whose last axis of 1 would slow LiteRT tenfold.
        return tf.transpose(tf.reshape(state, [-1, shape[2], *shape[:2]]), [0, 2, 3, 1])
    if leaf.image_axes and leaf.image_axes[0] > 0:
        stacked = math.prod(leaf.shape[: leaf.image_axes[0]])
        frames = tf.reshape(state, [-1, stacked, shape[0] * shape[1], shape[2] // stacked])
        state = tf.transpose(frames, [0, 2, 1, 3])
    return tf.reshape(state, [-1, *shape])
