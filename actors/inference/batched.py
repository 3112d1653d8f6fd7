"""Runs the acting graph once for several callers, whose number changes from call to call."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from greenroom.actors.inference import runtime
from greenroom.core.messages import Graph, Weights


class Decision(NamedTuple):
    samples: Sequence[np.ndarray]  # for the rollout
    env_actions: Sequence[np.ndarray]  # for the environments
    log_probs: np.ndarray
    memory: np.ndarray
    version: int


class BatchedPolicy:
    """LiteRT is slow to change its batch size, so each power of two has a runtime, and batches are padded."""

    weights: Weights  # Set before the first call, and whenever there are newer ones.

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._runtimes: dict[int, runtime.Runtime] = {}
        self._loaded: dict[int, Weights] = {}

    def decide(self, calls: Sequence[Sequence[np.ndarray]]) -> list[Decision]:
        """Each call holds the graph's inputs for some environments."""
        widths = [len(call[0]) for call in calls]
        total = sum(widths)
        size = 1 << (total - 1).bit_length() if self._graph.runtime == "litert" else 0
        if size > total:  # A real row is sure to be a legal input.
            calls = [*calls, [array[:1].repeat(size - total, axis=0) for array in calls[0]]]
        inputs = calls[0] if len(calls) == 1 else map(np.concatenate, zip(*calls, strict=True))
        outputs = self._runtime(size)(*inputs)

        decisions, start, parts = [], 0, len(outputs) // 2 - 1
        for width in widths:
            *chosen, log_probs, memory = (output[start : start + width] for output in outputs)
            decisions.append(
                Decision(chosen[:parts], chosen[parts:], log_probs, memory, self.weights.version)
            )
            start += width
        return decisions

    def _runtime(self, size: int) -> runtime.Runtime:
        if size not in self._runtimes:
            self._runtimes[size] = runtime.start(self._graph)
        if self._loaded.get(size) is not self.weights:
            self._runtimes[size].load(self.weights.vector)
            self._loaded[size] = self.weights
        return self._runtimes[size]
