import grpc
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from gateway_rig import PATIENCE, STEPS, Client, Rig, introduction, rollout_request

from greenroom.protos import greenroom_pb2 as pb
from greenroom.protos.codec import decode


def test_rollouts_of_any_width_and_simulators_fill_the_same_fragments():
    with Rig() as rig:
        episodes = {"episode_returns": np.float32([[9]]), "episode_lengths": np.int32([3])}
        assert not rig.actors.Push(rollout_request(width=3, **episodes)).stale
        Client(rig).count(STEPS + 1, first=100)
        first, second = rig.fragment(), rig.fragment()
    assert first.rollout.states[0][:2, :, 0].tolist() == [[0, 1], [3, 4]]
    assert second.rollout.states[0][:2, :, 0].tolist() == [[2, 100], [5, 101]]
    assert second.rollout.rewards[0, :, 0].tolist() == [3, 1]
    assert (first.episodes.returns.tolist(), len(second.episodes.returns)) == ([[9]], 0)


def test_a_rollout_older_than_the_lag_is_dropped_and_counted():
    with Rig(lag=2) as rig:
        rig.publish(5)
        assert rig.actors.Push(rollout_request(version=2)) == pb.PushReply(stale=True, version=5)
        assert rig.actors.Push(rollout_request(version=3)) == pb.PushReply(stale=False, version=5)
        assert (rig.fragment().version, rig.dropped_steps) == (3, 2 * STEPS)


def test_a_push_is_answered_when_the_learner_has_room():
    with Rig(orders=0) as rig:
        pushes = [rig.actors.Push.future(rollout_request()) for _ in range(2)]
        with pytest.raises(grpc.FutureTimeoutError):
            pushes[0].result(0.3)
        assert rig.fragments.empty() and not pushes[1].done()
        rig.order()
        rig.order()
        assert not any(push.result(PATIENCE).stale for push in pushes)
        assert rig.fragments.qsize() == 2


def test_the_graph_and_the_weights_are_enough_to_act_as_the_learner_does():
    (example,) = introduction("recurrent")[1]
    with Rig("recurrent") as rig:
        graph = rig.actors.GetGraph(pb.GetGraphRequest())
        weights = next(rig.actors.WatchWeights(pb.WatchWeightsRequest()))
    policy = Interpreter(model_content=graph.program).get_signature_runner()
    inputs = {name: np.zeros(it["shape"], it["dtype"]) for name, it in policy.get_input_details().items()}
    inputs |= {name: decode(tensor) for name, tensor in weights.tensors.items()}
    names = (graph.observations["observation"], graph.memory, graph.action_mask, graph.noise, graph.epsilon)
    outputs = policy(
        **inputs | {name: array for name, array in zip(names, example.inputs, strict=True) if name}
    )
    names = (graph.samples["action"], graph.actions["action"], graph.log_probs, graph.next_memory)
    for name, expected in zip(names, example.outputs, strict=True):
        np.testing.assert_allclose(outputs[name], expected, atol=1e-5)


def test_seven_megabytes_of_weights_get_through_at_each_version():
    with Rig("atari") as rig:
        versions = rig.actors.WatchWeights(pb.WatchWeightsRequest(), timeout=PATIENCE)
        assert next(versions).version == 0
        rig.vector = rig.vector + 1
        rig.publish(1)
        weights = next(versions)
    assert weights.version == 1 and weights.ByteSize() > 7e6
    for name, (offset, shape) in rig.graph.variables.items():
        expected = rig.vector[offset : offset + int(np.prod(shape))].reshape(shape)
        np.testing.assert_array_equal(decode(weights.tensors[name]), expected)


def test_an_atari_batch_gets_through_and_is_kept_as_single_frames():
    steps, width = 32, 16
    frames = np.random.default_rng(0).integers(1, 255, (steps + 4, width, 84, 84), np.uint8)
    stacks = np.stack([frames[depth : depth + steps + 1] for depth in range(4)], axis=2)
    weights = np.ones((steps, width), "f")
    weights[9, 0] = 0
    for age in range(3):
        stacks[10 + age, 0, : 3 - age] = 0
    with Rig("atari", num_envs=width, unroll_length=steps) as rig:
        request = rollout_request(width, steps=steps, states={"observation": stacks}, weights=weights)
        assert request.ByteSize() > 14e6
        rig.actors.Push(request)
        rollout = rig.fragment().rollout
        with pytest.raises(grpc.RpcError, match="states is not the last stack"):
            rig.actors.Push(rollout_request(width, steps=steps, states={"observation": stacks}))
    np.testing.assert_array_equal(rollout.frames[0][rollout.states[0], np.arange(width)[:, None]], stacks)
