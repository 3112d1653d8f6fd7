"""The policy's distribution over any action space, and the way from its samples into that space."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from greenroom.core.spaces import UNBOUNDED, Leaf, first_options
from greenroom.core.spec import Spec
from greenroom.learner.networks import dense

ILLEGAL_LOGIT = -1e9  # Finite, so that a mask with no legal option, as in padding, gives no NaN.
HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
# A squashed policy's log σ lies between -6 and 1, and starts near 0, where its actions are about uniform.
LOG_STD_MIDDLE, LOG_STD_REACH, LOG_STD_SHIFT = -2.5, 3.5, 0.85


class Choices:
    """Independent categorical choices: the elements of one Discrete, MultiDiscrete or MultiBinary leaf."""

    def __init__(self, leaf: Leaf, logits: tf.Tensor, legal: tf.Tensor) -> None:
        self._leaf = leaf
        self._log_probs = tf.nn.log_softmax(
            self._table(tf.where(legal, logits, ILLEGAL_LOGIT), 2 * ILLEGAL_LOGIT)
        )

    def sample(self, gumbel: tf.Tensor) -> tf.Tensor:
        return tf.argmax(self._log_probs + self._table(gumbel, 0), -1, tf.int32)

    def log_prob(self, action: tf.Tensor) -> tf.Tensor:
        chosen = tf.one_hot(action, self._log_probs.shape[-1])
        return tf.reduce_sum(chosen * self._log_probs, [1, 2])

    def entropy(self) -> tf.Tensor:
        return -tf.reduce_sum(tf.exp(self._log_probs) * self._log_probs, [1, 2])

    def kl(self, other: Choices) -> tf.Tensor:
        return tf.reduce_sum(tf.exp(self._log_probs) * (self._log_probs - other._log_probs), [1, 2])

    def _table(self, flat: tf.Tensor, filler: float) -> tf.Tensor:
        """[N, elements, most options], filled up where an element has fewer."""
        counts = self._leaf.choices
        if counts.min() < counts.max():
            exists = np.arange(counts.max()) < counts[:, None]
            positions = np.where(exists, exists.cumsum().reshape(exists.shape) - 1, counts.sum())
            padded = tf.pad(flat, [[0, 0], [0, 1]], constant_values=filler)
            flat = tf.gather(padded, positions.ravel().astype(np.int32), axis=1)
        return tf.reshape(flat, [-1, len(counts), counts.max()])


class Gaussian:
    """The elements of one Box leaf, in units where its bounds are -1 and 1."""

    def __init__(self, mean: tf.Tensor, log_std: tf.Tensor) -> None:
        self._mean, self._log_std = mean, log_std

    def sample(self, normal: tf.Tensor) -> tf.Tensor:
        return self._mean + tf.exp(self._log_std) * normal

    def log_prob(self, action: tf.Tensor) -> tf.Tensor:
        scores = (action - self._mean) * tf.exp(-self._log_std)
        return tf.reduce_sum(-0.5 * tf.square(scores) - self._log_std - HALF_LOG_TWO_PI, -1)

    def entropy(self) -> tf.Tensor:
        return tf.reduce_sum(self._log_std + HALF_LOG_TWO_PI + 0.5)[None]

    def kl(self, other: Gaussian) -> tf.Tensor:
        log_ratio, scores = (
            self._log_std - other._log_std,
            (self._mean - other._mean) * tf.exp(-other._log_std),
        )
        return tf.reduce_sum(0.5 * (tf.exp(2 * log_ratio) + tf.square(scores) - 1) - log_ratio, -1)


class Distribution:
    """N policies, each the product of one distribution for each leaf of the action."""

    def __init__(self, spec: Spec, outputs: tf.Tensor, log_std: tf.Tensor, masks: tf.Tensor) -> None:
        self._leaves = spec.actions
        self._spans = spans(spec)
        self._parts = [
            Choices(leaf, outputs[:, span], masks[:, span])
            if leaf.is_categorical
            else Gaussian(
                outputs[:, span], log_std[..., span.start - spec.mask_size : span.stop - spec.mask_size]
            )
            for leaf, span in zip(self._leaves, self._spans, strict=True)
        ]

    def sample(self, noise: tf.Tensor) -> tuple[tf.Tensor, ...]:
        parts = zip(self._leaves, self._parts, self._spans, strict=True)
        return tuple(tf.reshape(part.sample(noise[:, span]), [-1, *leaf.shape]) for leaf, part, span in parts)

    def log_prob(self, actions: Sequence[tf.Tensor]) -> tf.Tensor:
        parts = zip(self._leaves, self._parts, actions, strict=True)
        return tf.add_n([part.log_prob(tf.reshape(action, [-1, leaf.size])) for leaf, part, action in parts])

    def entropy(self) -> tf.Tensor:
        """[N], or [1] where it does not depend on the state."""
        first, *others = (part.entropy() for part in self._parts)
        return sum(others, first)

    def kl(self, other: Distribution) -> tf.Tensor:
        pairs: Iterable[tuple[Any, Any]] = zip(self._parts, other._parts, strict=True)
        return tf.add_n([own.kl(theirs) for own, theirs in pairs])


class PolicyHead(keras.Layer):
    def __init__(self, spec: Spec, width: int, initial_log_std: float, squashes: bool = False) -> None:
        """If it `squashes`, the mean of each bounded dimension is the tanh of an output."""
        super().__init__()
        self._spec = spec
        bounded = [
            (np.abs(leaf.bounds) < UNBOUNDED).all(axis=0) for leaf in spec.actions if not leaf.is_categorical
        ]
        self._is_squashed = np.concatenate([np.zeros(spec.mask_size, bool), *bounded], None) & squashes
        # A small gain starts every choice near uniform and every mean near the middle of its range.
        self.outputs = dense(width, spec.mask_size + spec.continuous_size, gain=0.01)
        initial = keras.initializers.Constant(initial_log_std)
        self.log_std = self.add_weight((spec.continuous_size,), initial, name="log_std")

    def distribution(self, features: tf.Tensor, masks: tf.Tensor) -> Distribution:
        """Takes features [N, width] and masks with any leading axes that come to N."""
        if self._spec.mask_size:
            masks = tf.reshape(masks, [-1, self._spec.mask_size])
        outputs = self.outputs(features)
        if self._is_squashed.any():
            outputs = tf.where(self._is_squashed, tf.tanh(outputs), outputs)
        return Distribution(self._spec, outputs, self.log_std.value, masks)

    def sample(
        self, features: tf.Tensor, masks: tf.Tensor, noise: tf.Tensor
    ) -> tuple[Sequence[tf.Tensor], tf.Tensor]:
        """Actions, and their log-probabilities."""
        policy = self.distribution(features, masks)
        actions = policy.sample(noise)
        return actions, policy.log_prob(actions)


def squashed_parameters(outputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The mean and log σ before the tanh, from a network's outputs [N, 2 × dimensions]."""
    mean, raw = tf.split(outputs, 2, -1)
    return mean, LOG_STD_MIDDLE + LOG_STD_REACH * tf.tanh(raw / LOG_STD_REACH + LOG_STD_SHIFT)


