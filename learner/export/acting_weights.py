"""Picks the weights that acting reads, so that actors are sent no critic."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from greenroom.core.messages import Example, Graph, Weights


class ActingWeights:
    def __init__(self, graphs: Sequence[Graph]) -> None:
        """Takes graphs of the whole vector. Its own `graphs` find their weights in what it picks."""
        self._parts: list[slice] = []
        self.graphs: list[Graph] = []
        start = 0
        for graph in graphs:
            places = graph.variables.values()
            self._parts += [
                slice(graph.start + at, graph.start + at + math.prod(shape)) for at, shape in places
            ]
            *offsets, size = itertools.accumulate((math.prod(shape) for _, shape in places), initial=0)
            moved = zip(offsets, (shape for _, shape in places), strict=True)
            self.graphs.append(
                graph._replace(variables=dict(zip(graph.variables, moved, strict=True)), start=start)
            )
            start += size

    def __call__(self, weights: Weights) -> Weights:
        return weights._replace(
            vector=self._pick(weights.vector), rival=weights.rival and self(weights.rival)
        )

    @classmethod
    def example(cls, graph: Graph, example: Example) -> Example:
        """An example has only its own policy's weights."""
        return example._replace(vector=cls([graph._replace(start=0)])._pick(example.vector))

    def _pick(self, vector: np.ndarray) -> np.ndarray:
        return np.concatenate([vector[:0], *(vector[part] for part in self._parts)])
