"""Running statistics that live inside the network, so that they travel with its weights."""

import keras
import tensorflow as tf

from greenroom import losses

LARGEST_STANDARD_SCORE = 10.0
VALUE_HORIZON = 30.0  # Updates that the statistics of returns remember; returns grow as the policy learns.


class Moments(keras.Layer):
    """The mean and variance of each feature, over all that was seen or over the last `horizon` batches."""

    def __init__(self, size: int, relative_floor: float, horizon: float | None = None) -> None:
        super().__init__()
        self._relative_floor, self._horizon = relative_floor, horizon
        self.count = self.add_weight((), "zeros", trainable=False, name="count")
        self.mean = self.add_weight((size,), "zeros", trainable=False, name="mean")
        self.variance = self.add_weight((size,), "ones", trainable=False, name="variance")

    @property
    def scale(self) -> tf.Tensor:
        """The standard deviation, kept above the rounding noise of a feature that never changes."""
        return tf.maximum(
            tf.sqrt(self.variance.value), self._relative_floor * tf.abs(self.mean.value) + 1e-12
        )

    def standardise(self, features: tf.Tensor) -> tf.Tensor:
        scores = (features - self.mean.value) / self.scale
        return tf.clip_by_value(scores, -LARGEST_STANDARD_SCORE, LARGEST_STANDARD_SCORE)

    def observe(self, features: tf.Tensor, weights: tf.Tensor) -> None:
        """Takes features [..., size] and their validity [...]."""
        mean, variance = losses.masked_moments(features, weights)
        added = tf.reduce_sum(weights)
        count = self.count.value + added
        share = tf.math.divide_no_nan(added, count)
        if self._horizon:
            share = tf.maximum(share, tf.sign(added) / self._horizon)
        shift = mean - self.mean.value
        self.variance.assign((1 - share) * (self.variance.value + share * shift**2) + share * variance)
        self.mean.assign(self.mean.value + share * shift)
        self.count.assign(count)


class ValueHeads(keras.Layer):
    """K linear heads that learn standardised returns and answer in reward units (PopArt)."""

    def __init__(self, width: int, heads: int, normalise: bool) -> None:
        super().__init__()
        self._normalise = normalise
        # Zero outputs survive the first rescaling, however far the returns are from unit scale.
        self.kernel = self.add_weight((width, heads), "zeros", name="kernel")
        self.bias = self.add_weight((heads,), "zeros", name="bias")
        self.returns = Moments(heads, relative_floor=1e-2, horizon=VALUE_HORIZON)

    def values(self, features: tf.Tensor) -> tf.Tensor:
        standardised = tf.matmul(features, self.kernel.value) + self.bias.value
        return standardised * self.returns.scale + self.returns.mean.value

    def rescale(self, returns: tf.Tensor, weights: tf.Tensor) -> None:
        """Moves the statistics toward the returns, and the heads the other way, so that values stay put."""
        if not self._normalise:
            return
        old_mean, old_scale = self.returns.mean.value, self.returns.scale
        self.returns.observe(returns, weights)
        mean, scale = self.returns.mean.value, self.returns.scale
        self.kernel.assign(self.kernel.value * old_scale / scale)
        self.bias.assign((self.bias.value * old_scale + old_mean - mean) / scale)
