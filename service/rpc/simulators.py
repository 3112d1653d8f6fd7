"""The service for outside simulators: the run acts for them, and learns from what happens."""

import contextlib
import itertools
from collections.abc import AsyncIterator

import numpy as np
import tree

from greenroom.actors.randomness import NoiseProcess, draw_noise, spread_epsilon
from greenroom.actors.rollouts.pool import Unroll
from greenroom.actors.rollouts.unrolls import Step, Unroller
from greenroom.core.heads import Heads
from greenroom.core.rollout import blank
from greenroom.protos import greenroom_pb2 as pb
from greenroom.rpc import limits
from greenroom.rpc.exchange import Exchange, Service
from greenroom.rpc.inference import Batcher
from greenroom.rpc.server import OutOfOrder
from greenroom.rpc.wire import forbid, read

GOLDEN_RATIO = 0.5 + 5**0.5 / 2  # Its multiples, modulo 1, spread evenly however many there are.


class Stream(Unroller):
    """One client's environments."""

    def __init__(
        self, exchange: Exchange, first: Step, envs_before: int, random: np.random.Generator
    ) -> None:
        super().__init__(exchange.spec, exchange.config, exchange.graph.memory_size, first)
        self._pool, self._identity, self._unrolls = exchange.pool, envs_before, itertools.count()
        self.places = (envs_before + np.arange(self.width)) * GOLDEN_RATIO % 1
        self.noise = NoiseProcess(exchange.spec, self.places, random)
        self.version = 0  # of the weights that began the unroll

    def hand_in(self) -> None:
        """A client that has left is trained on too. Its open episodes never end, so they do not count."""
        rollout, episodes, _ = self.finish()
        self._pool.add(Unroll(rollout, self.version, episodes, (self._identity, next(self._unrolls))))


class Simulators(Service):
    def __init__(self, exchange: Exchange, random: np.random.Generator) -> None:
        super().__init__(exchange)
        self._batcher, self._random = Batcher(exchange.policy), random
        self._envs_so_far = 0
        spec, config = exchange.spec, exchange.config
        column = blank(spec, config.unroll_length, 1, Heads(config, spec).count, exchange.graph.memory_size)
        raw_rewards = 8 * config.unroll_length * len(spec.components)
        self._bytes_per_env = sum(array.nbytes for array in tree.flatten(column)) + raw_rewards

    async def Simulate(self, requests: AsyncIterator[pb.SimulateRequest]) -> AsyncIterator[pb.SimulateReply]:
        exchange, config, steps = self._exchange, self._exchange.config, itertools.count()
        stream: Stream | None = None
        with contextlib.ExitStack() as on_exit:
            async for request in requests:
                if request.step != (expected := next(steps)):
                    raise OutOfOrder(f"step is {request.step}, but the stream's next is {expected}.")
                step = self._read(request, stream.latest if stream else None)
                if stream is None:
                    on_exit.enter_context(limits.memory.holding(len(step.ended) * self._bytes_per_env))
                    stream = Stream(exchange, step, self._envs_so_far, self._random)
                    on_exit.callback(stream.hand_in)
                    self._envs_so_far += stream.width
                else:
                    stream.observe(step)
                if stream.time == config.unroll_length:
                    stream.hand_in()
                if stream.time == 0:  # A wait anywhere else would age the steps already taken.
                    await exchange.room()
                    epsilon = spread_epsilon(exchange.policy.weights.epsilon, stream.places, config)
                noise = draw_noise(self._spec, (stream.width,), self._random)
                stream.noise.correlate(noise[None], exchange.policy.weights.noise_correlation)
                decision = await self._batcher.decide(
                    *stream.states, stream.memory, stream.masks, noise, epsilon
                )
                if stream.time == 0:
                    stream.version = decision.version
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
