"""Readies a rollout for the losses, inside the compiled update."""

import tensorflow as tf

from greenroom.core.rollout import Rollout
from greenroom.core.spec import Spec
from greenroom.learner.algorithm import Tensors


def unpack(rollout: Rollout, spec: Spec) -> Rollout:
    """Replaces whatever padding holds by harmless values, and rebuilds frame stacks."""
    valid = rollout.weights > 0
    acted_in = tf.pad(valid, [[0, 1], [0, 0]])
    bootstrapped_from = tf.pad(valid & (rollout.discounts > 0), [[1, 0], [0, 0]])
    needed = acted_in | bootstrapped_from
    fillers = [leaf.start if leaf.is_categorical else 0 for leaf in spec.observations]
    states = [_kept(needed, state, filler) for state, filler in zip(rollout.states, fillers, strict=True)]
    for frames in rollout.frames:
        width = frames.shape[1]
        rows = states[0] * width + tf.range(width)[:, None]
        states = [tf.gather(tf.reshape(frames, [-1, *frames.shape[2:]]), rows)]
    return Rollout(
        states=tuple(states),
        actions=tuple(_kept(valid, action) for action in rollout.actions),
        rewards=_kept(valid, rollout.rewards),
        discounts=_kept(valid, rollout.discounts),
        weights=tf.cast(valid, tf.float32),
        log_probs=_kept(valid, rollout.log_probs),
        masks=rollout.masks | ~needed[..., None],
        memory=_kept(valid[:1], rollout.memory),
    )


def as_steps(rollout: Rollout, targets: Tensors) -> tuple[Rollout, Tensors]:
    """T × B unrolls of one step each, with no successors, for a network that has no memory."""
    steps, width = rollout.weights.shape
    rollout = rollout._replace(memory=tf.zeros([steps, width, 0]))
    return tf.nest.map_structure(
        lambda array: tf.reshape(array[:steps], [1, steps * width, *array.shape[2:]]), (rollout, targets)
    )


def _kept(flags: tf.Tensor, array: tf.Tensor, filler: object = 0) -> tf.Tensor:
    flags = tf.reshape(flags, [*flags.shape] + [1] * (array.shape.rank - 2))
    return tf.where(flags, array, tf.constant(filler, array.dtype))
