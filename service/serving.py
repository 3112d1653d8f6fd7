"""Serves a trained policy, with neither Ray nor the environment."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from greenroom.actors.inference.batched import BatchedPolicy
from greenroom.actors.randomness import draw_noise
from greenroom.core.messages import Graph, Weights
from greenroom.core.spec import Spec
from greenroom.protos import codec
from greenroom.protos import greenroom_pb2 as pb
from greenroom.rpc.access import Access
from greenroom.rpc.inference import Batcher
from greenroom.rpc.server import Server
from greenroom.rpc.wire import Wire, read
from greenroom.trained import load_policy

SECONDS_TO_DRAIN = 5.0


class Policy:
    """Memory travels with the calls, so any replica can answer any of them."""

    def __init__(self, spec: Spec, graph: Graph, weights: Weights) -> None:
        self._spec, self._memory_size, self._epsilon = spec, graph.memory_size, weights.epsilon
        self._wire, self._batcher = Wire(spec, graph.memory_size), Batcher(BatchedPolicy(graph))
        self._batcher.policy.weights = weights
        self._random = np.random.default_rng()

    async def Describe(self, request: pb.DescribeRequest) -> pb.Description:
        return self._wire.description

    async def Act(self, request: pb.ActRequest) -> pb.ActReply:
        states = self._wire.states(request, "observations", (None,))
        width = len(states[0])
        decision = await self._batcher.decide(
            *states,
            read(request, "memory", np.float32, (width, self._memory_size), is_optional=True),
            self._wire.masks(request, states, np.ones(width, bool)),
            draw_noise(self._spec, (width,), self._random if request.sample else None),
            np.full((width, 1), self._epsilon * request.sample, np.float32),
        )
        reply = pb.ActReply()
        self._wire.write_actions(decision.outputs.env_actions, reply)
        if self._memory_size:
            codec.encode(decision.outputs.memory, reply.memory)
        return reply


@contextlib.contextmanager
def serving(run_dir: str | Path, *, best: bool = False, **listening: Any) -> Iterator[str]:
    """Serves in the background, and yields the address. It takes host, port, tls_certificate and tls_key."""
    access = Access(**listening)
    access.check()
    policy = load_policy(run_dir, best=best)
    server = Server([Policy(policy.spec, policy.graphs["act"], policy.weights)], access)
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
