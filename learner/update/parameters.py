"""An algorithm's variables as a few flat vectors.

The optimiser, the clipping, the check for NaN and the broadcast then each touch one array, whatever the
network. Keras variables only give the initial values: every trace runs with the vectors swapped in.
"""

import math
from collections.abc import Iterable, Mapping

import keras
import numpy as np
import tensorflow as tf

from greenroom.learner.algorithm import Algorithm, Tensors

STATISTICS = "statistics"


class Layout:
    def __init__(self, algorithm: Algorithm) -> None:
        self.groups = {
            name: _distinct(variable for layer in trained.layers for variable in layer.trainable_variables)
            for name, trained in algorithm.optimisers.items()
        }
        layers = [layer for trained in algorithm.optimisers.values() for layer in trained.layers]
        self.groups[STATISTICS] = _distinct(
            weight for layer in (algorithm.preprocessor, *layers) for weight in layer.non_trainable_weights
        )
        self.variables = [variable for group in self.groups.values() for variable in group]

    def initial(self) -> dict[str, np.ndarray]:
        return {
            name: np.concatenate([np.zeros(0, np.float32), *(variable.numpy().ravel() for variable in group)])
            for name, group in self.groups.items()
        }

    def using(self, vectors: Mapping[str, tf.Tensor]) -> keras.StatelessScope:
        """A scope in which the layers read their variables from the vectors."""
        pairs = []
        for name, group in self.groups.items():
            parts = tf.split(vectors[name], _sizes(group)) if group else []
            pairs += [
                (variable, tf.reshape(part, variable.shape))
                for variable, part in zip(group, parts, strict=True)
            ]
        return keras.StatelessScope(pairs)

    def vectors(self, scope: keras.StatelessScope) -> Tensors:
        """The vectors with whatever was assigned in the scope."""
        return {
            name: tf.concat([tf.zeros(0), *(tf.reshape(scope.get_current_value(v), [-1]) for v in group)], 0)
            for name, group in self.groups.items()
        }

    def offsets(self) -> list[int]:
        """Where each variable starts when the vectors are laid end to end, as in `Weights`."""
        return np.cumsum([0, *_sizes(self.variables)])[:-1].tolist()


def _sizes(variables: Iterable[keras.Variable]) -> list[int]:
    return [math.prod(variable.shape) for variable in variables]


def _distinct(variables: Iterable[keras.Variable]) -> list[keras.Variable]:
    return list({id(variable): variable for variable in variables}.values())
