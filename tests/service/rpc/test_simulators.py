import concurrent.futures

import grpc
import numpy as np
import pytest
from gateway_rig import GENERATION, PATIENCE, STEPS, Client, Rig, step_request
from running import wait_until

from greenroom.actors.inference import runtime
from greenroom.protos import greenroom_pb2 as pb


def column(fragment, index):
    return fragment.rollout.states[0][:, index, 0].tolist()


def test_a_rollout_keeps_final_observations_and_tells_time_limits_from_terminations():
    with Rig() as rig:
        client = Client(rig)
        actions = [
            client.step([0, 10]),
            client.step([1, 11], rewards=[1, 2], terminated=[1, 0]),
            client.step([2, 12], rewards=[99, 3], truncated=[0, 1]),
            client.step([3, 13], rewards=[4, 99]),
        ]
        client.step([4, 14], rewards=[5, 6], terminated=[1, 0])
        fragment = rig.fragment()
    rollout = fragment.rollout
    assert [column(fragment, 0), column(fragment, 1)] == [[0, 1, 2, 3, 4], [10, 11, 12, 13, 14]]
    assert rollout.weights.T.tolist() == [[1, 0, 1, 1], [1, 1, 0, 1]]
    assert rollout.discounts.T.tolist() == [[0, 1, 1, 0], [1, 1, 1, 1]]
    assert rollout.rewards[..., 0].T.tolist() == [[1, 0, 4, 5], [2, 3, 0, 6]]
    assert (rollout.actions[0] - 1).tolist() == np.array(actions).tolist()
    assert (fragment.episodes.returns[:, 0].tolist(), fragment.episodes.lengths.tolist()) == (
        [1, 5, 9],
        [1, 2, 2],
    )


def test_rewards_are_clipped_for_training_only_and_reach_every_head():
    with Rig(clip_rewards=True, discount=[0.9, 0.99]) as rig:
        client = Client(rig)
        for step in range(STEPS + 1):
            client.step([0, 0], rewards=[5, -5], terminated=[step == STEPS] * 2)
        fragment = rig.fragment()
    assert fragment.rollout.rewards.tolist() == [[[1, 1], [-1, -1]]] * STEPS
    assert fragment.episodes.returns.tolist() == [[20], [-20]]


@pytest.mark.parametrize("way", ["leave", "cancel", "bad request"])
def test_an_abandoned_episode_is_trained_on_but_not_counted(way):
    with Rig() as rig:
        client = Client(rig)
        client.count(2, width=2)
        client.step([2, 2], terminated=[0, 1])
        if way == "bad request":
            with pytest.raises(grpc.RpcError):
                client.step([np.nan, 3], rewards=[50, 50])
        else:
            client.leave() if way == "leave" else client.replies.cancel()
        fragment = rig.fragment()
    assert column(fragment, 0) == [0, 1, 2, 0, 0]
    assert fragment.rollout.weights.T.tolist() == [[1, 1, 0, 0]] * 2
    assert fragment.rollout.discounts[:2].T.tolist() == [[1, 1], [1, 0]]
    assert fragment.episodes.returns.tolist() == [[2]] and fragment.episodes.columns.tolist() == [1]


def test_a_client_that_leaves_between_unrolls_adds_no_episode_and_no_padding():
    with Rig() as rig:
        for first, times in ((0, STEPS + 1), (50, 1), (100, STEPS + 1)):
            client = Client(rig)
            client.count(times, first)
            client.leave()
        fragment = rig.fragment()
    assert [column(fragment, 0)[0], column(fragment, 1)[0]] == [0, 100]
    assert fragment.episodes.lengths.tolist() == []


def test_a_stalled_client_delays_no_other_and_its_stale_steps_spoil_no_fragment():
    with Rig(lag=2) as rig:
        slow, fast = Client(rig), Client(rig)
        slow.count(2, first=500)
        fast.count(2 * STEPS)
        rig.publish(2)
        fast.count(1, first=2 * STEPS)
        assert [column(fragment := rig.fragment(), 0)[0], column(fragment, 1)[0]] == [0, STEPS]
        rig.publish(3)
        slow.count(STEPS - 1, first=502)
        fast.count(2 * STEPS, first=2 * STEPS + 1)
        fragment = rig.fragment()
    assert [column(fragment, 0)[0], column(fragment, 1)[0], fragment.version] == [2 * STEPS, 3 * STEPS, 2]
    assert rig.dropped_steps == STEPS


def test_a_column_that_goes_stale_while_it_waits_is_left_out():
    with Rig(lag=1) as rig:
        Client(rig).count(STEPS + 1, first=500)
        rig.publish(2)
        Client(rig).count(STEPS + 1, width=2)
        fragment = rig.fragment()
    assert (column(fragment, 0)[0], column(fragment, 1)[0], fragment.version, rig.dropped_steps) == (
        0,
        0,
        2,
        STEPS,
    )


