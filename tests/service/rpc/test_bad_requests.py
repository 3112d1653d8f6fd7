"""A bad request gets a status that names the field, none of it reaches the learner, and the run goes on."""

import logging

import grpc
import numpy as np
import pytest
import tree
from gateway_rig import PATIENCE, STEPS, Client, Rig, encoded, rollout_request, step_request
from grpc import StatusCode
from hypothesis import given, settings
from hypothesis import strategies as st

from greenroom.core.rollout import blank
from greenroom.protos import greenroom_pb2 as pb
from greenroom.protos.codec import encode

INVALID, ORDER = StatusCode.INVALID_ARGUMENT, StatusCode.FAILED_PRECONDITION
RANGE, SIZE = StatusCode.OUT_OF_RANGE, StatusCode.RESOURCE_EXHAUSTED
SHAPE = (STEPS, 2)


@pytest.fixture(scope="module")
def rig():
    with Rig() as rig:
        yield rig


def refusal(call):
    with pytest.raises(grpc.RpcError) as caught:
        call()
    return caught.value.code(), caught.value.details()


def assert_nothing_came_and_the_run_goes_on(rig):
    rig.actors.Push(rollout_request(rewards=np.full((*SHAPE, 1), 77, "f")))
    assert (rig.fragment().rollout.rewards == 77).all() and rig.fragments.empty()


def seen(array):
    return {"observations": {"observation": array}}


@pytest.mark.parametrize(
    ("changes", "code", "words"),
    [
        (
            seen(np.zeros((2, 3), "f")),
            INVALID,
            'observations["observation"] has shape [2, 3], but must have [2, 1]',
        ),
        (seen(np.zeros((3, 1), "f")), INVALID, "has shape [3, 1], but must have [2, 1]"),
        (seen(np.zeros((2, 1), "i")), INVALID, '"] has dtype int32, but must have float32'),
        (seen(pb.Array(dtype="float64", shape=[2, 1], data=bytes(16))), INVALID, "has dtype 'float64'"),
        (seen(pb.Array(dtype="float32", shape=[2, 1], data=bytes(7))), INVALID, "has 7 bytes of data"),
        (
            seen(np.float32([[0], [np.nan]])),
            INVALID,
            '"] holds NaN, infinity or a size of 1e+15 or more at [1, 0]',
        ),
        (seen(np.float32([[0], [3e38]])), INVALID, '"] holds NaN'),
        ({"observations": {"obs": np.zeros((2, 1), "f")}}, INVALID, "observations has the keys ['obs']"),
        ({"rewards": np.float32([[0], [-np.inf]])}, INVALID, "rewards holds NaN"),
        ({"rewards": np.zeros((2, 2), "f")}, INVALID, "rewards has shape [2, 2]"),
        ({"rewards": None}, INVALID, "rewards is missing"),
        ({"truncated": np.zeros(2, "f")}, INVALID, "truncated has dtype float32"),
        (
            {"action_mask": np.array([[1, 0, 0], [0, 0, 0]], bool)},
            INVALID,
            "action_mask allows no action at [1]",
        ),
        ({"step": 2}, ORDER, "step is 2, but the stream's next is 1"),
        ({"step": 0}, ORDER, "step is 0"),
    ],
)
def test_a_bad_step(rig, changes, code, words):
    client = Client(rig)
    client.step([0, 0])
    good = seen(np.zeros((2, 1), "f")) | {"step": 1, "rewards": np.zeros((2, 1), "f")}
    client.send(pb.SimulateRequest(**encoded(good | changes)))
    status, details = refusal(lambda: next(client.replies))
    assert status == code and words in details
    assert_nothing_came_and_the_run_goes_on(rig)


@pytest.mark.parametrize(
    ("request_", "code", "words"),
    [
        (step_request(0, [0], terminated=[1]), ORDER, "terminated or truncated ends an episode on its first"),
        (step_request(0, np.zeros((0, 1), "f")), INVALID, '"] holds no environment'),
        (step_request(0, [0] * 5000), SIZE, '"] holds 5000 environments; the most is 4096'),
    ],
)
def test_a_bad_first_step(rig, request_, code, words):
    status, details = refusal(lambda: next(rig.simulators.Simulate(iter([request_]))))
    assert status == code and words in details


