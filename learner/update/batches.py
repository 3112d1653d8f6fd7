"""Readies a rollout for the losses, inside the compiled update."""

import math

import keras
import tensorflow as tf

from greenroom.core.rollout import Rollout
from greenroom.core.spec import Spec
from greenroom.learner.algorithm import Algorithm, Tensors
from greenroom.learner.encoders import Encoder
from greenroom.learner.update.parameters import held


def unpack(rollout: Rollout, spec: Spec, reward_limit: tf.Tensor | float = math.inf) -> Rollout:
    """Replaces whatever padding holds by harmless values, and rebuilds frame stacks."""
    valid = rollout.weights > 0
    acted_in = tf.pad(valid, [[0, 1], [0, 0]])
    bootstrapped_from = tf.pad(valid & (rollout.discounts > 0), [[1, 0], [0, 0]])
    needed = acted_in | bootstrapped_from
    states = [
        # Any bytes are a harmless picture, and pictures are large.
        state
        if state.dtype == tf.uint8 and leaf.image_axes
        else _kept(needed, state, leaf.start if leaf.is_categorical else 0)
        for state, leaf in zip(rollout.states, spec.observations, strict=True)
    ]
    for frames in rollout.frames:
        width = frames.shape[1]
        rows = states[0] * width + tf.range(width)[:, None]
        states = [tf.gather(tf.reshape(frames, [-1, *frames.shape[2:]]), rows)]
    return Rollout(
        states=tuple(states),
        actions=tuple(_kept(valid, action) for action in rollout.actions),
        rewards=tf.clip_by_value(_kept(valid, rollout.rewards), -reward_limit, reward_limit),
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


def observe(algorithm: Algorithm, rollout: Rollout) -> None:
    """Moves the statistics of the inputs, and those within the user's encoders, as of batch normalisation."""
    states, weights = [states[:-1] for states in rollout.states], tf.reshape(rollout.weights, [-1])
    algorithm.preprocessor.observe(states, weights, algorithm.observers)
    layers = [inner for layer in held(vars(algorithm), keras.Layer) for inner in layer._flatten_layers()]
    for encoder in held(layers, Encoder):
        if encoder.own and encoder.own.non_trainable_weights:
            # Such layers know no padding, so real steps stand in for it.
            real_first = tf.argsort(weights, direction="DESCENDING", stable=True)
            rows = tf.gather(
                real_first,
                tf.range(weights.shape[0]) % tf.maximum(tf.cast(tf.reduce_sum(weights), tf.int32), 1),
            )
            inputs = [tf.gather(tensor, rows) for tensor in algorithm.preprocessor.inputs(states)]
            encoder.observe(inputs, algorithm.noise.seed)


def _kept(flags: tf.Tensor, array: tf.Tensor, filler: object = 0) -> tf.Tensor:
    flags = tf.reshape(flags, [*flags.shape] + [1] * (array.shape.rank - 2))
    return tf.where(flags, array, tf.constant(filler, array.dtype))
