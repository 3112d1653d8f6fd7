"""Runs a run's policy here, and pushes rollouts: actor.py HOST:PORT ENV_ID [COPIES]

It needs only the stubs and LiteRT. To stay short, it leaves out nests, masks and images.
"""

import contextlib
import sys
import threading

import grpc
import gymnasium
import numpy as np
from ai_edge_litert.interpreter import Interpreter
from arrays import METADATA, connect, pack, pb, unpack

from greenroom.protos.greenroom_pb2_grpc import ActorsStub


class Watcher:
    """Holds the newest weights."""

    def __init__(self, run: ActorsStub) -> None:
        self._versions = run.WatchWeights(pb.WatchWeightsRequest(), metadata=METADATA)
        self.newest = next(self._versions)
        threading.Thread(target=self._follow, daemon=True).start()

    def _follow(self) -> None:
        with contextlib.suppress(grpc.RpcError):  # The next push meets the same error.
            for weights in self._versions:
                self.newest = weights


def act(address: str, envs: gymnasium.vector.VectorEnv) -> None:
    run = ActorsStub(connect(address))
    described = run.Describe(pb.DescribeRequest(), metadata=METADATA, wait_for_ready=True)
    graph, watcher = run.GetGraph(pb.GetGraphRequest(), metadata=METADATA), Watcher(run)
    policy = Interpreter(model_content=graph.program).get_signature_runner()
    # LiteRT wants a value even for the inputs that the graph does not read.
    inputs = {name: np.zeros(it["shape"], it["dtype"]) for name, it in policy.get_input_details().items()}
    (seen,), (chosen,), count = described.observations, described.actions, envs.num_envs
    random = np.random.default_rng()
    draw, noise_size = (
        (random.gumbel, described.mask_size) if chosen.choices else (random.normal, np.prod(chosen.shape))
    )

    observation, _ = envs.reset()
    memory = np.zeros((count, described.memory_size), np.float32)
    ended, returns, lengths = np.zeros(count, bool), np.zeros(count), np.zeros(count)
    while True:
        weights = watcher.newest
        inputs |= {name: unpack(tensor) for name, tensor in weights.tensors.items()}
        states, first_memory, steps, episode_returns, episode_lengths = [observation], memory, [], [], []
        for _ in range(described.unroll_length):
            given = {
                graph.observations[seen.name]: np.asarray(observation, seen.dtype),
                graph.memory: memory,
                graph.action_mask: np.ones((count, described.mask_size), bool),
                graph.noise: draw(size=(count, int(noise_size))).astype(np.float32),
                graph.epsilon: np.full((count, 1), weights.epsilon, np.float32),
            }
            outputs = policy(**inputs | {name: array for name, array in given.items() if name})
            observation, reward, terminated, truncated, _ = envs.step(outputs[graph.actions[chosen.name]])
            played, ended = ~ended, terminated | truncated
            memory = outputs[graph.next_memory] * played[:, None]
            states.append(observation)
            steps.append(
                (outputs[graph.samples[chosen.name]], reward, ~terminated, played, outputs[graph.log_probs])
            )
            returns, lengths = (returns + reward) * played, (lengths + 1) * played
            episode_returns += list(returns[ended])
            episode_lengths += list(lengths[ended])

        samples, rewards, discounts, valid, log_probs = map(np.array, zip(*steps, strict=True))
        rollout = pb.Rollout(
            version=weights.version,
            states={seen.name: pack(states, seen.dtype)},
            actions={chosen.name: pack(samples, chosen.dtype)},
            rewards=pack(rewards[..., None], "float32"),
            discounts=pack(discounts, "float32"),
            weights=pack(valid, "float32"),
            log_probs=pack(log_probs, "float32"),
            memory=pack(first_memory, "float32"),
            episode_returns=pack(np.reshape(episode_returns, (-1, 1)), "float32"),
            episode_lengths=pack(episode_lengths, "int32"),
        )
        run.Push(rollout, metadata=METADATA)


if __name__ == "__main__":
    address, env_id, copies = [*sys.argv[1:], "1"][:3]
    try:
        act(address, gymnasium.make_vec(env_id, int(copies)))
    except grpc.RpcError as error:
        sys.exit(0 if error.code() == grpc.StatusCode.UNAVAILABLE else error.details())  # The run is over.
