"""Running statistics that live inside the network, so that they travel with its weights."""

from collections.abc import Sequence
from typing import NamedTuple

import keras
import tensorflow as tf

from greenroom import losses
from greenroom.core.spaces import UNBOUNDED
from greenroom.learner.layers.products import product

LARGEST_STANDARD_SCORE = 10.0
VALUE_HORIZON = 30.0  # Updates that the statistics of returns remember; returns grow as the policy learns.
INPUT_FLOOR, VALUE_FLOOR = 1e-6, 1e-2  # of the mean, for the standard deviation
VALUE_RESOLUTION = 0.05  # of the returns' standard deviation
# Values beyond the largest score are a new scale once they have filled so many of the last 100 batches.
NEW_SCALE_BATCHES, EXCESS_DECAY = 2.0, 0.99
BATCHES_ON_PROBATION = 8


class Estimate(NamedTuple):
    count: tf.Tensor
    mean: tf.Tensor
    variance: tf.Tensor

    def scale(self, relative_floor: float) -> tf.Tensor:
        """The standard deviation, kept above the rounding noise of a feature that never changes."""
        return tf.maximum(tf.sqrt(self.variance), relative_floor * tf.abs(self.mean) + 1e-12)

    def standardise(self, features: tf.Tensor) -> tf.Tensor:
        scores = (features - self.mean) / self.scale(INPUT_FLOOR)
        return tf.clip_by_value(scores, -LARGEST_STANDARD_SCORE, LARGEST_STANDARD_SCORE)

    def including(self, features: tf.Tensor, weights: tf.Tensor, horizon: float | None = None) -> Estimate:
        """Takes features [..., size] and their validity [...]. With a horizon it forgets older batches."""
        mean, variance = losses.masked_moments(features, weights)
        added = tf.reduce_sum(weights)
        share = tf.math.divide_no_nan(added, self.count + added)
        if horizon:
            share = tf.maximum(share, tf.sign(added) / horizon)
        shift = mean - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * variance
        return Estimate(self.count + added, self.mean + share * shift, variance)


class Moments(keras.Layer):
    """Holds the mean and variance of each feature."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.count = self.add_weight((), "zeros", trainable=False, name="count")
        self.mean = self.add_weight((size,), "zeros", trainable=False, name="mean")
        self.variance = self.add_weight((size,), "ones", trainable=False, name="variance")

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.count.value, self.mean.value, self.variance.value)

    def assign(self, estimate: Estimate) -> None:
        for variable, value in zip((self.count, self.mean, self.variance), estimate, strict=True):
            variable.assign(value)


class RobustObserver(keras.Layer):
    """Moves the moments of features that lie side by side, so that outliers do no lasting harm.

    A value counts as no further out than the network would see it, until such values are common. Nothing can
    vouch for the first batch, so each of the next few replaces an estimate that is far wider than itself.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self.excess = self.add_weight((size,), "zeros", trainable=False, name="excess")

    def observe(self, moments: Sequence[Moments], features: tf.Tensor, weights: tf.Tensor) -> None:
        """Takes features [N, size] and their validity [N]."""
        counts, means, variances = zip(*(part.estimate for part in moments), strict=True)
        old = Estimate(counts[0], tf.concat(means, 0), tf.concat(variances, 0))
        features = tf.clip_by_value(features, -UNBOUNDED, UNBOUNDED)  # Their squares must stay finite.
        reach = LARGEST_STANDARD_SCORE * old.scale(INPUT_FLOOR)
        is_inside = tf.abs(features - old.mean) <= reach
        # Quicker than a sum down columns.
        outside = tf.matmul(weights[None], tf.cast(~is_inside, tf.float32))[0]
        share_outside = tf.math.divide_no_nan(outside, tf.reduce_sum(weights))
        excess = EXCESS_DECAY * self.excess.value + share_outside
        is_new_scale = (old.count == 0) | (excess > NEW_SCALE_BATCHES)
        limited = tf.clip_by_value(features, old.mean - reach, old.mean + reach)
        new = old.including(tf.where(is_new_scale, features, limited), weights)

        def restarted() -> tuple[tf.Tensor, tf.Tensor]:
            mean, variance = losses.masked_moments(features, is_inside & (weights[:, None] > 0), axis=0)
            is_far_narrower = (share_outside < 0.5) & (LARGEST_STANDARD_SCORE**2 * variance < old.variance)
            return tf.where(is_far_narrower, mean, new.mean), tf.where(
                is_far_narrower, variance, new.variance
            )

        is_on_probation = (old.count > 0) & (old.count <= BATCHES_ON_PROBATION * tf.reduce_sum(weights))
        sizes = [part.mean.shape[0] for part in moments]
        means, variances = (
            tf.split(vector, sizes)
            for vector in tf.cond(is_on_probation, restarted, lambda: (new.mean, new.variance))
        )
        for part, *estimate in zip(moments, means, variances, strict=True):
            part.assign(Estimate(new.count, *estimate))
        self.excess.assign(tf.where(is_new_scale, 0.0, excess))


class ValueHeads(keras.Layer):
    """K linear heads that learn standardised returns and answer in reward units (PopArt)."""

    def __init__(self, width: int, heads: int, normalise: bool) -> None:
        super().__init__()
        self._normalise = normalise
        # Zero outputs survive the first rescaling, however far the returns are from unit scale.
        self.kernel = self.add_weight((width, heads), "zeros", name="kernel")
        self.bias = self.add_weight((heads,), "zeros", name="bias")
        self.returns = Moments(heads)

    @property
    def scale(self) -> tf.Tensor:
        return self.returns.estimate.scale(VALUE_FLOOR)

    @property
    def resolution(self) -> tf.Tensor:
        """Differences of value below this may be the head's own error. It is 0 where the scale is unknown."""
        return VALUE_RESOLUTION * self._normalise * self.scale

    def values(self, features: tf.Tensor) -> tf.Tensor:
        standardised = product(features, self.kernel.value) + self.bias.value
        return standardised * self.scale + self.returns.mean.value

    def rescale(self, returns: tf.Tensor, weights: tf.Tensor) -> None:
        """Moves the statistics toward the returns, and the heads the other way, so that values stay put."""
        if not self._normalise:
            return
        old_mean, old_scale = self.returns.mean.value, self.scale
        self.returns.assign(self.returns.estimate.including(returns, weights, VALUE_HORIZON))
        mean, scale = self.returns.mean.value, self.scale
        self.kernel.assign(self.kernel.value * old_scale / scale)
        self.bias.assign((self.bias.value * old_scale + old_mean - mean) / scale)
