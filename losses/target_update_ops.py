"""Updates of a target network. `use_locking` is accepted and not used: assignments always lock."""

from collections.abc import Sequence

import tensorflow as tf

from greenroom.losses.arguments import Arguments, TensorLike, checked, no_autograph
from greenroom.losses.periodic_ops import periodically


@no_autograph
def update_target_variables(
    target_variables: Sequence[tf.Variable],
    source_variables: Sequence[TensorLike],
    tau: TensorLike = 1.0,
    use_locking: bool = False,
    name: str = "update_target_variables",
) -> tf.Operation | None:
    """Sets each target to (1 - tau) * target + tau * source. A `tau` of 1 copies exactly.

    The variables may be TensorFlow's or Keras's. Those that do not hold floats are always copied.
    """
    with checked("update_target_variables", name) as check:
        return _update(_pairs(check, target_variables, source_variables, tau), tau)


@no_autograph
def periodic_target_update(
    target_variables: Sequence[tf.Variable],
    source_variables: Sequence[TensorLike],
    update_period: TensorLike | None,
    tau: TensorLike = 1.0,
    use_locking: bool = False,
    counter: tf.Variable | None = None,
    name: str = "periodic_target_update",
) -> tf.Tensor:
    """Runs `update_target_variables` `periodically`, and returns whether it ran."""
    with checked("periodic_target_update", name) as check:
        pairs = _pairs(check, target_variables, source_variables, tau)
        return periodically(lambda: _update(pairs, tau), update_period, counter)


def _pairs(
    check: Arguments, targets: Sequence[tf.Variable], sources: Sequence[TensorLike], tau: TensorLike
) -> list[tuple[tf.Variable, TensorLike]]:
    """Checks everything first, so that an error leaves no network half updated."""
    check.require(tf.is_tensor(tau) or 0 < tau <= 1, f"tau must be in (0, 1], not {tau}")
    check.floats("tau", tau, "")
    check.require(
        len(targets) == len(sources), f"got {len(targets)} target and {len(sources)} source variables"
    )
    pairs = list(zip(targets, sources, strict=True))
    for index, (target, source) in enumerate(pairs):
        check.require(
            tf.TensorShape(target.shape).is_compatible_with(source.shape),
            f"source_variables[{index}] has shape {list(source.shape)}, "
            f"but target_variables[{index}] has shape {list(target.shape)}",
        )
    return pairs


def _update(pairs: list[tuple[tf.Variable, TensorLike]], tau: TensorLike) -> tf.Operation | None:
    assignments = []
    for target, source in pairs:
        value = tf.convert_to_tensor(source)
        if value.dtype.is_floating and (tf.is_tensor(tau) or tau != 1):
            share = tf.cast(tf.convert_to_tensor(tau, dtype_hint=value.dtype), value.dtype)
            value = share * value + tf.math.multiply_no_nan(tf.convert_to_tensor(target), 1 - share)
        assignments.append(target.assign(value))
    return tf.group([each for each in assignments if each is not None])
