"""Those who play a game's agents: a policy that learns, one that does not, chance, or a function."""

import abc
import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Discrete

from greenroom.actors.inference.batched import BatchedPolicy
from greenroom.actors.randomness import NoiseProcess, draw_noise, preferred_actions, spread_epsilon
from greenroom.actors.rollouts.turns import Move, Turns, TurnUnroller
from greenroom.actors.rollouts.unrolls import Step, readable
from greenroom.core import masks, own_code
from greenroom.core.config import Config
from greenroom.core.errors import UsageError
from greenroom.core.messages import ActingOutputs, Weights
from greenroom.core.spec import Arrays, Spec

OPTIONAL_ARGUMENTS = ("agent", "action_mask", "info")


class Room(NamedTuple):
    """What the players of one batch of games have in common."""

    agents: Sequence[str]
    places: np.ndarray  # [games], from 0, which explores most, to 1
    random: np.random.Generator


class Player(abc.ABC):
    """Plays agents of one kind, in any of the games."""

    def __init__(self, spec: Spec, room: Room) -> None:
        self.spec, self._room = spec, room
        self._due: Turns | None = None

    def begin(self, weights: Weights, greedy: bool) -> None:
        """Before each fragment."""

    def observe(self, turns: Turns, state: Arrays) -> None:
        """`state` holds, by game, what a central critic sees."""
        legal = legal_options(self.spec, turns, self._room.agents)
        self._due, self._legal = turns.take(~turns.ended), legal[~turns.ended]

    def moves(self) -> list[Move]:
        turns, self._due = self._due, None
        if turns is None or not len(turns.games):
            return []
        return list(zip(turns.games.tolist(), turns.agents.tolist(), self._choose(turns), strict=True))

    @abc.abstractmethod
    def _choose(self, turns: Turns) -> Sequence[Any]: ...


class Chance(Player):
    def __init__(self, spec: Spec, room: Room) -> None:
        super().__init__(copy.deepcopy(spec), room)  # The game may draw from its spaces too.
        self.spec.action_space.seed(int(room.random.integers(2**31)))

    def _choose(self, turns: Turns) -> Sequence[Any]:
        preferences = self._legal + self._room.random.random(self._legal.shape)
        return self.spec.split_actions(preferred_actions(self.spec, preferences))


class Scripted(Player):
    def __init__(self, spec: Spec, room: Room, function: Callable[..., Any]) -> None:
        super().__init__(spec, room)
        self._function, self._wanted = function, wanted_arguments(function)

    def _choose(self, turns: Turns) -> Sequence[Any]:
        space, actions = self.spec.action_space, []
        for row, observation in enumerate(turns.observations):
            agent, legal = self._room.agents[turns.agents[row]], self._legal[row]
            known = {"agent": agent, "action_mask": legal, "info": turns.infos[row]}
            action = self._function(observation, **{name: known[name] for name in self._wanted})
            if action is None or (
                isinstance(space, Discrete) and not (space.contains(action) and legal[action - space.start])
            ):
                raise UsageError(
                    f"The opponent that plays {agent!r} chose {action!r:.80}, which is not legal."
                )
            actions.append(action)
        return actions


