"""The service for outside actors: they run the policy themselves, and push rollouts."""

from collections.abc import AsyncIterator

import numpy as np

from greenroom.actors.rollouts.frames import FrameHistory
from greenroom.actors.rollouts.pool import Unroll
from greenroom.core.errors import UsageError
from greenroom.core.heads import Heads
from greenroom.core.messages import ActingOutputs
from greenroom.core.rollout import Episodes, Rollout, blank, store_states
from greenroom.core.spaces import first_options
from greenroom.protos import codec
from greenroom.protos import greenroom_pb2 as pb
from greenroom.rpc.exchange import Service
from greenroom.rpc.server import OutOfOrder, UnknownVersion
from greenroom.rpc.wire import forbid, read

ROUNDING = 1e-3


class Actors(Service):
    _published: pb.Weights | None = None  # Encoded once for all who watch.

    async def GetGraph(self, request: pb.GetGraphRequest) -> pb.Graph:
        graph, parts = self._exchange.graph, list(self._wire.actions)
        names = {position: name for name, position in graph.inputs.items()}
        *states, memory, masks, noise, epsilon = (
            names.get(position, "") for position in range(len(self._spec.observations) + 4)
        )
        outputs = ActingOutputs.of(graph.outputs)
        return pb.Graph(
            runtime=graph.runtime,
            program=graph.program,
            observations=dict(zip(self._wire.observations, states, strict=True)),
            memory=memory,
            action_mask=masks,
            noise=noise,
            epsilon=epsilon,
            samples=dict(zip(parts, outputs.samples, strict=True)),
            actions=dict(zip(parts, outputs.env_actions, strict=True)),
            log_probs=outputs.log_probs,
            next_memory=outputs.memory,
        )

    async def WatchWeights(self, request: pb.WatchWeightsRequest) -> AsyncIterator[pb.Weights]:
        pool, sent = self._exchange.pool, None
        self._check_single_agent()

        def has_newer() -> bool:
            return pool.version != sent

        while True:
            await self._exchange.until(has_newer)
            sent = pool.version
            yield self._newest()

    async def Push(self, request: pb.Rollout) -> pb.PushReply:
        exchange = self._exchange
        if not request.HasField("version"):
            raise UsageError("version is missing.")
        if not exchange.has_weights or request.version > exchange.pool.version:
            raise UnknownVersion(f"version is {request.version}, which this run has not published.")
        rollout = self._rollout(request)
        unroll = Unroll(
            [rollout], np.count_nonzero(rollout.weights, axis=0), request.version, self._episodes(request)
        )
        await exchange.room()  # So that memory stays flat, even if a client does not wait for its replies.
        is_fresh = exchange.pool.add(unroll)
        await exchange.room()  # So that the next rollout starts from weights that will still be fresh.
        return pb.PushReply(stale=not is_fresh, version=exchange.pool.version)

    def _newest(self) -> pb.Weights:
        version, vector, epsilon, *_ = self._exchange.weights
        if self._published is None or self._published.version != version:
            self._published = pb.Weights(version=version, epsilon=epsilon)
            graph = self._exchange.graph
            for name, tensor in zip(graph.variables, graph.split(vector), strict=True):
                codec.encode(tensor, self._published.tensors[name])
        return self._published

    def _rollout(self, request: pb.Rollout) -> Rollout:
        spec, config, memory_size = self._wire.spec, self._exchange.config, self._exchange.graph.memory_size
        states = self._wire.states(request, "states", (config.unroll_length + 1, None))
        steps, width = shape = (config.unroll_length, states[0].shape[1])
        weights, discounts = _flags(request, "weights", shape), _flags(request, "discounts", shape)
        valid = weights > 0
        goes_on = valid[1:] & valid[:-1] & (discounts[:-1] == 0)
        forbid("weights", goes_on, "must be 0 for the step after the termination", OutOfOrder)
        heads = Heads(config, spec)
        rollout = blank(spec, steps, width, heads.count, memory_size)._replace(
            actions=self._wire.samples(request, "actions", shape),
            discounts=discounts,
            weights=weights,
            log_probs=read(request, "log_probs", np.float32, shape),
            masks=self._wire.masks(request, states, np.pad(valid, [(0, 1), (0, 0)])),
            memory=read(request, "memory", np.float32, (width, memory_size), not memory_size)[None],
        )
        self._check_choices(rollout, valid)
        heads.store(rollout.rewards, read(request, "rewards", np.float32, (*shape, len(spec.components))))
        store_states(rollout, slice(None), states)
        if spec.stack_padding:
            (stacks,) = states
            # Padding may hold anything; only a stack that a real step leaves or reaches must be rebuilt.
            is_read = valid | np.pad(valid[1:], [(0, 1), (0, 0)])
            self._wire.check_stacks("states", stacks[:-1][is_read], stacks[1:][is_read], ~valid[is_read])
            FrameHistory(stacks[0], spec.stack_padding).complete(rollout, ~valid)
        return rollout

    def _check_choices(self, rollout: Rollout, valid: np.ndarray) -> None:
        spec = self._spec
        if not spec.continuous_size:
            forbid("log_probs", valid & (rollout.log_probs > ROUNDING), "is the log of a probability over 1")
        if spec.mask_size:
            parts = zip(spec.actions, rollout.actions, strict=True)
            chosen = np.dstack(
                [part.reshape(*valid.shape, -1) for leaf, part in parts if leaf.is_categorical]
            )
            legal = np.take_along_axis(rollout.masks[:-1], chosen + first_options(spec.choices), -1)
            forbid("actions", valid & ~legal.all(axis=-1), "holds a choice that action_mask forbids")

    def _episodes(self, request: pb.Rollout) -> Episodes:
        lengths = read(request, "episode_lengths", np.int32, (None,), not request.HasField("episode_returns"))
        forbid("episode_lengths", lengths < 1, "is less than 1")
        shape = (len(lengths), len(self._spec.components))
        returns = read(request, "episode_returns", np.float32, shape, is_optional=not len(lengths))
        return Episodes(returns.astype(float), lengths.astype(float), np.zeros(len(lengths), int))


def _flags(request: pb.Rollout, field: str, shape: tuple[int, int]) -> np.ndarray:
    flags = read(request, field, np.float32, shape)
    forbid(field, (flags != 0) & (flags != 1), "is neither 0 nor 1")
    return flags
