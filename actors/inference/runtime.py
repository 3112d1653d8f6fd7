"""Runs the learner's exported graphs, with no knowledge of Keras."""

import abc
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from greenroom.core.errors import RunError
from greenroom.core.messages import Example, Graph
from greenroom.core.quiet import native_logs_hidden

FEWEST_WEIGHTS_TO_FREEZE = 50_000


class Runtime(abc.ABC):
    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    @abc.abstractmethod
    def load(self, vector: np.ndarray) -> None:
        """Takes the weights for the calls that follow."""

    @abc.abstractmethod
    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]: ...

    def verify(self, example: Example) -> None:
        self.load(example.vector)
        for got, expected in zip(self(*example.inputs), example.outputs, strict=True):
            if not np.allclose(got, expected, rtol=1e-3, atol=1e-3):
                raise RunError(
                    f"The policy gives other outputs in {self.graph.runtime} than in the learner: "
                    f"{got.ravel()[:4]} for {expected.ravel()[:4]}."
                )


class LiteRuntime(Runtime):
    """A few microseconds a call, and no import of TensorFlow."""

    def __init__(self, graph: Graph) -> None:
        from ai_edge_litert.interpreter import Interpreter

        super().__init__(graph)
        self._interpreter = Interpreter(model_content=graph.program, num_threads=1)
        with native_logs_hidden():
            signature = self._interpreter.get_signature_runner()
        inputs, outputs = signature.get_input_details(), signature.get_output_details()
        self._inputs = [(inputs[name]["index"], position) for name, position in graph.inputs.items()]
        self._weights = [inputs[name]["index"] for name in graph.variables]
        self._outputs = [outputs[name]["index"] for name in graph.outputs]
        self._batch = 0

    def load(self, vector: np.ndarray) -> None:
        self._vector = vector
        if self._batch:
            self._set_weights()

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        interpreter = self._interpreter
        if len(inputs[0]) != self._batch:
            self._resize(inputs)
        for index, position in self._inputs:
            interpreter.set_tensor(index, inputs[position])
        interpreter.invoke()
        return list(map(interpreter.get_tensor, self._outputs))

    def _resize(self, inputs: Sequence[np.ndarray]) -> None:
        for index, position in self._inputs:
            self._interpreter.resize_tensor_input(index, inputs[position].shape)
        with native_logs_hidden():
            self._interpreter.allocate_tensors()
        self._batch = len(inputs[0])
        self._set_weights()

    def _set_weights(self) -> None:
        for index, variable in zip(self._weights, self.graph.split(self._vector), strict=True):
            self._interpreter.set_tensor(index, variable)


class FrozenRuntime(LiteRuntime):
    """Takes milliseconds to load weights, and then convolves and multiplies several times as fast."""

    def __init__(self, graph: Graph) -> None:
        from greenroom.actors.inference.freezing import Freezer

        super().__init__(graph)
        self._freezer = Freezer(graph.program, self._weights)

    def load(self, vector: np.ndarray) -> None:
        program = self._freezer.program(self.graph.split(vector))
        self._interpreter, self._batch = type(self._interpreter)(model_content=program, num_threads=1), 0

    def _set_weights(self) -> None:
        """The program holds them."""


class TensorFlowRuntime(Runtime):
    """For a network with layers that LiteRT lacks."""

    def __init__(self, graph: Graph) -> None:
        is_first_to_load = "tensorflow" not in sys.modules
        with native_logs_hidden():
            import tensorflow as tf

            if is_first_to_load:  # It would start every GPU, and acting needs none.
                tf.config.set_visible_devices([], "GPU")
            tf.config.list_logical_devices()
        super().__init__(graph)
        definition = tf.compat.v1.GraphDef.FromString(graph.program)
        imported = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(definition, name=""), [])
        self._function = imported.prune(
            [f"{name}:0" for name in (*graph.inputs, *graph.variables)], graph.outputs
        )
        self._tf: Any = tf

    def load(self, vector: np.ndarray) -> None:
        with self._tf.device("CPU"):
            self._weights = [self._tf.constant(variable) for variable in self.graph.split(vector)]

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        with self._tf.device("CPU"):
            tensors = [self._tf.constant(inputs[position]) for position in self.graph.inputs.values()]
            return [output.numpy() for output in self._function(*tensors, *self._weights)]


def start(graph: Graph) -> Runtime:
    if graph.runtime == "tensorflow":
        return TensorFlowRuntime(graph)
    shapes = [shape for _, shape in graph.variables.values()]
    convolves = any(len(shape) > 2 for shape in shapes)
    is_large = sum(map(math.prod, shapes)) >= FEWEST_WEIGHTS_TO_FREEZE
    return FrozenRuntime(graph) if convolves or is_large else LiteRuntime(graph)


def verify(graphs: Sequence[Graph], examples: Sequence[Example]) -> None:
    for graph, example in zip(graphs, examples, strict=False):
        start(graph._replace(start=0)).verify(example)