class Network(Player):
    """A policy that does not learn. It keeps the weights that it is given, and its memory for each agent."""

    def __init__(self, spec: Spec, room: Room, policy: BatchedPolicy, seats: Mapping[int, int]) -> None:
        """`seats` tells the policy which of its agents each one is."""
        super().__init__(spec, room)
        self.policy, self._count, self._greedy = policy, len(seats), False
        self._seats, self._offsets = np.zeros((2, len(room.agents)), np.int32)
        self._seats[list(seats)], self._offsets[list(seats)] = list(seats.values()), np.arange(len(seats))
        self._memory = np.zeros((len(room.places) * len(seats), policy.graph.memory_size), np.float32)

    def begin(self, weights: Weights, greedy: bool) -> None:
        self._greedy = greedy

    def observe(self, turns: Turns, state: Arrays) -> None:
        self._memory[self._columns(turns)[turns.ended]] = 0
        turns, spec = turns.take(~turns.ended), self.spec.deployed
        if len(turns.games):
            super().observe(turns, state)
            seen, _ = readable(spec.flatten_observations(turns.observations))
            self._states = self.spec.completed(seen, self._seats[turns.agents], self._legal[:, :0])

    def _columns(self, turns: Turns) -> np.ndarray:
        return turns.games * self._count + self._offsets[turns.agents]

    def _choose(self, turns: Turns) -> Sequence[Any]:
        columns = self._columns(turns)
        noise = draw_noise(self.spec, (len(columns),), None if self._greedy else self._room.random)
        return self.spec.split_actions(self._decide(columns, noise).env_actions)

    def _decide(self, columns: np.ndarray, noise: np.ndarray) -> ActingOutputs[np.ndarray]:
        inputs = (*self._states, self._memory[columns], self._legal, noise, self._epsilon(columns))
        decided = self.policy.decide([inputs])[0].outputs
        self._memory[columns] = decided.memory
        return decided

    def _epsilon(self, columns: np.ndarray) -> np.ndarray:
        return np.full((len(columns), 1), 0 if self._greedy else self.policy.weights.epsilon, np.float32)


class Learning(Network):
    """A policy of the run, which explores and is recorded."""

    def __init__(
        self, spec: Spec, room: Room, policy: BatchedPolicy, seats: Mapping[int, int], config: Config
    ) -> None:
        super().__init__(spec, room, policy, seats)
        self._config, self._places = config, room.places.repeat(len(seats))
        self._process = NoiseProcess(spec, self._places, room.random)
        self.unroller = TurnUnroller(spec, config, policy.graph.memory_size, len(self._places))

    def begin(self, weights: Weights, greedy: bool) -> None:
        self.policy.weights, self._greedy = weights, greedy
        self._correlation = 0 if greedy else weights.noise_correlation
        self._epsilons = spread_epsilon(0 if greedy else weights.epsilon, self._places, self._config)

    def observe(self, turns: Turns, state: Arrays) -> None:
        spec, columns, goes_on = self.spec, self._columns(turns), ~turns.ended
        seats = [self._seats[turns.agents]] if spec.seats > 1 else []
        given = spec.flatten_observations(turns.observations, turns.terminated)
        states, unreadable = readable((*given, *seats, *(part[turns.games] for part in state)))
        legal = legal_options(spec, turns, self._room.agents)
        step = Step(states, legal, turns.rewards, turns.terminated, turns.ended)
        unreadable = np.zeros(len(columns), bool) if unreadable is None else unreadable
        self._memory[columns] = self.unroller.observe(columns, step, unreadable, self._memory[columns])
        self._due, self._legal = turns.take(goes_on), legal[goes_on]
        self._states = [part[goes_on] for part in states]

    def _decide(self, columns: np.ndarray, noise: np.ndarray) -> ActingOutputs[np.ndarray]:
        self._process.correlate(noise[None], self._correlation, columns)
        decided = super()._decide(columns, noise)
        self.unroller.acted(columns, decided)
        return decided

    def _epsilon(self, columns: np.ndarray) -> np.ndarray:
        return self._epsilons[columns]


def legal_options(spec: Spec, turns: Turns, names: Sequence[str]) -> np.ndarray:
    legal = masks.gathered(spec, turns.observations, turns.infos, turns.terminated)
    if legal is None:
        return np.ones((len(turns.games), spec.mask_size), bool)
    is_stuck = spec.without_choice(legal)
    for agent in turns.agents[is_stuck & ~turns.ended]:
        raise UsageError(
            f"The action_mask of the agent {names[agent]!r} allows no action, though it must move."
        )
    legal[is_stuck] = True  # A game that is cut off shows no option to those whose turn it is not.
    return legal


def wanted_arguments(function: Callable[..., Any]) -> list[str]:
    """Those that an opponent's function takes beside the observation. Raises TypeError if it needs others."""
    signature = own_code.signature(function)
    wanted = [name for name in list(signature.parameters)[1:] if name in OPTIONAL_ARGUMENTS]
    signature.bind(None, **dict.fromkeys(wanted))
    return wanted
