"""Lets a run act in copies of any Gymnasium environment: simulator.py HOST:PORT ENV_ID [COPIES]"""

import queue
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import grpc
import gymnasium
import numpy as np
from arrays import METADATA, connect, pack, pb, pick, unpack
from gymnasium.spaces import Dict, Tuple

from greenroom.protos.greenroom_pb2_grpc import SimulatorsStub


def simulate(address: str, envs: gymnasium.vector.VectorEnv) -> Iterator[None]:
    """Yields after each step. Gymnasium resets on the step after an episode ends, as the protocol does."""
    run, requests = SimulatorsStub(connect(address)), queue.SimpleQueue()
    described = run.Describe(pb.DescribeRequest(), metadata=METADATA, wait_for_ready=True)
    replies = run.Simulate(iter(requests.get, None), metadata=METADATA)
    request, (observations, info) = pb.SimulateRequest(step=0), envs.reset()
    while True:
        for part in described.observations:
            request.observations[part.name].CopyFrom(pack(pick(observations, part.name), part.dtype))
        if "action_mask" in info:
            request.action_mask.CopyFrom(pack(info["action_mask"], "bool"))
        requests.put(request)
        actions = nest(envs.single_action_space, next(replies).actions)
        observations, rewards, terminated, truncated, info = envs.step(actions)
        request = pb.SimulateRequest(
            step=request.step + 1,
            rewards=pack(np.reshape(rewards, (envs.num_envs, -1)), "float32"),
            terminated=pack(terminated, "bool"),
            truncated=pack(truncated, "bool"),
        )
        yield


def nest(space: gymnasium.Space, parts: Mapping[str, pb.Array], path: tuple[str, ...] = ()) -> Any:
    if isinstance(space, Dict):
        return {key: nest(child, parts, (*path, key)) for key, child in space.items()}
    if isinstance(space, Tuple):
        return tuple(nest(child, parts, (*path, str(index))) for index, child in enumerate(space))
    return unpack(parts["/".join(path) or "action"]).astype(space.dtype)


if __name__ == "__main__":
    address, env_id, copies = [*sys.argv[1:], "1"][:3]
    try:
        for _ in simulate(address, gymnasium.make_vec(env_id, int(copies))):
            pass
    except grpc.RpcError as error:
        sys.exit(0 if error.code() == grpc.StatusCode.UNAVAILABLE else error.details())  # The run is over.