def squashed_weights(policy: PolicyHead) -> list[np.ndarray]:
    """The kernel and bias with which `squashed_parameters` gives that policy's mean and σ."""
    kernel, bias = policy.outputs.get_weights()
    # It must still learn.
    share = np.clip((policy.log_std.numpy() - LOG_STD_MIDDLE) / LOG_STD_REACH, -0.5, 0.5)
    raw = LOG_STD_REACH * (np.arctanh(share) - LOG_STD_SHIFT)
    return [np.hstack([kernel, np.zeros_like(kernel)]), np.hstack([bias, raw])]


def squashed_sample(outputs: tf.Tensor, normal: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The tanh of a Gaussian sample, and its log-density, which stays exact where the tanh rounds to ±1."""
    mean, log_std = squashed_parameters(outputs)
    unsquashed = mean + tf.exp(log_std) * normal
    size = tf.abs(unsquashed)
    log_slope = 2 * (math.log(2) - size - tf.math.log(1 + tf.exp(-2 * size)))
    log_densities = -0.5 * tf.square(normal) - log_std - HALF_LOG_TWO_PI - log_slope
    return tf.tanh(unsquashed), tf.reduce_sum(log_densities, -1)


def as_features(spec: Spec, actions: Sequence[tf.Tensor]) -> tf.Tensor:
    """Actions with any leading axes as [N, options + dimensions], for a critic."""
    parts = []
    for leaf, action in zip(spec.actions, actions, strict=True):
        action = tf.reshape(action, [-1, leaf.size])
        if leaf.is_categorical:
            places = action + first_options(leaf.choices)
            action = tf.reduce_sum(tf.one_hot(places, leaf.choices.sum()), 1)
        parts.append(action)
    return tf.concat(parts, -1)


def by_leaf(spec: Spec, actions: tf.Tensor) -> list[tf.Tensor]:
    """Cuts Box actions [N, dimensions] into the leaves of the action space."""
    parts = zip(spec.actions, spans(spec), strict=True)
    return [tf.reshape(actions[:, span], [-1, *leaf.shape]) for leaf, span in parts]


def spans(spec: Spec) -> list[slice]:
    """Where each leaf of the action lies in a network's outputs and in noise: options, then dimensions."""
    next_free = {True: 0, False: spec.mask_size}
    places = []
    for leaf in spec.actions:
        start = next_free[leaf.is_categorical]
        next_free[leaf.is_categorical] += int(leaf.choices.sum()) if leaf.is_categorical else leaf.size
        places.append(slice(start, next_free[leaf.is_categorical]))
    return places


def to_env_action(leaf: Leaf, action: tf.Tensor) -> tf.Tensor:
    """A sampled action as the environment takes it: always inside the leaf's space."""
    if leaf.is_categorical:
        return action + leaf.start
    (low, high), (middle, unit), is_whole = leaf.bounds, leaf.range, leaf.space.dtype.kind != "f"
    control = action * unit.astype(np.float32) + middle.astype(np.float32)
    return tf.clip_by_value(
        tf.round(control) if is_whole else control, _inside(low, high), _inside(high, low)
    )


def _inside(bound: np.ndarray, other_bound: np.ndarray) -> np.ndarray:
    """The nearest float32 that is not beyond the bound: 0.1 rounds to more than a float64 bound of 0.1."""
    rounded = bound.astype(np.float32)
    beyond = (rounded - bound) * (other_bound - bound) < 0
    return np.where(beyond, np.nextafter(rounded, other_bound.astype(np.float32)), rounded)
