"""Exports the graphs that actors, evaluation and `load_policy` run."""

import contextlib
import math
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf
from numpy.typing import DTypeLike
from tensorflow.lite.python.convert_phase import ConverterError

from greenroom.core.messages import ActingOutputs, Example, Graph
from greenroom.core.quiet import native_logs_hidden
from greenroom.learner.algorithm import Algorithm
from greenroom.learner.layers.distributions import to_env_action
from greenroom.learner.learner import Learner
from greenroom.learner.update import contract
from greenroom.learner.update.parameters import Layout, Scope

EXAMPLE_BATCH = 3


class Graphs:
    def __init__(self, algorithm: Algorithm, layout: Layout) -> None:
        self._algorithm, self._layout = algorithm, layout
        spec = algorithm.spec
        self._arguments: list[tuple[tuple[int, ...], DTypeLike]] = [
            *((leaf.shape, leaf.dtype) for leaf in spec.observations),
            ((algorithm.memory_size,), np.float32),
            ((spec.mask_size,), np.bool_),
            ((spec.mask_size + spec.continuous_size,), np.float32),
            ((1,), np.float32),
        ]
        self._functions = {"act": self._trace(self.act)}
        if type(algorithm).value is not Algorithm.value:
            self._functions["value"] = self._trace(self.value)

    def act(self, *arguments: tf.Tensor) -> list[tf.Tensor]:
        *states, memory, masks, noise, epsilon = arguments
        algorithm = self._algorithm
        if observed := algorithm.spec.observed_mask(states):
            masks &= (
                tf.concat(
                    [
                        tf.reshape(tf.cast(part, tf.float32), [-1, math.prod(part.shape[1:])])
                        for part in observed
                    ],
                    -1,
                )
                != 0
            )
        seen = [None if index in algorithm.spec.privileged else state for index, state in enumerate(states)]
        decision = algorithm.act(algorithm.preprocessor.inputs(seen), memory, masks, noise, epsilon)
        contract.check_decision(algorithm, decision)
        env_actions = list(map(to_env_action, algorithm.spec.actions, decision.actions, strict=True))
        return ActingOutputs(decision.actions, env_actions, decision.log_probs, decision.memory).flat()

    def value(self, *arguments: tf.Tensor) -> list[tf.Tensor]:
        *states, memory, _, _, _ = arguments
        algorithm = self._algorithm
        values: tf.Tensor = algorithm.value(algorithm.preprocessor.inputs(states), memory)
        return [values[:, :-1] if algorithm.config.curiosity else values]

    def export(self, use_litert: bool = True) -> dict[str, Graph]:
        return {name: self._export(function, use_litert) for name, function in self._functions.items()}

    def example(self, vector: np.ndarray) -> Example:
        """The acting graph on random inputs, with weights shaken, since a new policy is near uniform."""
        random = np.random.default_rng(0)
        trainable = len(vector) - sum(math.prod(variable.shape) for variable in self._layout.untrained)
        shake = random.normal(0, 0.01, len(vector)) * (np.arange(len(vector)) < trainable)
        vector = (vector + shake).astype(np.float32)
        inputs = [
            random.uniform(0, 2, (EXAMPLE_BATCH, *shape)).astype(dtype) for shape, dtype in self._arguments
        ]
        for state, leaf in zip(inputs, self._algorithm.spec.observations, strict=False):
            if leaf.is_categorical:
                state[:] = leaf.start
        inputs[-1] /= 2
        parts = np.split(vector, self._layout.offsets()[1:])
        variables = [part.reshape(v.shape) for part, v in zip(parts, self._layout.variables, strict=True)]
        with tf.device("CPU"):
            outputs = self._functions["act"](*map(tf.constant, inputs + variables))
        return Example(vector, inputs, [outputs[name].numpy() for name in sorted(outputs)])

    def _trace(self, method: Callable[..., Sequence[tf.Tensor]]) -> tf.types.experimental.ConcreteFunction:
        """Weights are inputs, so a graph is converted once however often they change."""
        count, variables = len(self._arguments), self._layout.variables

        def function(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
            with Scope(list(zip(variables, tensors[count:], strict=True))) as scope:
                outputs = method(*tensors[:count])
            scope.refuse_assignments(f"`{method.__name__}`")
            return {f"output_{i:04}": output for i, output in enumerate(outputs)}

        shapes = [((None, *shape), dtype) for shape, dtype in self._arguments]
        shapes += [(variable.shape, np.float32) for variable in variables]
        signature = [tf.TensorSpec(shape, dtype, f"input_{i}") for i, (shape, dtype) in enumerate(shapes)]
        traced = tf.function(function, autograph=False).get_concrete_function(*signature)
        contract.check_pure(traced)
        return traced

    def _export(self, function: tf.types.experimental.ConcreteFunction, use_litert: bool) -> Graph:
        count = len(self._arguments)
        read = {tensor.op.name: i for i, tensor in enumerate(function.inputs) if tensor.consumers()}
        places = list(
            zip(self._layout.offsets(), (tuple(v.shape) for v in self._layout.variables), strict=True)
        )
        inputs = {name: i for name, i in read.items() if i < count}
        variables = {name: places[i - count] for name, i in read.items() if i >= count}
        memory_size = self._algorithm.memory_size
        if use_litert and (program := to_litert(function)):
            return Graph(
                "litert", program, inputs, variables, sorted(function.structured_outputs), memory_size
            )
        program = function.graph.as_graph_def().SerializeToString()
        return Graph(
            "tensorflow", program, inputs, variables, [t.name for t in function.outputs], memory_size
        )


def export_with_example(learner: Learner, use_litert: bool = True) -> tuple[dict[str, Graph], Example]:
    graphs = Graphs(learner.algorithm, learner.layout)
    return graphs.export(use_litert), graphs.example(learner.vector)


def to_litert(function: tf.types.experimental.ConcreteFunction) -> bytes | None:
    """None where the user's own layers have an operation that LiteRT lacks."""
    logger = tf.get_logger()
    was_disabled, logger.disabled = logger.disabled, True  # In a notebook it names scratch files.
    try:
        with native_logs_hidden(), contextlib.suppress(ConverterError):
            return tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module()).convert()
        return None
    finally:
        logger.disabled = was_disabled
