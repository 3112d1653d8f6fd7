"""Runs the acting graph once for several callers, whose number changes from call to call."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from greenroom.actors.inference import runtime
from greenroom.core.messages import ActingOutputs, Graph, Weights


class Decision(NamedTuple):
    outputs: ActingOutputs[np.ndarray]
    version: int


class BatchedPolicy:
    """LiteRT is slow to change its batch size, so each power of two has a runtime, and batches are padded."""

    weights: Weights  # Set before the first call, and whenever there are newer ones.

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._runtimes: dict[int, runtime.Runtime] = {}
        self._loaded: dict[int, Weights] = {}

    def decide(self, calls: Sequence[Sequence[np.ndarray]]) -> list[Decision]:
        """Each call holds the graph's inputs for some environments."""
        widths = [len(call[0]) for call in calls]
        total = sum(widths)
        size = 1 << (total - 1).bit_length() if self.graph.runtime == "litert" else 0
        if size > total:  # A real row is sure to be a legal input.
            calls = [*calls, [array[:1].repeat(size - total, axis=0) for array in calls[0]]]
        inputs = calls[0] if len(calls) == 1 else map(np.concatenate, zip(*calls, strict=True))
        outputs = self._runtime(size)(*inputs)

        bounds = itertools.pairwise(itertools.accumulate(widths, initial=0))
        return [
            Decision(ActingOutputs.of([output[start:end] for output in outputs]), self.weights.version)
            for start, end in bounds
        ]

    def _runtime(self, size: int) -> runtime.Runtime:
        if size not in self._runtimes:
            self._runtimes[size] = runtime.start(self.graph)
        if self._loaded.get(size) is not self.weights:
            self._runtimes[size].load(self.weights.vector)
            self._loaded[size] = self.weights
        return self._runtimes[size]
