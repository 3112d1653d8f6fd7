"""What the gateway's two services share: weights on their way out, and unrolls on their way in."""

import asyncio
from collections.abc import Callable

from greenroom.actors.inference.batched import BatchedPolicy
from greenroom.actors.rollouts.pool import Pool
from greenroom.core.config import Config
from greenroom.core.messages import Graph, Weights
from greenroom.core.spec import Spec
from greenroom.protos import greenroom_pb2 as pb
from greenroom.rpc.wire import Wire


class Exchange:
    """Used only on the event loop."""

    def __init__(self, spec: Spec, config: Config, graph: Graph, pool: Pool) -> None:
        self.spec, self.config, self.graph, self.pool = spec, config, graph, pool
        self.wire = Wire(spec, graph.memory_size, config.unroll_length, config.lag)
        self.policy = BatchedPolicy(graph)
        self.has_weights = False
        self._news = asyncio.Event()

    def hear(self, weights: Weights, generation: int | None) -> None:
        """Takes the newest weights, and with a generation a sample request."""
        if not self.has_weights or weights.version != self.pool.version:
            self.policy.weights, self.pool.version, self.has_weights = weights, weights.version, True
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


class Service:
    def __init__(self, exchange: Exchange) -> None:
        self._exchange, self._wire, self._spec = exchange, exchange.wire, exchange.spec

    async def Describe(self, request: pb.DescribeRequest) -> pb.Description:
        return self._wire.description
