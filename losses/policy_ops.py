"""The ε-greedy policy."""

import math
from collections.abc import Sequence

import tensorflow as tf

from greenroom.losses.arguments import TensorLike, checked, no_autograph
from greenroom.losses.indexing_ops import expectation, pick
from greenroom.losses.masking import keep


class Categorical:
    """A distribution over the last axis of `probs`, with the method names of TensorFlow Probability."""

    dtype = tf.int32
    event_shape = tf.TensorShape([])

    def __init__(self, probs: tf.Tensor) -> None:
        self.probs = probs
        self.batch_shape = probs.shape[:-1]

    @property
    def logits(self) -> tf.Tensor:
        return _log(self.probs)

    def sample(self, sample_shape: int | Sequence[int] = (), seed: int | None = None) -> tf.Tensor:
        """Returns actions of shape sample_shape + batch_shape; never one of probability 0."""
        shape = tf.concat([tf.reshape(tf.cast(sample_shape, tf.int32), [-1]), tf.shape(self.probs)], 0)
        # A race of exponential clocks, each running at the rate of its probability.
        waits = -tf.math.log1p(-tf.random.uniform(shape, dtype=self.probs.dtype, seed=seed))
        return tf.argmin(tf.where(self.probs > 0, waits / self.probs, math.inf), -1, self.dtype)

    def prob(self, actions: TensorLike) -> tf.Tensor:
        with checked("Categorical.prob") as check:
            check.floats("probs", self.probs, "*A")
            actions = check.integers("actions", actions, "*", "S*")
            shape = tf.concat([tf.shape(actions), tf.shape(self.probs)[-1:]], 0)
            return pick(tf.broadcast_to(self.probs, shape), actions)

    def log_prob(self, actions: TensorLike) -> tf.Tensor:
        return _log(self.prob(actions))

    def entropy(self) -> tf.Tensor:
        return -expectation(self.probs, self.logits)

    def mode(self) -> tf.Tensor:
        return tf.argmax(self.probs, -1, self.dtype)


@no_autograph
def epsilon_greedy(
    action_values: TensorLike, epsilon: TensorLike, legal_actions_mask: TensorLike | None = None
) -> Categorical:
    """Spreads `epsilon` evenly over the legal actions, and the rest over the best of them.

    Args:
        action_values: [..., B, A], or [A].
        epsilon: scalar, [B, 1] or [..., B, 1].
        legal_actions_mask: [A], [B, A] or [..., B, A], 0 for an illegal action. Without a mask, the
            actions of value -inf are illegal. A row with no legal action has all probabilities 0.
    """
    with checked("epsilon_greedy") as check:
        values = check.floats("action_values", action_values, "*BA", "A")
        batches = ["", "B", "*B"] if values.shape.rank > 1 else [""]
        check.require_between("epsilon", epsilon, 0, 1)
        epsilon = check.floats("epsilon", epsilon, "", *(batch + "1" for batch in batches))
        legal = check.mask("legal_actions_mask", legal_actions_mask, *(batch + "A" for batch in batches))
        if legal is None:
            legal = values != -math.inf
        legal_values = tf.where(legal, values, -math.inf)
        greedy = legal & ~(legal_values < tf.reduce_max(legal_values, -1, keepdims=True))
        return Categorical(
            epsilon * _uniform(legal, values.dtype) + (1 - epsilon) * _uniform(greedy, values.dtype)
        )


def _uniform(support: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    ones = tf.cast(support, dtype)
    return ones / tf.maximum(tf.reduce_sum(ones, -1, keepdims=True), 1)


def _log(probs: tf.Tensor) -> tf.Tensor:
    """The logarithm, with a gradient of 0 where it is -inf."""
    return keep(probs != 0, tf.math.log(keep(probs != 0, probs, fill=1)), fill=-math.inf)
