"""A trained policy, for use in the caller's own loop."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium.spaces import Discrete

from greenroom.actors.inference import runtime
from greenroom.actors.randomness import draw_noise
from greenroom.core import masks
from greenroom.core.errors import UsageError
from greenroom.core.messages import ActingOutputs, Graph, Weights
from greenroom.core.spec import Arrays, Spec

FORCING_NOISE = 1e4  # More than any log-probability but that of an illegal option.
MOST_NOISE_IN_A_CALL = 2**22


class Seen(NamedTuple):
    states: Arrays
    legal: np.ndarray
    is_batch: bool


class Policy:
    """Takes raw observations, one or a batch. With memory, call `reset` at the start of each episode."""

    def __init__(
        self, spec: Spec, graphs: dict[str, Graph], weights: Weights, seed: int | None = None, seat: int = 0
    ) -> None:
        self.spec, self.graphs, self.weights = spec.deployed, graphs, weights
        self._trained_on, self._seat = spec, seat
        self._runtimes: dict[str, runtime.Runtime] = {}
        self._random, self._is_seeded = np.random.default_rng(seed), seed is not None
        self._memory: np.ndarray | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_runtimes": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if not self._is_seeded:  # Or every process of a pool would sample the same actions.
            self._random = np.random.default_rng()

    def reset(self, rows: Any = None) -> None:
        """Forgets the episode so far, or in a batch those of some rows, given as flags or indices."""
        if rows is None or self._memory is None:
            self._memory = None
        else:
            self._memory[rows] = 0

    def act(self, observation: Any, action_mask: Any = None, *, greedy: bool = True) -> Any:
        """The action, ready for `env.step`; for a batch, the actions as a vector environment takes them.

        Pass the environment's mask, unless the observation holds it.
        """
        seen = self._read(observation, action_mask)
        actions = self.decide(seen.states, seen.legal, greedy)
        return self.spec.nest_action(actions) if seen.is_batch else self.spec.split_actions(actions)[0]

    def decide(self, states: Arrays, legal: np.ndarray, greedy: bool) -> Sequence[np.ndarray]:
        """The same, from and to a batch of each leaf."""
        noise = draw_noise(self.spec, (len(legal),), None if greedy else self._random)
        decided = ActingOutputs.of(self._run("act", Seen(states, legal, True), noise, greedy))
        self._memory = decided.memory if decided.memory.size else None
        return decided.env_actions

    def value(self, observation: Any) -> np.ndarray:
        """Each head's expected discounted return, [K] or [N, K]. With memory, call it before `act`."""
        if "value" not in self.graphs:
            raise UsageError("This policy's algorithm learns no state values.")
        if self._trained_on.state_space is not None:
            raise UsageError("The values of a central critic need the whole game, and not one observation.")
        seen = self._read(observation, None, needs_action=False)
        (values,) = self._run("value", seen, draw_noise(self.spec, (len(seen.legal),), None), greedy=True)
        return values if seen.is_batch else values[0]

    def probabilities(self, observation: Any, action_mask: Any = None) -> np.ndarray:
        """Those with which `act(greedy=False)` takes each option, [n] or [N, n]. It leaves memory alone."""
        if len(self.spec.actions) > 1 or not isinstance(self.spec.actions[0].space, Discrete):
            raise UsageError(f"probabilities needs one Discrete action, not {self.spec.action_space}.")
        seen, count = self._read(observation, action_mask), self.spec.mask_size
        probabilities, pairs = np.zeros(seen.legal.shape), np.argwhere(seen.legal)
        # The graph gives the probability of the option that it takes, so noise makes it take each in turn.
        for part in np.array_split(pairs, -(-len(pairs) * count // MOST_NOISE_IN_A_CALL)):
            rows, options = part.T
            noise = np.float32(FORCING_NOISE) * (options[:, None] == np.arange(count))
            decided = ActingOutputs.of(self._run("probabilities", seen, noise, False, rows))
            probabilities[rows, options] = np.exp(decided.log_probs) * (decided.samples[0] == options)
        return probabilities if seen.is_batch else probabilities[0]

    def _run(
        self, use: str, seen: Seen, noise: np.ndarray, greedy: bool, rows: Any = slice(None)
    ) -> list[np.ndarray]:
        if use not in self._runtimes:  # Each use has its own, since LiteRT is slow to change its batch size.
            self._runtimes[use] = runtime.start(self.graphs.get(use, self.graphs["act"]))
            self._runtimes[use].load(self.weights.vector)
        memory = self._memory
        if memory is None:
            memory = np.zeros((len(seen.legal), self.graphs["act"].memory_size), np.float32)
        elif len(memory) != len(seen.legal):
            raise UsageError(
                f"The policy remembers {len(memory)} episode(s), and got {len(seen.legal)}. Call reset()."
            )
        epsilon = np.full((len(noise), 1), 0 if greedy else self.weights.epsilon, np.float32)
        return self._runtimes[use](
            *[state[rows] for state in seen.states], memory[rows], seen.legal[rows], noise, epsilon
        )

    def _read(self, observation: Any, action_mask: Any, needs_action: bool = True) -> Seen:
        spec, whole, form = self.spec, self._trained_on, self._form(observation)
        observations = [observation] if form == "one" else observation
        given = (spec if needs_action else whole).flatten_observations(observations, False, form == "stacked")
        if len(counts := {len(state) for state in given}) > 1:
            raise UsageError(f"The parts of the observation hold batches of {sorted(counts)}.")
        (count,) = counts
        seats = np.full(count, self._seat, np.int32)
        states = (
            tuple(whole.completed(given, seats, seats))
            if needs_action
            else (*given, *[seats] * (whole.seats > 1))
        )
        if not all(np.isfinite(state).all() for state in states):
            raise UsageError("The observation holds NaN or infinity.")
        legal = np.ones((count, spec.mask_size), bool)
        if action_mask is not None:
            legal &= masks.flatten(spec, action_mask, () if form == "one" else (count,))
        if spec.mask_leaves and form == "stacked":
            legal &= masks.within(spec, observations, (count,))
        elif spec.mask_leaves:
            legal &= [masks.within(spec, one) for one in observations]
        if (
            needs_action
            and (action_mask is not None or spec.mask_leaves)
            and spec.without_choice(legal).any()
        ):
            raise UsageError("The action_mask allows no action.")
        return Seen(states, legal, form != "one")

    def _form(self, observation: Any) -> Literal["one", "listed", "stacked"]:
        """A batch is a list of observations, or has a leading axis in each of its parts."""
        leaves = self.spec.observations
        with contextlib.suppress(LookupError, TypeError, ValueError):
            extra_axes = {np.ndim(leaf.pick(observation)) - len(leaf.shape) for leaf in leaves}
            if max(extra_axes) <= 0 or (isinstance(observation, Mapping | tuple) and extra_axes != {1}):
                return "one"
            if not isinstance(observation, list) and len(leaves[0].pick(observation)):
                return "stacked"
        return "listed" if isinstance(observation, list | tuple | np.ndarray) and len(observation) else "one"
