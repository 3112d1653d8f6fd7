"""A real gateway on loopback, with the test in the learner's place."""

import functools
import queue

import grpc
import numpy as np
from gymnasium import spaces

from greenroom.core.messages import Weights
from greenroom.core.spec import Spec
from greenroom.job import Job
from greenroom.protos import greenroom_pb2 as pb
from greenroom.protos.codec import decode, encode
from greenroom.protos.greenroom_pb2_grpc import ActorsStub, SimulatorsStub
from greenroom.rpc.gateway import Gateway
from greenroom.run import resolving, workers

STEPS, GENERATION, PATIENCE = 4, 7, 60
VECTOR, THREE = spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(3, start=-1)
POLICIES = {
    "plain": (Spec(VECTOR, THREE), {}),
    "recurrent": (Spec(VECTOR, THREE), {"memory": "gru", "memory_size": 4}),
    "nested": (Spec(spaces.Dict(place=VECTOR, symbol=spaces.Discrete(5000)), THREE), {}),
    "atari": (
        Spec(spaces.Box(0, 255, (4, 84, 84), np.uint8), THREE, stack_padding="zeros"),
        {"hidden": [600]},
    ),
}


def make_job(policy, **given):
    spec, network = POLICIES[policy]
    sizes = {"grpc_port": 0, "num_envs": 2, "unroll_length": STEPS, "hidden": [8]}
    return Job(resolving.resolve(sizes | network | given, spec), spec, None)


@functools.cache
def introduction(policy):
    return workers.trainer(make_job(policy), None).introduce()[:2]


class Rig:
    def __init__(self, policy="plain", orders=1000, **given):
        self.job, ([self.graph], [example]) = make_job(policy, **given), introduction(policy)
        self.fragments, self.dropped_steps, self.vector = queue.SimpleQueue(), 0, example.vector
        self._answers = orders > 100  # Then it plays a learner that keeps up.
        self.gateway = Gateway(self.job, 0, (0, 0))
        self.gateway.connect(self._receive, None)
        self.address = self.gateway.load([self.graph], [example])
        self.channel = grpc.insecure_channel(self.address, [("grpc.max_receive_message_length", -1)])
        self.simulators, self.actors = SimulatorsStub(self.channel), ActorsStub(self.channel)
        self.publish(0)
        for _ in range(min(orders, 2)):
            self.order()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()
        self.gateway.close()

    def publish(self, version):
        self.weights = Weights(version, self.vector)
        self.gateway.watch(self.weights)

    def order(self, generation=GENERATION):
        self.gateway.sample(self.weights, generation, np.inf)

    def fragment(self):
        return self.fragments.get(timeout=PATIENCE)

    def settle(self):
        """Returns when the gateway has handled what reached it before."""
        for _ in range(3):
            self.actors.Describe(pb.DescribeRequest())

    def _receive(self, fragment, generation):
        if generation < 0:
            self.dropped_steps += fragment.steps.sum()
            return
        self.last_generation = generation
        self.fragments.put(fragment)
        if self._answers:
            self.order()


class Client:
    """One stream of Simulate."""

    def __init__(self, rig):
        self._requests, self.steps = queue.SimpleQueue(), 0
        self.replies = rig.simulators.Simulate(iter(self._requests.get, None), timeout=PATIENCE)

    def send(self, request):
        self._requests.put(request)
        self.steps += 1

    def step(self, observations, **fields):
        self.send(step_request(self.steps, observations, **fields))
        return decode(next(self.replies).actions["action"])

    def count(self, times, first=0, width=1):
        for value in range(first, first + times):
            self.step([value] * width)

    def leave(self):
        self._requests.put(None)
        assert list(self.replies) == []


def step_request(step, observations, rewards=None, **flags):
    """Takes one number for each environment, or a whole array."""
    if isinstance(observations, list):
        observations = np.float32(observations)[:, None]
    rewards = np.ones(len(observations)) if rewards is None else rewards
    return pb.SimulateRequest(
        step=step,
        observations={"observation": encode(observations)},
        rewards=encode(np.float32(rewards)[:, None]),
        **{name: encode(np.array(value, bool)) for name, value in flags.items()},
    )


def rollout_request(width=2, version=0, steps=STEPS, **changes):
    shape = (steps, width)
    fields = {
        "states": {"observation": np.arange((steps + 1) * width, dtype="f").reshape(-1, width, 1)},
        "actions": {"action": np.ones(shape, np.int32)},
        "rewards": np.full((*shape, 1), 3, "f"),
        "discounts": np.ones(shape, "f"),
        "weights": np.ones(shape, "f"),
        "log_probs": np.full(shape, -1, "f"),
    }
    return pb.Rollout(version=version, **encoded(fields | changes))


def encoded(value):
    if isinstance(value, dict):
        return {key: encoded(item) for key, item in value.items()}
    return encode(value) if isinstance(value, np.ndarray) else value
