"""What clients can make a server hold, with the token and without."""

import asyncio
import collections
import queue
import re
import subprocess
import sys
import time
from pathlib import Path

import grpc
import numpy as np
import pytest
from gateway_rig import PATIENCE, Client, Rig, rollout_request, step_request
from grpc_health.v1 import health_pb2, health_pb2_grpc
from running import wait_until

from greenroom.protos import greenroom_pb2 as pb
from greenroom.protos.greenroom_pb2_grpc import SimulatorsStub
from greenroom.rpc import limits
from greenroom.rpc import server as server_loop
from greenroom.rpc.token_check import MOST_WATCHES

MIB, FULL = 2**20, grpc.StatusCode.RESOURCE_EXHAUSTED
SERVER = """
import sys
from greenroom.protos import greenroom_pb2 as pb
from greenroom.rpc.access import Access
from greenroom.rpc.server import Server

class Policy:
    async def Act(self, request):
        return pb.ActReply(memory=pb.Array(shape=[len(request.memory.data)]))
    Describe = Act

class Simulators:
    Describe = Simulate = Policy.Act

server = Server([Policy(), *[Simulators()] * ("streams" in sys.argv)], Access(), "sesame")
print(server.address, flush=True)
sys.stdin.read()
"""
METHODS = [
    "/grpc.health.v1.Health/Check",
    "/grpc.health.v1.Health/Watch",
    "/grpc.health.v1.Health/List",
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
    "/greenroom.v1.Policy/Act",
    "/no.such/Method",
]


