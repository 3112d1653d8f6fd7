import re
import signal

import grpc
import numpy as np
import pytest
from running import Command

import greenroom
from greenroom.protos import greenroom_pb2 as pb
from greenroom.protos.codec import decode, encode
from greenroom.protos.greenroom_pb2_grpc import PolicyStub
from greenroom.serving import serving


@pytest.fixture(scope="module")
def run_dir(tmp_path_factory):
    sizes = {
        "memory": "lstm",
        "memory_size": 8,
        "hidden": [8],
        "num_envs": 4,
        "unroll_length": 8,
        "steps": 200,
    }
    folder = tmp_path_factory.mktemp("served")
    return greenroom.train(
        "CartPole-v1", algo="a2c", serial=True, run_dir=folder, metrics_port=0, **sizes
    ).run_dir


def request(observations, **fields):
    return pb.ActRequest(observations={"observation": encode(np.float32(observations))}, **fields)


def test_it_answers_as_the_live_policy_with_memory_and_masks(run_dir):
    random, policy = np.random.default_rng(0), greenroom.load_policy(run_dir)
    observations = random.normal(0, 0.3, (6, 3, 4))
    masks = np.array([[1, 1], [1, 1], [0, 1], [1, 0]], bool)[random.integers(4, size=(6, 3))]
    actions, memory = [], None
    with serving(run_dir) as address, grpc.insecure_channel(address) as channel:
        assert PolicyStub(channel).Describe(pb.DescribeRequest()).memory_size == 16
        for step, mask in zip(observations, masks, strict=True):
            reply = PolicyStub(channel).Act(request(step, action_mask=encode(mask), memory=memory))
            actions.append(decode(reply.actions["action"]))
            memory = reply.memory
    for column in range(3):
        policy.reset()
        expected = list(map(policy.act, observations[:, column], masks[:, column], strict=True))
        assert np.array(actions)[:, column].tolist() == expected
        np.testing.assert_allclose(decode(memory)[column], policy._memory[0], atol=1e-5)


def test_the_command_samples_on_request_refuses_nan_loads_no_ray_and_ends_cleanly(run_dir):
    with Command("serve", run_dir, "--port", 0, environment={"PYTHONPROFILEIMPORTTIME": "1"}) as server:
        address = server.wait_for(lambda: re.search(r"Serving .* on (\S+)\n", server.output), "its address")[
            1
        ]
        with grpc.insecure_channel(address) as channel:
            act = PolicyStub(channel).Act
            with pytest.raises(grpc.RpcError, match="holds NaN"):
                act(request([[np.nan] * 4]))
            for sample, kinds in ((False, 1), (True, 2)):
                assert (
                    len(set(decode(act(request(np.zeros((500, 4)), sample=sample)).actions["action"])))
                    == kinds
                )
        server.process.send_signal(signal.SIGTERM)
        assert server.finish() == 0
        imported = set(re.findall(r"\| +(\w+)$", server.output, re.MULTILINE))
    assert "grpc" in imported and not imported & {"ray", "tensorflow"}
