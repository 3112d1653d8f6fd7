"""A trained policy, for use in the caller's own loop."""

from typing import Any

import numpy as np

from greenroom.actors.inference import runtime
from greenroom.actors.randomness import draw_noise
from greenroom.core import masks
from greenroom.core.errors import UsageError
from greenroom.core.messages import ActingOutputs, Graph, Weights
from greenroom.core.spec import Spec


class Policy:
    """Takes one raw observation at a time. With memory, call `reset` at the start of each episode."""

    def __init__(
        self, spec: Spec, graphs: dict[str, Graph], weights: Weights, seed: int | None = None
    ) -> None:
        self.spec, self.graphs, self.weights = spec, graphs, weights
        self._runtimes = {name: runtime.start(graph) for name, graph in graphs.items()}
        for started in self._runtimes.values():
            started.load(weights.vector)
        self._random = np.random.default_rng(seed)
        self._all_legal = np.ones((1, spec.mask_size), bool)
        self.reset()

    def reset(self) -> None:
        """Forgets the episode so far."""
        self._memory = np.zeros((1, self.graphs["act"].memory_size), np.float32)

    def act(self, observation: Any, action_mask: Any = None, *, greedy: bool = True) -> Any:
        """The action, ready for `env.step`. Pass the environment's mask, unless the observation holds it."""
        given = None if action_mask is None else masks.flatten(self.spec, action_mask)
        legal = masks.combined(given, masks.within(self.spec, observation))
        if legal is not None and self.spec.without_choice(legal):
            raise UsageError("The action_mask allows no action.")
        decided = ActingOutputs.of(self._call("act", observation, legal, greedy))
        self._memory = decided.memory
        return self.spec.split_actions(decided.env_actions)[0]

    def value(self, observation: Any) -> np.ndarray:
        """Each head's expected discounted return, [K]. It leaves memory alone, so call it before `act`."""
        if "value" not in self._runtimes:
            raise UsageError("This policy's algorithm learns no state values.")
        return self._call("value", observation, None, greedy=True)[0][0]

    def _call(self, graph: str, observation: Any, legal: np.ndarray | None, greedy: bool) -> list[np.ndarray]:
        states = self.spec.flatten_observations([observation])
        if not all(np.isfinite(state).all() for state in states):
            raise UsageError("The observation holds NaN or infinity.")
        noise = draw_noise(self.spec, (1,), None if greedy else self._random)
        epsilon = np.full((1, 1), 0 if greedy else self.weights.epsilon, np.float32)
        return self._runtimes[graph](
            *states, self._memory, self._all_legal if legal is None else legal[None], noise, epsilon
        )
