"""An algorithm's variables as a few flat vectors.

The optimiser, the clipping, the check for NaN and the broadcast then each touch one array, whatever the
network. Keras variables only give the initial values: every trace runs with the vectors swapped in.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from greenroom.core.errors import UsageError
from greenroom.learner.algorithm import Algorithm, Tensors
from greenroom.learner.layers import products

# The vectors that no optimiser steps: what lies within the networks, and all else that the algorithm holds.
STATISTICS, STATE = "statistics", "state"


class Scope(keras.StatelessScope):
    """Inside it, layers read their variables from the vectors."""

    def __init__(self, pairs: list[tuple[keras.Variable, tf.Tensor]]) -> None:
        super().__init__(pairs)
        self.assigned: list[keras.Variable] = []

    def add_update(self, update: tuple[keras.Variable, tf.Tensor]) -> None:
        self.assigned.append(update[0])
        super().add_update(update)

    def refuse_assignments(self, where: str, allowed: Iterable[keras.Variable] = ()) -> None:
        known = set(map(id, allowed))
        for variable in self.assigned:
            if id(variable) not in known:
                raise UsageError(
                    f"{where} assigns to {variable.path}, which would be lost. `prepare` may assign to any "
                    "variable made in __init__, and `loss` to those that no optimiser trains."
                )


class Layout:
    def __init__(self, algorithm: Algorithm) -> None:
        optimisers = getattr(algorithm, "optimisers", None)
        if not optimisers or optimisers.keys() & {STATISTICS, STATE}:
            raise UsageError(
                f"__init__ must set self.optimisers, under other names than {STATISTICS, STATE}."
            )
        self.groups = {
            name: [variable for variable in _variables(trained.layers) if variable.trainable]
            for name, trained in optimisers.items()
        }
        networks = [algorithm.preprocessor, *(trained.layers for trained in optimisers.values())]
        self.groups[STATISTICS] = [variable for variable in _variables(networks) if not variable.trainable]
        placed = [id(variable) for group in self.groups.values() for variable in group]
        if len(set(placed)) < len(placed):
            raise UsageError("Two optimisers train the same variable. Give each layer to one of them.")
        self.groups[STATE] = [
            variable for variable in _variables(vars(algorithm)) if id(variable) not in placed
        ]
        self.variables = [variable for group in self.groups.values() for variable in group]
        self.untrained = self.groups[STATISTICS] + self.groups[STATE]
        for variable in self.variables:
            if variable.dtype != "float32":
                raise UsageError(f"The variable {variable.path} is {variable.dtype}, and must be float32.")

    def initial(self) -> dict[str, np.ndarray]:
        return {
            name: np.concatenate([np.zeros(0, np.float32), *(variable.numpy().ravel() for variable in group)])
            for name, group in self.groups.items()
        }

    def split(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        """The vectors from their concatenation. One of format 1 has no state, which then is as it starts."""
        ends = np.cumsum([sum(_sizes(group)) for group in self.groups.values()])
        if len(vector) not in ends[-2:]:
            raise UsageError("The run's weights do not fit the network that these settings build.")
        vectors = dict(zip(self.groups, np.split(vector, ends[:-1]), strict=True))
        return vectors if len(vector) == ends[-1] else vectors | {STATE: self.initial()[STATE]}

    def using(self, vectors: Mapping[str, tf.Tensor]) -> Scope:
        pairs = []
        for name, group in self.groups.items():
            parts = products.split(vectors[name], _sizes(group)) if group else []
            pairs += [
                (variable, tf.reshape(part, variable.shape))
                for variable, part in zip(group, parts, strict=True)
            ]
        return Scope(pairs)

    def assigned(self, scope: Scope) -> Tensors:
        """The vectors in which something was assigned."""
        touched = set(map(id, scope.assigned))
        return {
            name: tf.concat([tf.reshape(scope.get_current_value(variable), [-1]) for variable in group], 0)
            for name, group in self.groups.items()
            if not touched.isdisjoint(map(id, group))
        }

    def offsets(self) -> list[int]:
        """Where each variable starts when the vectors are laid end to end, as in `Weights`."""
        return np.cumsum([0, *_sizes(self.variables)])[:-1].tolist()


def _sizes(variables: Iterable[keras.Variable]) -> list[int]:
    return [math.prod(variable.shape) for variable in variables]


def held(holder: Any, kind: Any) -> list[Any]:
    """The objects of that kind in any nest of lists, tuples and dicts, each once."""
    if isinstance(holder, kind):
        return [holder]
    items = (
        holder.values() if isinstance(holder, dict) else holder if isinstance(holder, list | tuple) else ()
    )
    return list({id(found): found for item in items for found in held(item, kind)}.values())


def _variables(holder: Any) -> list[keras.Variable]:
    found = held(holder, keras.Variable | keras.Layer)
    return held([item.weights if isinstance(item, keras.Layer) else item for item in found], keras.Variable)
