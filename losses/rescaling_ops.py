"""Invertible value rescaling (Pohlen et al., 2018).

The formulas are rearranged to subtract nothing, so they keep their precision and slope near zero.
Infinities pass through, since they mark illegal actions.
"""

import math

import tensorflow as tf

from greenroom.losses.arguments import Arguments, TensorLike, checked, no_autograph
from greenroom.losses.masking import keep


@no_autograph
def signed_hyperbolic(values: TensorLike, epsilon: float = 1e-3) -> tf.Tensor:
    """Squashes values: sign(x) * (sqrt(|x| + 1) - 1) + epsilon * x."""
    with checked("signed_hyperbolic") as check:
        values, finite, x = _finite_part(check, values, epsilon)
        return tf.where(finite, x / (tf.sqrt(abs(x) + 1) + 1) + epsilon * x, values)


@no_autograph
def signed_parabolic(values: TensorLike, epsilon: float = 1e-3) -> tf.Tensor:
    """The inverse of `signed_hyperbolic`."""
    with checked("signed_parabolic") as check:
        values, finite, y = _finite_part(check, values, epsilon)
        # With s = sqrt(|x| + 1) - 1, |y| = epsilon * s² + slope * s and |x| = s * (s + 2).
        slope = 1 + 2 * epsilon
        root = 2 * y / (slope + tf.sqrt(slope**2 + 4 * epsilon * abs(y)))
        return tf.where(finite, root * (abs(root) + 2), values)


def _finite_part(
    check: Arguments, values: TensorLike, epsilon: float
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    check.require_between("epsilon", epsilon, 0, math.inf)
    values = check.floats("values", values, "*")
    finite = abs(values) < math.inf
    return values, finite, keep(finite, values)