def test_without_a_sample_request_clients_wait_and_requests_that_were_given_up_are_void():
    with Rig(orders=0) as rig, concurrent.futures.ThreadPoolExecutor() as threads:
        client = Client(rig)
        client.count(STEPS, width=2)
        held = threads.submit(client.step, [STEPS, STEPS])
        assert not concurrent.futures.wait([held], 0.3).done
        assert rig.fragments.empty()
        rig.order()
        held.result(PATIENCE)
        assert column(rig.fragment(), 0) == [0, 1, 2, 3, 4]

        rig.order()
        rig.order()
        rig.order(GENERATION + 1)
        client.count(2 * STEPS - 1, width=2)
        client.send(step_request(client.steps, [0, 0]))
        rig.fragment()
        rig.settle()
        assert rig.fragments.empty() and rig.last_generation == GENERATION + 1


def test_clients_share_a_call_of_the_policy_and_each_gets_its_own_answer(monkeypatch):
    batches, call = [], runtime.LiteRuntime.__call__

    def counting(self, *inputs):
        batches.append(len(set(inputs[0].ravel())))
        return call(self, *inputs)

    with Rig(num_envs=64) as rig:
        monkeypatch.setattr(runtime.LiteRuntime, "__call__", counting)
        clients = [Client(rig) for _ in range(7)]

        def round_of_steps():
            for index, client in enumerate(clients):
                only = np.eye(3)[[index % 3] * (index + 1)]
                client.send(step_request(client.steps, [index] * len(only), action_mask=only))
            for index, client in enumerate(clients):
                actions = np.frombuffer(next(client.replies).actions["action"].data, np.int32)
                assert actions.tolist() == [index % 3 - 1] * (index + 1)
            return max(batches) > 1

        wait_until(round_of_steps, "a batch of several clients", PATIENCE)


def test_a_fragment_is_numbered_as_the_next_only_if_its_columns_go_on():
    with Rig() as rig:
        steady = Client(rig)
        steady.count(2 * STEPS + 1, width=2)
        Client(rig).count(STEPS + 1, width=2)
        steady.count(STEPS, width=2)
        numbers = [rig.fragment().number for _ in range(4)]
    assert (np.diff(numbers) == 1).tolist() == [True, False, False]


def test_the_learner_can_replay_a_recurrent_policy_from_the_stored_memory():
    with Rig("recurrent") as rig:
        client = Client(rig)
        for step in range(2 * STEPS + 1):
            client.step([step, -step], terminated=[step == 5, step == 3])
        rollout = [rig.fragment(), rig.fragment()][1].rollout
    policy, memory = runtime.start(rig.graph), rollout.memory[0]
    policy.load(rig.vector)
    assert memory[0].any() and not memory[1].any()
    for t in range(STEPS):
        noise = 1e3 * np.eye(3, dtype="f")[rollout.actions[0][t]]
        *_, log_probs, memory = policy(
            rollout.states[0][t], memory, rollout.masks[t], noise, np.zeros((2, 1), "f")
        )
        np.testing.assert_allclose(log_probs, rollout.log_probs[t], atol=1e-6)
        memory = memory * rollout.weights[t, :, None]


def test_stacks_travel_on_as_single_frames_and_must_be_stacks():
    stacks, sent = np.zeros((2, 4, 84, 84), np.uint8), []
    with Rig("atari") as rig:
        client = Client(rig)
        for step in range(2 * STEPS + 1):
            stacks = np.roll(stacks, -1, axis=1)
            stacks[0] *= step != 3
            stacks[:, -1] = step + 1
            sent.append(stacks)
            client.step(stacks, terminated=[step == 2, False])
        for start in (0, STEPS):
            rollout = rig.fragment().rollout
            rebuilt = rollout.frames[0][rollout.states[0], np.arange(2)[:, None]]
            np.testing.assert_array_equal(rebuilt, sent[start : start + STEPS + 1])
        with pytest.raises(grpc.RpcError, match="observations is not the last stack"):
            client.step(stacks)


def test_a_run_describes_what_it_takes():
    with Rig("nested", lag=4) as rig:
        described = rig.simulators.Describe(pb.DescribeRequest())
    assert list(described.observations) == [
        pb.Part(name="place", dtype="float32", shape=[1]),
        pb.Part(name="symbol", dtype="int32", choices=[5000], start=[0]),
    ]
    assert list(described.actions) == [pb.Part(name="action", dtype="int32", choices=[3], start=[-1])]
    assert (described.mask_size, described.unroll_length, described.lag) == (3, STEPS, 4)
    assert "Infinity" not in described.spaces_json
