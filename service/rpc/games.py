"""The service for outside games with several agents: the run plays them all, and learns from what happens."""

import contextlib
import itertools
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict, Tuple

from greenroom.actors.play.seating import Opponent
from greenroom.actors.play.table import Table
from greenroom.actors.rollouts.turns import Move, Turns
from greenroom.core import spaces
from greenroom.core.errors import UsageError
from greenroom.core.games import GameSpec
from greenroom.core.spec import Spec
from greenroom.protos import codec
from greenroom.protos import greenroom_pb2 as pb
from greenroom.rpc import limits
from greenroom.rpc.exchange import Exchange, Sender, Service
from greenroom.rpc.server import OutOfOrder, TooLarge, in_order
from greenroom.rpc.wire import MOST_ENVS, Wire, forbid, read


class Games(Service):
    def __init__(
        self, exchange: Exchange, random: np.random.Generator, opponents: Sequence[Opponent]
    ) -> None:
        super().__init__(exchange)
        self._random, self._opponents = random, opponents

    async def Play(self, requests: AsyncIterator[pb.PlayRequest]) -> AsyncIterator[pb.PlayReply]:
        exchange, spec = self._exchange, self._spec
        if not isinstance(spec, GameSpec):
            raise UsageError("The run has a single agent, so use Simulators.Simulate.")
        if any(kind.has_sequences for kind in spec.kinds):
            raise UsageError("Play cannot take observations that hold a Sequence.")
        table: Table | None = None
        with contextlib.ExitStack() as on_exit:
            async for request in in_order(requests):
                if table is None:
                    reader = Reader(spec, exchange, request.games)
                    on_exit.enter_context(limits.memory.holding(request.games * exchange.bytes_per_env))
                    sender, first = Sender(exchange, request.games), reader.turns(request)
                    policies = exchange.policies, self._opponents
                    table = Table(spec, exchange.config, *policies, sender.places, self._random, first)
                    on_exit.callback(sender.hand_in, table)
                    is_new = True
                else:
                    table.observe(reader.turns(request))
                    if is_new := table.is_full:
                        sender.hand_in(table)
                if is_new:  # A wait anywhere else would age the steps already taken.
                    await exchange.room()
                    table.begin(exchange.weights, greedy=False)
                    sender.version = exchange.weights.version
                yield reader.reply(table.decide(), exchange.weights.version)


class Reader:
    """Checks one stream's requests against what it has sent before, and writes its replies."""

    def __init__(self, spec: GameSpec, exchange: Exchange, games: int) -> None:
        if not games:
            raise UsageError("games is missing: the first request says how many the stream has.")
        if games > MOST_ENVS:
            raise TooLarge(f"games is {games}; the most is {MOST_ENVS}.")
        self._spec, self._wires = spec, exchange.wires
        self._numbers = {name: number for number, name in enumerate(spec.agents)}
        self._is_present = np.zeros((games, len(spec.agents)), bool)

    def turns(self, request: pb.PlayRequest) -> Turns:
        for name in set(request.turns) - self._numbers.keys():
            raise UsageError(
                f"turns has the agent {name!r:.100}, and the run has {self._spec.agents!r:.1000}."
            )
        if not request.turns:
            raise UsageError("turns holds no agent.")
        parts = [self._of(name, request.turns[name]) for name in sorted(request.turns)]
        turns = Turns._make(
            [
                np.concatenate(column) if isinstance(column[0], np.ndarray) else [*itertools.chain(*column)]
                for column in zip(*parts, strict=True)
            ]
            + [{}, ()]
        )
        is_present = self._is_present.copy()
        is_present[turns.games, turns.agents] = ~turns.ended
        for game in np.setdiff1d(turns.games, turns.games[~turns.ended]):
            for agent in np.flatnonzero(is_present[game]).tolist():
                name = self._spec.agents[agent]
                raise OutOfOrder(
                    f"Nobody moves in game {game}, so it is over, but {name!r} has had no last turn."
                )
        turns = turns._replace(states=self._states(request, np.unique(turns.games)))
        self._is_present = is_present
        return turns

    def reply(self, moves: Sequence[Move], version: int) -> pb.PlayReply:
        reply = pb.PlayReply(version=version)
        for agent, own in itertools.groupby(
            sorted(moves, key=lambda move: move[1::-1]), lambda move: move[1]
        ):
            name, (games, _, actions) = self._spec.agents[agent], zip(*own, strict=True)
            wire = self._wires[name]
            codec.encode(np.array(games, np.int32), reply.moves[name].games)
            arrays = [
                np.array([leaf.pick(one) for one in actions], leaf.action_dtype) for leaf in wire.spec.actions
            ]
            wire.write_actions(arrays, reply.moves[name])
        return reply

    def _of(self, name: str, message: pb.Turns) -> tuple[Any, ...]:
        wire = self._wires[name]
        try:
            games = read(message, "games", np.int32, (None,)).astype(int)
            forbid(
                "games", (games < 0) | (games >= len(self._is_present)), "holds none of the stream's games"
            )
            forbid("games", np.diff(np.sort(games)) == 0, "holds a game twice, when sorted")
            shape = games.shape
            states = wire.states(message, "observations", shape)
            terminated = read(message, "terminated", bool, shape, is_optional=True)
            ended = terminated | read(message, "truncated", bool, shape, is_optional=True)
            rewards = read(
                message, "rewards", np.float32, (*shape, len(wire.spec.components)), is_optional=True
            )
            infos = [{"action_mask": legal} for legal in wire.masks(message, states, ~ended)]
        except UsageError as error:
            raise type(error)(f'turns["{name}"]: {error}') from None
        agents = np.full(shape, self._numbers[name])
        return games, agents, list(_nested(wire.spec, states)), rewards, terminated, ended, infos

    def _states(self, request: pb.PlayRequest, games: np.ndarray) -> dict[int, Any]:
        if not self._spec.has_state:
            return {}
        wire: Wire = self._wires[None]
        states = _nested(wire.spec, wire.states(request, "states", games.shape))
        return dict(zip(games.tolist(), states, strict=True))


def _nested(spec: Spec, states: Sequence[np.ndarray]) -> Iterator[Any]:
    """Each row as an environment would give it. An ignored part is ones, which as a mask allow all."""
    space: Space = spec.observation_space
    if not isinstance(space, Dict | Tuple):
        yield from states[0]
        return
    by_path = {leaf.path: state for leaf, state in zip(spec.given, states, strict=True)}
    leaves = list(spaces.leaves(space))
    for row in range(len(states[0])):
        values = (
            by_path[leaf.path][row] if leaf.path in by_path else np.ones(leaf.space.shape or ())
            for leaf in leaves
        )
        yield spaces.assemble(space, values)