@pytest.mark.parametrize(
    ("changes", "code", "words"),
    [
        ({"version": 1}, RANGE, "version is 1, which this run has not published"),
        ({"version": None}, INVALID, "version is missing"),
        ({"steps": STEPS + 1}, INVALID, 'states["observation"] has shape [6, 2, 1], but must have [5, N, 1]'),
        (
            {"actions": {"action": np.full(SHAPE, 3, "i")}},
            INVALID,
            'actions["action"] holds a value that is none',
        ),
        ({"actions": {"action": np.full(SHAPE, -1, "i")}}, INVALID, "none of its choices"),
        ({"action_mask": np.tile([True, False, True], (STEPS + 1, 2, 1))}, INVALID, "action_mask forbids"),
        ({"log_probs": np.full(SHAPE, np.nan, "f")}, INVALID, "log_probs holds NaN"),
        ({"log_probs": np.full(SHAPE, 0.5, "f")}, INVALID, "log_probs is the log of a probability over 1"),
        ({"weights": np.full(SHAPE, 0.5, "f")}, INVALID, "weights is neither 0 nor 1"),
        ({"discounts": np.full(SHAPE, 0.99, "f")}, INVALID, "discounts is neither 0 nor 1"),
        ({"discounts": np.zeros(SHAPE, "f")}, ORDER, "weights must be 0 for the step after the termination"),
        ({"memory": np.zeros((2, 8), "f")}, INVALID, "memory has shape [2, 8], but must have [2, 0]"),
        ({"episode_returns": np.zeros((1, 1), "f")}, INVALID, "episode_lengths is missing"),
        ({"episode_lengths": np.ones(1, "i")}, INVALID, "episode_returns is missing"),
    ],
)
def test_a_bad_rollout(rig, changes, code, words):
    status, details = refusal(lambda: rig.actors.Push(rollout_request(**changes)))
    assert status == code and words in details
    assert_nothing_came_and_the_run_goes_on(rig)


def test_a_symbol_outside_its_space_never_reaches_the_embedding():
    parts = {"place": np.zeros((1, 1), "f"), "symbol": np.int32([5000])}
    with Rig("nested") as rig:
        replies = rig.simulators.Simulate(iter([pb.SimulateRequest(observations=encoded(parts))]))
        status, details = refusal(lambda: next(replies))
    assert (status, details) == (
        INVALID,
        'observations["symbol"] holds a value that is none of its choices at [0].',
    )


def test_bytes_that_are_no_message_too_many_bytes_and_another_protocol_version(rig):
    most = rig.actors.Describe(pb.DescribeRequest()).max_message_bytes
    push = rig.channel.unary_unary("/greenroom.v1.Actors/Push")
    simulate = rig.channel.stream_stream("/greenroom.v1.Simulators/Simulate")
    assert refusal(lambda: push(b"\xff")) == (INVALID, "The request is not a greenroom.v1.Rollout.")
    for call in (lambda: push(bytes(most + 1)), lambda: next(simulate(iter([bytes(most + 1)])))):
        status, details = refusal(call)
        assert status == SIZE and str(most) in details
    assert (
        refusal(lambda: rig.channel.unary_unary("/greenroom.v2.Actors/Push")(b""))[0]
        == StatusCode.UNIMPLEMENTED
    )
    assert_nothing_came_and_the_run_goes_on(rig)


ARRAYS = st.builds(
    pb.Array,
    dtype=st.sampled_from(["float32", "int32", "uint8", "bool", "object", "", "é" * 9000]),
    shape=st.lists(st.sampled_from([0, 1, 2, 3, STEPS, STEPS + 1, 2**32 - 1]), max_size=4),
    data=st.binary(max_size=40),
)


@st.composite
def damaged(draw, message):
    """The message's bytes, with one of its arrays or some of its bytes replaced."""
    message = type(message).FromString(message.SerializeToString())
    if draw(st.booleans()):
        data = bytearray(message.SerializeToString(deterministic=True))
        for _ in range(draw(st.integers(1, 3))):
            data[draw(st.integers(0, len(data) - 1))] = draw(st.integers(0, 255))
        return bytes(data[: draw(st.none() | st.integers(0, len(data)))])
    fields = [field.name for field in message.DESCRIPTOR.fields if field.message_type]
    array = getattr(message, draw(st.sampled_from(fields)))
    if not isinstance(array, pb.Array):
        array = array[draw(st.sampled_from([*array, "other", "x" * 20000]))]
    if draw(st.booleans()):
        array.CopyFrom(draw(ARRAYS))
    else:
        array.data = draw(st.binary(min_size=len(array.data), max_size=len(array.data)))
    return message.SerializeToString()


def test_no_damaged_request_takes_the_server_down_or_spoils_a_fragment(caplog):
    step, outcomes = step_request(1, [1, 2], terminated=[0, 1], action_mask=np.ones((2, 3))), set()
    rollout = rollout_request(memory=encode(np.zeros((2, 4), "f")))

    @settings(max_examples=300)
    @given(damaged(step), damaged(rollout))
    def send(step, rollout):
        first = step_request(0, [0, 0]).SerializeToString()
        for call in (lambda: list(simulate(iter([first, step]))), lambda: push(rollout, timeout=PATIENCE)):
            try:
                call()
                outcomes.add(StatusCode.OK)
            except grpc.RpcError as error:
                assert error.code() in (INVALID, ORDER, RANGE), error.details()
                outcomes.add(error.code())

    with Rig("recurrent") as rig:
        push = rig.channel.unary_unary("/greenroom.v1.Actors/Push")
        simulate = rig.channel.stream_stream("/greenroom.v1.Simulators/Simulate")
        send()
        assert len(Client(rig).step([0])) == 1
    assert outcomes >= {StatusCode.OK, INVALID} and not rig.fragments.empty()
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
    form = tree.flatten(blank(rig.job.spec, STEPS, 2, 1, 4))
    while not rig.fragments.empty():
        for array, like in zip(tree.flatten(rig.fragment().rollout), form, strict=True):
            assert (array.shape, array.dtype) == (like.shape, like.dtype) and np.isfinite(array).all()
