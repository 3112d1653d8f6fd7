"""The trunk that every algorithm's networks are built on."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import keras
import tensorflow as tf

from greenroom.core.config import Config
from greenroom.core.rollout import Rollout
from greenroom.core.spec import Spec
from greenroom.learner.encoders import Encoder, Inputs
from greenroom.learner.layers.products import Dense, side_by_side

CELLS = {"lstm": keras.layers.LSTMCell, "gru": keras.layers.GRUCell}


def dense(inputs: int, outputs: int, activation: str | None = None, gain: float = 2**0.5) -> keras.Layer:
    layer = Dense(outputs, activation, kernel_initializer=keras.initializers.Orthogonal(gain))
    layer.build((None, inputs))
    return layer


class Torso(keras.Layer):
    """An encoder, dense layers and, if the config asks, memory. Features are [N, width]."""

    def __init__(
        self,
        spec: Spec,
        config: Config,
        extra_inputs: int = 0,
        layer_norm: bool = False,
        is_critic: bool = False,
        encoder: Encoder | None = None,
    ) -> None:
        """Only a critic sees the critic_keys, and the whole game. It may share another's `encoder`."""
        super().__init__()
        self._activation, self._layer_norm = keras.activations.get(config.activation), layer_norm
        with _computing_in(config.precision):
            self.encoder = encoder or Encoder(spec, config, is_critic)
            widths = [self.encoder.size + extra_inputs, *config.hidden]
            self.hidden = [dense(*sizes) for sizes in itertools.pairwise(widths)]
        self.width = widths[-1]
        self.cell = None
        if config.memory:
            self.cell = CELLS[config.memory](config.memory_size)
            self.cell.build((None, self.width))
            # The heads see the present beside the memory, so memory need only carry what is hidden.
            self.width += config.memory_size

    def step(self, inputs: Inputs, memory: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The features of one step, and the memory for the next."""
        present = self.present(inputs)
        if self.cell is None:
            return present, memory
        recalled, memory = self._recall(present, memory)
        return tf.concat([present, recalled], -1), memory

    def unroll(self, inputs: Inputs, rollout: Rollout) -> tf.Tensor:
        """The features of all of a rollout's states, in time-major order, as the actor had them."""
        present = self.present(inputs)
        if self.cell is None:
            return present
        memory = rollout.memory[0]
        # A step of weight 0 wipes the memory that it leaves.
        kept = tf.pad(rollout.weights, [[0, 1], [0, 0]])[..., None]

        def advance(time: tf.Tensor, memory: tf.Tensor, outputs: tf.TensorArray) -> tuple:
            recalled, memory = self._recall(sequence[time], memory)
            return time + 1, memory * kept[time], outputs.write(time, recalled)

        sequence, steps = tf.reshape(present, [*kept.shape[:2], -1]), kept.shape[0]
        start = (0, memory, tf.TensorArray(tf.float32, steps, element_shape=(kept.shape[1], self.cell.units)))
        # The gradient needs this bound. With a second one, as tf.scan has, XLA would not know the length.
        recalled = tf.while_loop(lambda *_: True, advance, start, maximum_iterations=steps)[2].stack()
        return tf.concat([present, tf.reshape(recalled, [-1, self.cell.units])], -1)

    def present(self, inputs: Inputs, extra: tf.Tensor | None = None) -> tf.Tensor:
        """The features of the observation alone, or of it and the `extra_inputs`."""
        return self.through(self.hidden, _beside(self.encoder.features(inputs), extra))

    def through(self, layers: Iterable[Callable[[tf.Tensor], tf.Tensor]], features: tf.Tensor) -> tf.Tensor:
        for layer in layers:
            features = layer(features)
            features = self._activation(_normalised(features) if self._layer_norm else features)
        return tf.cast(features, tf.float32)

    def _recall(self, features: tf.Tensor, memory: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        assert self.cell is not None
        output, states = self.cell(features, tf.split(memory, memory.shape[-1] // self.cell.units, -1))
        return output, tf.concat(states, -1)


class Critic(keras.Layer):
    """Values [N, heads] of observations, or of them and actions."""

    def __init__(
        self,
        spec: Spec,
        config: Config,
        action_size: int,
        layer_norm: bool,
        heads: int = 1,
        encoder: Encoder | None = None,
    ) -> None:
        super().__init__()
        self.torso = Torso(spec, config, action_size, layer_norm, is_critic=True, encoder=encoder)
        self.head = dense(self.torso.width, heads, gain=0.1)

    def values(self, inputs: Inputs, actions: tf.Tensor | None = None) -> tf.Tensor:
        return self.head(self.torso.present(inputs, actions))


def values_of_each(critics: Sequence[Critic], inputs: Inputs, actions: tf.Tensor) -> list[tf.Tensor]:
    """Of critics that have one shape, and are computed together."""
    torsos = [critic.torso for critic in critics]
    layers = [
        functools.partial(side_by_side, same)
        for same in zip(*(torso.hidden for torso in torsos), strict=True)
    ]
    encoded = functools.cache(lambda encoder: _beside(encoder.features(inputs), actions))
    features = torsos[0].through(layers, tf.stack([encoded(torso.encoder) for torso in torsos]))
    return [critic.head(own) for critic, own in zip(critics, tf.unstack(features), strict=True)]


def _beside(features: tf.Tensor, extra: tf.Tensor | None) -> tf.Tensor:
    return features if extra is None else tf.concat([features, tf.cast(extra, features.dtype)], -1)


def _normalised(features: tf.Tensor) -> tf.Tensor:
    """To a root mean square of 1. A mean and a learned gain would cost time, and the next layer has both."""
    return features * tf.math.rsqrt(tf.reduce_mean(tf.square(features), -1, keepdims=True) + 1e-5)


@contextlib.contextmanager
def _computing_in(precision: str) -> Iterator[None]:
    """Layers made inside compute in this type, and keep their weights in float32."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy("mixed_bfloat16" if precision == "bfloat16" else "float32")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def over_time(flat: tf.Tensor, rollout: Rollout) -> tf.Tensor:
    """Gives outputs [N, ...] for a rollout's states their time and batch axes back."""
    return tf.reshape(flat, [-1, rollout.weights.shape[1], *flat.shape[1:]])
