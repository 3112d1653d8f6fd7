"""What the gateway's services share: weights on their way out, and unrolls on their way in."""

import asyncio
import itertools
from collections.abc import Callable, Sequence

import numpy as np
import tree

from greenroom.actors.inference.batched import BatchedPolicy
from greenroom.actors.play.table import Table
from greenroom.actors.rollouts.pool import Pool, Unroll
from greenroom.actors.rollouts.unrolls import Unroller
from greenroom.core.config import Config
from greenroom.core.errors import UsageError
from greenroom.core.games import GameSpec
from greenroom.core.heads import Heads
from greenroom.core.messages import Graph, Weights
from greenroom.core.rollout import blank
from greenroom.core.spec import Spec
from greenroom.protos import greenroom_pb2 as pb
from greenroom.rpc.wire import Wire

GOLDEN_RATIO = 0.5 + 5**0.5 / 2  # Its multiples, modulo 1, spread evenly however many there are.


class Exchange:
    """Used only on the event loop."""

    weights: Weights

    def __init__(self, spec: Spec, config: Config, graphs: Sequence[Graph], pool: Pool) -> None:
        self.spec, self.config, self.graph, self.pool = spec, config, graphs[0], pool
        self.policies = list(map(BatchedPolicy, graphs))
        sizes = (self.graph.memory_size, config.unroll_length, config.lag_limit)
        # By agent. Under None is the only agent's, or that of a game's state.
        self.wires: dict[str | None, Wire] = {}
        if isinstance(spec, GameSpec):
            kinds = [Wire(kind, *sizes) for kind in spec.kinds]
            self.wires |= {agent.name: kinds[agent.kind] for agent in spec.roster}
            if spec.has_state and spec.state_space is not None:
                self.wires[None] = Wire(Spec(spec.state_space, spec.action_space), memory_size=0)
        else:
            self.wires[None] = Wire(spec, *sizes)
        self.bytes_per_env = sum(spec.columns(name) * self._bytes(own) for name, own in spec.policies.items())
        self.has_weights, self.envs_so_far = False, 0
        self._news = asyncio.Event()

    def hear(self, weights: Weights, generation: int | None) -> None:
        """Takes the newest weights, and with a generation a sample request."""
        if not self.has_weights or weights.version != self.pool.version:
            self.weights, self.pool.version, self.has_weights = weights, weights.version, True
            for policy in self.policies:
                policy.weights = weights
        if generation is not None:
            self.pool.order(generation)
        self._news.set()
        self._news.clear()

    async def until(self, condition: Callable[[], bool]) -> None:
        while not (self.has_weights and condition()):
            await self._news.wait()

    async def room(self) -> None:
        """This wait is the backpressure."""
        await self.until(lambda: self.pool.has_room)

    def _bytes(self, spec: Spec) -> int:
        steps = self.config.unroll_length
        column = blank(spec, steps, 1, Heads(self.config, spec).count, self.graph.memory_size)
        rewards_and_noise = 8 * len(spec.components) + 4 * (spec.mask_size + spec.continuous_size)
        return sum(array.nbytes for array in tree.flatten(column)) + steps * rewards_and_noise


class Sender:
    """Hands in what one client's environments have done."""

    def __init__(self, exchange: Exchange, width: int) -> None:
        self._pool, self._identity, self._unrolls = exchange.pool, exchange.envs_so_far, itertools.count()
        self.places = (exchange.envs_so_far + np.arange(width)) * GOLDEN_RATIO % 1
        self.version = 0  # of the weights that began the unroll
        exchange.envs_so_far += width

    def hand_in(self, recorder: Unroller | Table) -> None:
        """A client that has left is trained on too. Its open episodes never end, so they do not count."""
        rollouts, steps, episodes, _ = recorder.finish()
        self._pool.add(Unroll(rollouts, steps, self.version, episodes, (self._identity, next(self._unrolls))))


class Service:
    def __init__(self, exchange: Exchange) -> None:
        self._exchange, self._spec = exchange, exchange.spec

    @property
    def _wire(self) -> Wire:
        self._check_single_agent()
        return self._exchange.wires[None]

    def _check_single_agent(self) -> None:
        if self._spec.agents:
            raise UsageError("The run has several agents, so use Games.Play.")

    async def Describe(self, request: pb.DescribeRequest) -> pb.Description:
        wires, agents = self._exchange.wires, self._spec.agents
        if request.agent and request.agent not in agents:
            raise UsageError(f"agent is {request.agent!r:.100}, and the run has {list(agents)!r:.1000}.")
        described = pb.Description(
            agents=agents, states=wires[None].description.observations if agents and None in wires else ()
        )
        described.MergeFrom(wires[request.agent or (agents[0] if agents else None)].description)
        return described
