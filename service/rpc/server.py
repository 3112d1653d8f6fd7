"""A gRPC server with health, reflection and the token check, on an event loop in the background.

Every handler of a process runs in that one thread, so none of them needs a lock.
"""

import asyncio
import contextlib
import functools
import hmac
import os
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from typing import Any, TypeVar

import grpc
from google.protobuf import message_factory
from google.protobuf.message import DecodeError
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from greenroom.core.errors import UsageError
from greenroom.core.quiet import native_logs_hidden
from greenroom.protos import greenroom_pb2 as pb
from greenroom.rpc.access import TOKEN_VARIABLE, Access, authorization

MOST_MESSAGE_BYTES = 256 * 2**20  # 128 steps of 64 Atari games are 222 MiB.
OPTIONS = {
    "grpc.max_receive_message_length": MOST_MESSAGE_BYTES,
    "grpc.so_reuseport": 0,  # Or two runs on one port would share its clients.
    # A client whose machine has vanished is given up after a minute.
    "grpc.keepalive_time_ms": 30_000,
    "grpc.keepalive_timeout_ms": 30_000,
    "grpc.http2.max_pings_without_data": 0,
}

Result = TypeVar("Result")


class OutOfOrder(UsageError):
    """A well-formed request that does not follow from those before it."""


class UnknownVersion(UsageError):
    """A request names weights that the run has not published."""


class TooLarge(UsageError):
    """A request is over a stated limit."""


CODES = {
    OutOfOrder: grpc.StatusCode.FAILED_PRECONDITION,
    UnknownVersion: grpc.StatusCode.OUT_OF_RANGE,
    TooLarge: grpc.StatusCode.RESOURCE_EXHAUSTED,
}


class Server:
    """Serves objects that have the name and the methods of a service in greenroom.proto.

    A method takes a request, or an iterator of them, and returns or yields replies. It refuses by UsageError.
    """

    def __init__(self, services: Sequence[Any], access: Access) -> None:
        access.check()
        self.address = run(self._start(services, access))

    def close(self, grace_seconds: float | None = None) -> None:
        run(self._server.stop(grace_seconds))

    async def _start(self, services: Sequence[Any], access: Access) -> str:
        expected = authorization()
        self._server = grpc.aio.server(
            interceptors=[TokenCheck(expected)] if expected else [], options=list(OPTIONS.items())
        )
        checker, names = health.aio.HealthServicer(), []
        for service in services:
            descriptor = pb.DESCRIPTOR.services_by_name[type(service).__name__]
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


class TokenCheck(grpc.aio.ServerInterceptor):
    """Health stays open, since a probe cannot keep a secret."""

    def __init__(self, expected: str) -> None:
        self._expected = expected.encode()

    async def intercept_service(self, continuation: Callable, call: Any) -> Any:
        given = dict(call.invocation_metadata).get("authorization", "").encode()
        if hmac.compare_digest(given, self._expected) or call.method.startswith(f"/{health.SERVICE_NAME}/"):
            return await continuation(call)
        return grpc.stream_stream_rpc_method_handler(self._refuse)  # As a stream, no request is read.

    @staticmethod
    async def _refuse(requests: Any, context: Any) -> None:
        await context.abort(
            grpc.StatusCode.UNAUTHENTICATED,
            f"The metadata authorization must be 'Bearer ' and then the server's {TOKEN_VARIABLE}.",
        )


def loop() -> asyncio.AbstractEventLoop:
    """The process's only one, since gRPC's poller does not share itself well among several."""
    return _loop_of(os.getpid())


def run(coroutine: Coroutine[Any, Any, Result]) -> Result:
    """Runs it on the loop, from another thread."""
    return asyncio.run_coroutine_threadsafe(coroutine, loop()).result()


@functools.cache
def _loop_of(process: int) -> asyncio.AbstractEventLoop:
    started = asyncio.new_event_loop()
    threading.Thread(target=started.run_forever, name="greenroom-grpc", daemon=True).start()
    return started


def _handler(method: Any, service: Any) -> grpc.RpcMethodHandler:
    """Parses requests itself, since gRPC would answer bytes that it cannot parse with UNKNOWN."""
    function, request_class = (
        getattr(service, method.name),
        message_factory.GetMessageClass(method.input_type),
    )

    def parse(data: bytes) -> Any:
        try:
            return request_class.FromString(data)
        except DecodeError:
            raise UsageError(f"The request is not a {method.input_type.full_name}.") from None

    async def requests(context: Any) -> AsyncIterator[Any]:
        while (data := await context.read()) is not grpc.aio.EOF:
            yield parse(data)

    async def handle(data: Any, context: Any) -> bytes | None:
        try:
            answer = function(requests(context) if method.client_streaming else parse(data))
            if not method.server_streaming:
                return (await answer).SerializeToString()
            async with contextlib.aclosing(answer):
                async for reply in answer:
                    if not await _written(reply, context):
                        break
        except UsageError as error:
            await context.abort(CODES.get(type(error), grpc.StatusCode.INVALID_ARGUMENT), str(error))
        return None

    kinds = (
        "stream" if streams else "unary" for streams in (method.client_streaming, method.server_streaming)
    )
    return getattr(grpc, "{}_{}_rpc_method_handler".format(*kinds))(handle)


async def _written(reply: Any, context: Any) -> bool:
    """False if the client has gone, which gRPC would log as a fault of the server."""
    try:
        await context.write(reply.SerializeToString())
    except grpc.aio.InternalError:
        return False
    return True
