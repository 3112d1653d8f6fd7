"""The service for outside simulators: the run acts for them, and learns from what happens."""

import contextlib
from collections.abc import AsyncIterator

import numpy as np

from greenroom.actors.randomness import NoiseProcess, draw_noise, spread_epsilon
from greenroom.actors.rollouts.unrolls import Step, Unroller
from greenroom.protos import greenroom_pb2 as pb
from greenroom.rpc import limits
from greenroom.rpc.exchange import Exchange, Sender, Service
from greenroom.rpc.inference import Batcher
from greenroom.rpc.server import OutOfOrder, in_order
from greenroom.rpc.wire import forbid, read


class Simulators(Service):
    def __init__(self, exchange: Exchange, random: np.random.Generator) -> None:
        super().__init__(exchange)
        self._batcher, self._random = Batcher(exchange.policies[0]), random

    async def Simulate(self, requests: AsyncIterator[pb.SimulateRequest]) -> AsyncIterator[pb.SimulateReply]:
        exchange, config = self._exchange, self._exchange.config
        stream: Unroller | None = None
        with contextlib.ExitStack() as on_exit:
            async for request in in_order(requests):
                step = self._read(request, stream.latest if stream else None)
                if stream is None:
                    on_exit.enter_context(limits.memory.holding(len(step.ended) * exchange.bytes_per_env))
                    stream = Unroller(self._spec, config, exchange.graph.memory_size, step)
                    sender = Sender(exchange, stream.width)
                    process = NoiseProcess(self._spec, sender.places, self._random)
                    on_exit.callback(sender.hand_in, stream)
                else:
                    stream.observe(step)
                if stream.is_full:
                    sender.hand_in(stream)
                if stream.time == 0:  # A wait anywhere else would age the steps already taken.
                    await exchange.room()
                    epsilon = spread_epsilon(exchange.weights.epsilon, sender.places, config)
                    noise = draw_noise(self._spec, (config.unroll_length, stream.width), self._random)
                    process.correlate(noise, exchange.weights.noise_correlation)
                decision = await self._batcher.decide(
                    *stream.states, stream.memory, stream.masks, noise[stream.time], epsilon
                )
                if stream.time == 0:
                    sender.version = decision.version
                stream.acted(decision.outputs)
                reply = pb.SimulateReply(version=decision.version)
                self._wire.write_actions(decision.outputs.env_actions, reply)
                yield reply

    def _read(self, request: pb.SimulateRequest, before: Step | None) -> Step:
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
        return Step(states, self._wire.masks(request, states, ~ended), rewards, terminated, ended)
