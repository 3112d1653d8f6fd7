"""Makes the weights of a LiteRT graph constants, which LiteRT then packs once instead of at every call."""

from collections.abc import Sequence

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from greenroom.core.quiet import native_logs_hidden


class Freezer:
    """Splits a graph in two. What depends on the weights alone is run once, and written into the rest."""

    def __init__(self, program: bytes, weights: Sequence[int]) -> None:
        """`weights` are the indices of their tensors. Every tensor keeps its index."""
        model = schema.ModelT.InitFromPackedBuf(program)
        model.signatureDefs = []
        graph = model.subgraphs[0]
        literals = {i for i, t in enumerate(graph.tensors) if model.buffers[t.buffer].data is not None}
        derived = set(weights)
        once, each_call = [], []
        for operation in graph.operators:
            inputs = {index for index in operation.inputs.tolist() if index >= 0} - literals
            if inputs and inputs <= derived:
                once.append(operation)
                derived.update(operation.outputs.tolist())
            else:
                each_call.append(operation)
        self._weights = list(weights)
        self._constants = sorted(derived & {i for operation in each_call for i in operation.inputs.tolist()})

        arguments, results = [index for index in graph.inputs if index not in weights], graph.outputs
        graph.operators, graph.inputs, graph.outputs = once, self._weights, self._constants
        self._deriving = Interpreter(model_content=bytes(_packed(model)), num_threads=1)
        with native_logs_hidden():
            self._deriving.allocate_tensors()

        graph.operators, graph.inputs, graph.outputs = each_call, arguments, results
        for index in self._constants:
            tensor, values = graph.tensors[index], self._deriving.get_tensor(index)
            tensor.buffer, tensor.shape, tensor.shapeSignature = len(model.buffers), values.shape, None
            model.buffers.append(schema.BufferT(np.zeros(values.nbytes, np.uint8)))
        self._program = _packed(model)

    def program(self, variables: Sequence[np.ndarray]) -> bytes:
        for index, variable in zip(self._weights, variables, strict=True):
            self._deriving.set_tensor(index, variable)
        self._deriving.invoke()
        model = schema.Model.GetRootAs(self._program)
        for index in self._constants:
            view = model.Buffers(model.Subgraphs(0).Tensors(index).Buffer()).DataAsNumpy()
            view[:] = self._deriving.tensor(index)().ravel().view(np.uint8)
        return bytes(self._program)


def _packed(model: schema.ModelT) -> bytearray:
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return builder.Output()
