"""Serves a trained policy, with neither Ray nor the environment."""

import contextlib
import functools
import signal
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from greenroom.actors.inference.batched import BatchedPolicy
from greenroom.actors.randomness import draw_noise
from greenroom.core.games import spec_from_json
from greenroom.core.messages import Graph, Weights
from greenroom.core.spec import Spec
from greenroom.protos import codec
from greenroom.protos import greenroom_pb2 as pb
from greenroom.rpc.access import Access
from greenroom.rpc.inference import Batcher
from greenroom.rpc.server import Server
from greenroom.rpc.wire import Wire, read
from greenroom.run import saved
from greenroom.storage.run_folder import RunFolder

SECONDS_TO_DRAIN = 5.0


class Policy:
    """Memory travels with the calls, so any replica can answer any of them."""

    def __init__(
        self, spec: Spec, graphs: Sequence[Graph], weights: Weights, agent: str | None = None
    ) -> None:
        """`agent` is the one for calls that name none."""
        self._spec, self._memory_size, self._epsilon = spec, graphs[0].memory_size, weights.epsilon
        self._agent, self._specs = agent, list(spec.policies.values())
        self._wires = [Wire(own.deployed, self._memory_size) for own in self._specs]
        self._batchers = [Batcher(BatchedPolicy(graph)) for graph in graphs]
        for batcher in self._batchers:
            batcher.policy.weights = weights
        self._place_of = functools.cache(spec.place_of)
        self._random = np.random.default_rng()
        if agent is not None:
            self._place_of(agent)

    async def Describe(self, request: pb.DescribeRequest) -> pb.Description:
        agent, described = request.agent or self._agent, pb.Description(agents=self._spec.agents)
        described.MergeFrom(self._wires[0 if agent is None else self._place_of(agent)[0]].description)
        return described

    async def Act(self, request: pb.ActRequest) -> pb.ActReply:
        policy, seat = self._place_of(request.agent or self._agent)
        spec, wire = self._specs[policy], self._wires[policy]
        states = wire.states(request, "observations", (None,))
        width = len(states[0])
        seats = np.full(width, seat, np.int32)
        decision = await self._batchers[policy].decide(
            *spec.completed(states, seats, seats),
            read(request, "memory", np.float32, (width, self._memory_size), is_optional=True),
            wire.masks(request, states, np.ones(width, bool)),
            draw_noise(spec, (width,), self._random if request.sample else None),
            np.full((width, 1), self._epsilon * request.sample, np.float32),
        )
        reply = pb.ActReply()
        wire.write_actions(decision.outputs.env_actions, reply)
        if self._memory_size:
            codec.encode(decision.outputs.memory, reply.memory)
        return reply


@contextlib.contextmanager
def serving(
    run_dir: str | Path, *, agent: str | None = None, best: bool = False, **listening: Any
) -> Iterator[str]:
    """Serves in the background, and yields the address. It takes host, port, tls_certificate and tls_key."""
    access = Access(**listening)
    access.check()
    checkpoint = RunFolder.existing(run_dir).latest_checkpoint()
    graphs, weights = [own["act"] for own in saved.graphs(checkpoint)], saved.weights(checkpoint, best)
    server = Server([Policy(spec_from_json(checkpoint.spec), graphs, weights, agent)], access)
    try:
        yield server.address
    finally:
        server.close(SECONDS_TO_DRAIN)


def serve(run_dir: str | Path, **options: Any) -> None:
    """Serves until Ctrl-C or SIGTERM, and then finishes the calls in progress."""
    ended = threading.Event()
    with serving(run_dir, **options) as address:
        signal.signal(signal.SIGTERM, lambda *_: ended.set())
        print(f"Serving {run_dir} on {address}", flush=True)
        while not ended.wait(0.2):  # A signal that lands on another thread would not end a plain wait.
            pass
