"""The service for outside simulators: the run acts for them, and learns from what happens."""

import itertools
from collections.abc import AsyncIterator

import numpy as np

from greenroom.actors.randomness import draw_noise
from greenroom.actors.streams import Observed, Stream
from greenroom.protos import greenroom_pb2 as pb
from greenroom.rpc.exchange import Exchange, Service
from greenroom.rpc.inference import Batcher
from greenroom.rpc.server import OutOfOrder
from greenroom.rpc.wire import forbid, read

GOLDEN_RATIO = 0.5 + 5**0.5 / 2  # Its multiples, modulo 1, spread evenly however many there are.


class Simulators(Service):
    def __init__(self, exchange: Exchange, random: np.random.Generator) -> None:
        super().__init__(exchange)
        self._batcher, self._random = Batcher(exchange.policy), random
        self._envs_so_far = 0

    async def Simulate(self, requests: AsyncIterator[pb.SimulateRequest]) -> AsyncIterator[pb.SimulateReply]:
        exchange, stream, steps = self._exchange, None, itertools.count()
        try:
            async for request in requests:
                if request.step != (step := next(steps)):
                    raise OutOfOrder(f"step is {request.step}, but the stream's next is {step}.")
                observed = self._read(request, stream.latest if stream else None)
                if stream is None:
                    stream, epsilon_exponents = self._admit(observed)
                elif unroll := stream.observe(observed):
                    exchange.pool.add(unroll)
                if stream.is_between_unrolls:  # A wait anywhere else would age the steps already taken.
                    await exchange.room()
                    epsilon = np.float32(exchange.policy.weights.epsilon) ** epsilon_exponents
                noise = draw_noise(self._spec, (stream.width,), self._random)
                decision = await self._batcher.decide(
                    *observed.states, stream.memory, observed.masks, noise, epsilon
                )
                stream.acted(decision)
                reply = pb.SimulateReply(version=decision.version)
                self._wire.write_actions(decision.controls, reply)
                yield reply
        finally:
            if stream:
                exchange.pool.add(stream.abandon())

    def _admit(self, first: Observed) -> tuple[Stream, np.ndarray]:
        config = self._exchange.config
        stream = Stream(self._spec, config, self._exchange.graph.memory_size, self._envs_so_far, first)
        places = (self._envs_so_far + np.arange(stream.width)) * GOLDEN_RATIO % 1
        self._envs_so_far += stream.width
        return stream, (1 + config.epsilon_spread * places[:, None]).astype(np.float32)

    def _read(self, request: pb.SimulateRequest, before: Observed | None) -> Observed:
        """Checks the whole request before any of it is recorded."""
        states = self._wire.states(request, "observations", (before and len(before.ended),))
        width, components = len(states[0]), len(self._spec.components)
        terminated = read(request, "terminated", bool, (width,), is_optional=True)
        ended = terminated | read(request, "truncated", bool, (width,), is_optional=True)
        unplayed = ended & before.ended if before else ended
        forbid("terminated or truncated", unplayed, "ends an episode on its first observation", OutOfOrder)
        if before is None:
            rewards = np.zeros((width, components), np.float32)
        else:
            rewards = read(request, "rewards", np.float32, (width, components))
            if self._spec.stack_padding:
                self._wire.check_stacks("observations", before.states[0], states[0], before.ended)
        return Observed(states, self._wire.masks(request, ~ended), rewards, terminated, ended)