@pytest.fixture
def server(request):
    """The address of a server in a process of its own, and how far its peak memory has grown."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", SERVER, getattr(request, "param", "")], **pipes) as process:

        def peak():
            return 1024 * int(
                re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]
            )

        address = process.stdout.readline().strip()
        assert is_healthy(address)
        before = peak()
        yield address, lambda: peak() - before
        process.kill()


@pytest.fixture(autouse=True)
def every_share_is_freed():
    yield
    wait_until(lambda: limits.calls.used == limits.memory.used == 0, "the shares", PATIENCE)


def is_healthy(address):
    with grpc.insecure_channel(address) as channel:
        stub, request = health_pb2_grpc.HealthStub(channel), health_pb2.HealthCheckRequest()
        return stub.Check(request).status == next(stub.Watch(request)).status == 1


def first_answer(call):
    try:
        next(call)
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("size", "count", "compression"),
    [(64 * MIB, 1, grpc.Compression.Gzip), (32 * MIB, 4, None), (MIB // 4, 300, None), (1, 1000, None)],
)
def test_calls_without_the_token_cost_a_few_megabytes(server, size, count, compression):
    address, growth = server
    request = health_pb2.HealthCheckRequest(service="x" * size).SerializeToString()
    with grpc.insecure_channel(address, compression=compression) as channel:
        calls = [channel.unary_stream(method)(request) for method in METHODS for _ in range(count)]
        answers = collections.Counter(map(first_answer, calls))
    watches = min(count, MOST_WATCHES)
    assert answers == collections.Counter(
        OK=count + watches, RESOURCE_EXHAUSTED=count - watches, UNAUTHENTICATED=4 * count
    )
    assert growth() < 12 * MIB
    wait_until(lambda: is_healthy(address), "a probe")


def test_the_token_still_allows_large_messages(server):
    request = pb.ActRequest(memory=pb.Array(data=bytes(255 * MIB))).SerializeToString()
    with grpc.insecure_channel(server[0]) as channel:
        reply = channel.unary_unary(METHODS[4])(request, metadata=[("authorization", "Bearer sesame")])
    assert pb.ActReply.FromString(reply).memory.shape == [255 * MIB]


@pytest.mark.parametrize("server", ["", "streams"], indirect=True)
def test_a_burst_of_calls_with_the_token_is_answered_whole(server):
    with grpc.insecure_channel(server[0]) as channel:
        act = channel.unary_unary(METHODS[4])
        calls = [act.future(b"", metadata=[("authorization", "Bearer sesame")]) for _ in range(4000)]
        assert {call.code() for call in calls} == {grpc.StatusCode.OK}


def test_a_client_that_pings_often_keeps_its_stream():
    options = {"grpc.keepalive_time_ms": 200, "grpc.http2.max_pings_without_data": 0}
    with Rig() as rig, grpc.insecure_channel(rig.address, list(options.items())) as channel:
        requests = queue.SimpleQueue()
        replies = SimulatorsStub(channel).Simulate(iter(requests.get, None))
        for step in range(2):
            time.sleep(5 * step)
            requests.put(step_request(step, [0]))
            assert next(replies).actions
        requests.put(None)


def test_thousands_of_small_streams_work_up_to_the_limit(monkeypatch):
    monkeypatch.setattr(limits.calls, "limit", 3000)

    async def first_step(call):
        await call.write(step_request(0, [0]))
        return await call.read()

    async def play(address):
        async with grpc.aio.insecure_channel(address) as channel:
            stub = SimulatorsStub(channel)
            calls = [stub.Simulate() for _ in range(3000)]
            assert all(reply.actions for reply in await asyncio.gather(*map(first_step, calls)))
            assert await stub.Simulate().code() == FULL
            await calls[0].done_writing()
            assert await calls[0].code() == grpc.StatusCode.OK
            assert (await first_step(stub.Simulate())).actions

    with Rig() as rig:
        # gRPC serves only one event loop in a process.
        server_loop.run(asyncio.wait_for(play(rig.address), 120))


def test_wide_streams_share_one_budget(monkeypatch):
    stacks = np.zeros((64, 4, 84, 84), np.uint8)
    monkeypatch.setattr(limits.memory, "limit", 20 * MIB)  # Each needs 3.9 MiB and twice its request.
    with Rig("atari") as rig:
        first, second = Client(rig), Client(rig)
        first.step(stacks), second.step(stacks)
        with pytest.raises(grpc.RpcError, match="may hold 20,971,520 bytes") as caught:
            Client(rig).step(stacks)
        assert caught.value.code() == FULL
        first.leave()
        assert len(Client(rig).step(stacks)) == len(second.step(stacks)) == 64


def test_waiting_pushes_are_bounded_and_free_their_share(monkeypatch):
    request = rollout_request(width=4096)
    size = 2 * request.ByteSize()
    monkeypatch.setattr(limits.memory, "limit", 3 * size)
    with Rig(orders=0) as rig:
        waiting = [rig.actors.Push.future(request) for _ in range(3)]
        wait_until(lambda: limits.memory.used == 3 * size, "three pushes", PATIENCE)
        assert rig.actors.Push.future(request).code() == FULL
        waiting[0].cancel()
        wait_until(lambda: limits.memory.used == 2 * size, "a free share", PATIENCE)


def test_pushes_that_never_send_do_not_block_the_others(monkeypatch):
    monkeypatch.setattr(server_loop, "SECONDS_IN_A_TURN", 0.1)
    never = queue.SimpleQueue()
    with Rig() as rig:
        push = rig.channel.stream_unary("/greenroom.v1.Actors/Push")
        stalled = [push.future(iter(never.get, None)) for _ in range(4)]
        wait_until(lambda: limits.calls.used == 4, "the stalled calls", PATIENCE)
        assert not rig.actors.Push(rollout_request(), timeout=PATIENCE).stale
        for _ in stalled:
            never.put(None)
        assert {call.code() for call in stalled} == {grpc.StatusCode.INVALID_ARGUMENT}


def test_a_callback_that_is_withdrawn_as_it_runs_may_fail_in_silence(caplog):
    async def fail(is_withdrawn):
        def read_closed_poller():
            if is_withdrawn:
                handle.cancel()
            raise OSError(f"withdrawn: {is_withdrawn}")

        handle = server_loop.loop().call_soon(read_closed_poller)
        await asyncio.sleep(0)

    server_loop.run(fail(True))
    server_loop.run(fail(False))
    assert "withdrawn: False" in caplog.text and "withdrawn: True" not in caplog.text
