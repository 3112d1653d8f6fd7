"""A gRPC server with health, reflection and the token check, on an event loop in the background.

Every handler of a process runs in that one thread, so none of them needs a lock.
"""

import asyncio
import contextlib
import functools
import os
import threading
from collections.abc import AsyncIterator, Coroutine, Sequence
from typing import Any

import grpc
from google.protobuf import message_factory
from google.protobuf.message import DecodeError
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from greenroom.core.errors import UsageError
from greenroom.core.quiet import native_logs_hidden
from greenroom.protos import greenroom_pb2 as pb
from greenroom.rpc.access import Access, given_token
from greenroom.rpc.limits import MOST_CALLS, Share, TooLarge
from greenroom.rpc.token_check import TokenCheck

MOST_MESSAGE_BYTES = 256 * 2**20  # 128 steps of 64 Atari games are 222 MiB.
OPTIONS = {
    "grpc.max_receive_message_length": MOST_MESSAGE_BYTES,
    "grpc.so_reuseport": 0,  # Or two runs on one port would share its clients.
    # A client whose machine has vanished is given up after a minute.
    "grpc.keepalive_time_ms": 30_000,
    "grpc.keepalive_timeout_ms": 30_000,
    "grpc.http2.max_pings_without_data": 0,
    # What a call can send before its handler reads. By default that starts at 4 MiB and grows.
    "grpc.http2.bdp_probe": 0,
    "grpc.http2.lookahead_bytes": 2**14,
    # By default gRPC drops a client that pings more often than every five minutes.
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.http2.max_ping_strikes": 0,
    # And it cancels some calls once 1,000 wait to be accepted.
    "grpc.server.max_pending_requests": MOST_CALLS,
    "grpc.server.max_pending_requests_hard_limit": MOST_CALLS,
}
# Where no call lasts, those beyond 128 wait in the client, at no cost to the server. gRPC's overload
# protection would refuse some of them instead.
UNARY_OPTIONS = {"grpc.max_concurrent_streams": 128, "grpc.http.overload_protection": 0}
PARALLEL_PUSHES = 2  # A message's size is known only once it is read, so rollouts take turns.
SECONDS_IN_A_TURN = 5.0  # Then a stalled client holds up the others no longer.


class OutOfOrder(UsageError):
    """A well-formed request that does not follow from those before it."""


class UnknownVersion(UsageError):
    """A request names weights that the run has not published."""


CODES = {
    OutOfOrder: grpc.StatusCode.FAILED_PRECONDITION,
    UnknownVersion: grpc.StatusCode.OUT_OF_RANGE,
    TooLarge: grpc.StatusCode.RESOURCE_EXHAUSTED,
}


class Server:
    """Serves objects that have the name and the methods of a service in greenroom.proto.

    A method takes a request, or an iterator of them, and returns or yields replies. It refuses by UsageError.
    """

    def __init__(self, services: Sequence[Any], access: Access, token: str = "") -> None:
        access.check()
        self.address = run(self._start(services, access, token or given_token()))

    def close(self, grace_seconds: float | None = None) -> None:
        run(self._server.stop(grace_seconds))

    async def _start(self, services: Sequence[Any], access: Access, token: str) -> str:
        descriptors = [pb.DESCRIPTOR.services_by_name[type(service).__name__] for service in services]
        has_streams = any(method.server_streaming for each in descriptors for method in each.methods)
        options = OPTIONS | ({} if has_streams else UNARY_OPTIONS)
        self._server = grpc.aio.server(
            interceptors=[TokenCheck(token)] if token else [], options=list(options.items())
        )
        checker, names = health.aio.HealthServicer(), []
        for service, descriptor in zip(services, descriptors, strict=True):
            handlers = {method.name: _handler(method, service) for method in descriptor.methods}
            self._server.add_generic_rpc_handlers(
                [grpc.method_handlers_generic_handler(descriptor.full_name, handlers)]
            )
            await checker.set(descriptor.full_name, health_pb2.HealthCheckResponse.SERVING)
            names.append(descriptor.full_name)
        health_pb2_grpc.add_HealthServicer_to_server(checker, self._server)
        reflection.enable_server_reflection(
            [*names, health.SERVICE_NAME, reflection.SERVICE_NAME], self._server
        )
        address = access.address(self._bind(access))
        await self._server.start()
        return address

    def _bind(self, access: Access) -> int:
        address, pair = access.address(access.port), access.tls_pair()
        with native_logs_hidden(), contextlib.suppress(RuntimeError):
            if pair:
                return self._server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
            return self._server.add_insecure_port(address)
        raise UsageError(f"Cannot listen on {address}: the port is in use, or the host is not this machine.")


