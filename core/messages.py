"""What the learner sends to actors: a graph once, and then its weights."""

import math
from typing import Literal, NamedTuple

import numpy as np


class Weights(NamedTuple):
    version: int  # the number of updates behind them
    vector: np.ndarray  # every variable of the networks end to end, normalisers included
    epsilon: float = 0.0  # how much to explore, for algorithms whose policy does not say


class SampleRequest(NamedTuple):
    """Asks an actor for one fragment."""

    actor: int
    generation: int  # comes back with the fragment


class Graph(NamedTuple):
    """A function of (*states, memory, masks, noise, epsilon) and the weights, for any batch size.

    The acting graph returns (*actions, *env_actions, log_probs, memory), with each action as sampled and
    as the environment takes it. Noise is a Gumbel variate for each option, then a normal one for each
    continuous dimension; with noise and ε at zero the graph acts greedily.
    The value graph returns (values,).
    """

    runtime: Literal["litert", "tensorflow"]
    program: bytes
    inputs: dict[str, int]  # tensor name → position of the argument, for those that the graph reads
    variables: dict[str, tuple[int, tuple[int, ...]]]  # tensor name → offset in the vector, and shape
    outputs: list[str]
    memory_size: int

    def split(self, vector: np.ndarray) -> list[np.ndarray]:
        """The values of its variables."""
        places = self.variables.values()
        return [vector[offset : offset + math.prod(shape)].reshape(shape) for offset, shape in places]


class Example(NamedTuple):
    """A call of the acting graph as the learner computes it, which an actor's runtime must reproduce."""

    vector: np.ndarray
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]
