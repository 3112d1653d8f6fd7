"""One policy in environments that all step together."""

from collections.abc import Sequence

import numpy as np

from greenroom.actors.inference import runtime
from greenroom.actors.randomness import NoiseProcess, draw_noise, spread_epsilon
from greenroom.actors.rollouts.unrolls import Step, Unroller
from greenroom.core.config import Config
from greenroom.core.errors import UsageError
from greenroom.core.messages import ActingOutputs, Graph, Weights
from greenroom.core.spec import Spec


class Solo(Unroller):
    def __init__(
        self,
        spec: Spec,
        config: Config,
        graph: Graph,
        places: np.ndarray,
        random: np.random.Generator,
        first: Step,
        actor: int,
    ) -> None:
        self._policy, self._places, self._random, self._actor = runtime.start(graph), places, random, actor
        self._process = NoiseProcess(spec, places, random)
        super().__init__(spec, config, graph.memory_size, first)
        self._check(first)

    def begin(self, weights: Weights, greedy: bool) -> None:
        self._policy.load(weights.vector)
        self._epsilon = spread_epsilon(0 if greedy else weights.epsilon, self._places, self._config)
        shape = (self._config.unroll_length, self.width)
        self._noise = draw_noise(self._spec, shape, None if greedy else self._random)
        self._process.correlate(self._noise, 0 if greedy else weights.noise_correlation)

    def decide(self) -> Sequence[np.ndarray]:
        decided = ActingOutputs.of(
            self._policy(*self.states, self.memory, self.masks, self._noise[self.time], self._epsilon)
        )
        self.acted(decided)
        return decided.env_actions

    def observe(self, step: Step) -> None:
        self._check(step)
        super().observe(step)

    def _check(self, step: Step) -> None:
        if step.masks is not None:
            for column in np.flatnonzero(self._spec.without_choice(step.masks) & ~step.ended):
                raise UsageError(
                    f"The action_mask of environment {column} of actor {self._actor} allows no action, "
                    "though its episode has not ended."
                )