async def in_order(requests: AsyncIterator[Any]) -> AsyncIterator[Any]:
    """For a stream whose requests count their steps."""
    expected = 0
    async for request in requests:
        if request.step != expected:
            raise OutOfOrder(f"step is {request.step}, but the stream's next is {expected}.")
        expected += 1
        yield request


def loop() -> asyncio.AbstractEventLoop:
    """The process's only one, since gRPC's poller does not share itself well among several."""
    return _loop_of(os.getpid())


def run[Result](coroutine: Coroutine[Any, Any, Result]) -> Result:
    """Runs it on the loop, from another thread."""
    return asyncio.run_coroutine_threadsafe(coroutine, loop()).result()


@functools.cache
def _loop_of(process: int) -> asyncio.AbstractEventLoop:
    started = asyncio.new_event_loop()
    started.set_exception_handler(_report_unless_cancelled)
    threading.Thread(target=started.run_forever, name="greenroom-grpc", daemon=True).start()
    return started


def _report_unless_cancelled(own_loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Whichever thread frees the last server also closes gRPC's poller, maybe while the loop reads it."""
    if not ("handle" in context and context["handle"].cancelled()):
        own_loop.default_exception_handler(context)


def _handler(method: Any, service: Any) -> grpc.RpcMethodHandler:
    """Parses requests itself, since gRPC would answer bytes that it cannot parse with UNKNOWN."""
    function, request_class = (
        getattr(service, method.name),
        message_factory.GetMessageClass(method.input_type),
    )

    turns = asyncio.Semaphore(PARALLEL_PUSHES)

    async def read(context: Any, share: Share) -> Any:
        if (data := await context.read()) is grpc.aio.EOF:
            return None
        share.cover(2 * len(data))  # The message, and the arrays made from it.
        try:
            return request_class.FromString(data)
        except DecodeError:
            raise UsageError(f"The request is not a {method.input_type.full_name}.") from None

    async def requests(context: Any, share: Share) -> AsyncIterator[Any]:
        while (request := await read(context, share)) is not None:
            yield request

    async def only_request(context: Any, share: Share) -> Any:
        with contextlib.ExitStack() as turn:
            if request_class is pb.Rollout:
                await turns.acquire()
                turn.callback(turns.release)
                turn.callback(loop().call_later(SECONDS_IN_A_TURN, turn.close).cancel)
            if (request := await read(context, share)) is None:
                raise UsageError("The call holds no request.")
        return request

    async def handle(_: Any, context: Any) -> bytes | None:
        try:
            with Share() as share:
                answer = function(
                    requests(context, share)
                    if method.client_streaming
                    else await only_request(context, share)
                )
                if not method.server_streaming:
                    return (await answer).SerializeToString()
                async with contextlib.aclosing(answer):
                    async for reply in answer:
                        if not await _written(reply.SerializeToString(), context, share):
                            break
                return None
        except UsageError as error:
            refusal = CODES.get(type(error), grpc.StatusCode.INVALID_ARGUMENT), str(error)
        # Outside the except clause, or gRPC would keep the error, and through its traceback the request.
        return await context.abort(*refusal)

    # Always as a stream of requests, so that a call can be refused before its message is read.
    if method.server_streaming:
        return grpc.stream_stream_rpc_method_handler(handle)
    return grpc.stream_unary_rpc_method_handler(handle)


async def _written(reply: bytes, context: Any, share: Share) -> bool:
    """False if the client has gone, which gRPC would log as a fault of the server."""
    share.cover(len(reply))
    try:
        await context.write(reply)
    except grpc.aio.InternalError:
        return False
    return True
