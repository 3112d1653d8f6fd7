"""What the learner sends to actors: a graph once, and then weights and sample requests."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, Literal, NamedTuple

import numpy as np

from greenroom.core import keywords
from greenroom.core.errors import UsageError
from greenroom.core.rollout import Fragment


class Weights(NamedTuple):
    version: int  # the number of updates behind them
    # The variables end to end, normalisers included. For actors, just those that they read.
    vector: np.ndarray
    epsilon: float = 0.0  # how much to explore, for algorithms whose policy does not say
    noise_correlation: float = 0.0  # from one step to the next
    rival: Weights | None = None  # Under self-play, the past policy that new games may meet.


class SampleRequest(NamedTuple):
    """Asks an actor for one rollout fragment."""

    actor: int
    generation: int  # Comes back with the fragment. It changes when the learner gives up earlier requests.
    step_limit: float = math.inf  # for all fragments of this generation together, near the end of a short run


class EnvCall(NamedTuple):
    """A method that a callback has called on every environment. New environments get the call too."""

    method: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @classmethod
    def checked(cls, method: Any, args: Any, kwargs: Any) -> EnvCall:
        if not isinstance(method, str) or method.startswith("_"):
            raise UsageError(f"call_env takes the name of a public method, not {method!r}.")
        try:
            saved = keywords.read({"args": list(args), "kwargs": kwargs})
        except ValueError as error:
            raise UsageError(
                f"The arguments of {method} must be such as env_kwargs can hold: {error}."
            ) from None
        return cls(method, tuple(saved["args"]), saved["kwargs"])

    @classmethod
    def from_json(cls, saved: Any) -> EnvCall:
        return cls.checked(**keywords.read(saved))

    def to_json(self) -> Any:
        return keywords.to_json({"method": self.method, "args": list(self.args), "kwargs": self.kwargs})

    @property
    def topic(self) -> tuple[object, ...]:
        """A later call on the same topic replaces it. A leading text or a keyword may name what is set."""
        return self.method, *(name for name in self.args[:1] if isinstance(name, str)), *sorted(self.kwargs)


class Pulse(NamedTuple):
    """A slow actor's sign of life in the middle of a fragment."""

    actor: int
    steps: int
    silence: float  # seconds before it


SendPulses = Callable[[Sequence[Pulse]], Future[bool]]  # The answer is whether to go on.
Publish = Callable[[Weights | None, Sequence[SampleRequest]], None]  # to the parameter server
Deliver = Callable[[Fragment, int], None]  # to the learner, with the generation of the request


class ActingOutputs[Array](NamedTuple):
    """What the acting graph returns, as arrays, tensors or the names of tensors."""

    samples: Sequence[Array]  # for each leaf of the action, as the rollout records it
    env_actions: Sequence[Array]  # the same, as the environment takes it
    log_probs: Array
    memory: Array

    @staticmethod
    def of(outputs: Sequence[Array]) -> ActingOutputs[Array]:
        leaves = len(outputs) // 2 - 1
        return ActingOutputs(outputs[:leaves], outputs[leaves:-2], outputs[-2], outputs[-1])

    def flat(self) -> list[Array]:
        return [*self.samples, *self.env_actions, self.log_probs, self.memory]


class Graph(NamedTuple):
    """A function of (*states, memory, masks, noise, epsilon) and the weights, for any batch size.

    The acting graph returns flat `ActingOutputs`, and the value graph (values,). Noise is a Gumbel variate
    for each option, then a normal one for each continuous dimension. With noise and ε at 0 it is greedy.
    """

    runtime: Literal["litert", "tensorflow"]
    program: bytes
    inputs: dict[str, int]  # tensor name → position of the argument, for those that the graph reads
    variables: dict[str, tuple[int, tuple[int, ...]]]  # tensor name → offset in the vector, and shape
    outputs: list[str]
    memory_size: int
    start: int = 0  # Where its own weights begin in the vector, after those of other policies.

    def split(self, vector: np.ndarray) -> list[np.ndarray]:
        """The values of its variables."""
        places, vector = self.variables.values(), vector[self.start :]
        return [vector[offset : offset + math.prod(shape)].reshape(shape) for offset, shape in places]


class Example(NamedTuple):
    """A call of the acting graph as the learner computes it, which an actor's runtime must reproduce."""

    vector: np.ndarray
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]
