"""Answers calls that lack the token, without reading their requests: a small one can inflate to 256 MiB."""

import asyncio
import contextlib
import hmac
from collections.abc import Callable
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2

from greenroom.rpc.access import TOKEN_VARIABLE
from greenroom.rpc.limits import Budget, TooLarge

MOST_WATCHES = 64
SERVING = health_pb2.HealthCheckResponse(status=health_pb2.HealthCheckResponse.SERVING).SerializeToString()


class TokenCheck(grpc.aio.ServerInterceptor):
    """Health stays open, since a probe cannot keep a secret. Every service is up while the server is."""

    def __init__(self, token: str) -> None:
        self._expected = f"Bearer {token}".encode()
        self._watches = Budget(MOST_WATCHES, "health watches without the token")
        self._open = {
            f"/{health.SERVICE_NAME}/Check": self._check,
            f"/{health.SERVICE_NAME}/Watch": self._watch,
        }

    async def intercept_service(self, continuation: Callable, call: Any) -> Any:
        given = dict(call.invocation_metadata).get("authorization", "").encode(errors="replace")
        if hmac.compare_digest(given, self._expected):
            return await continuation(call)
        # For any other kind of handler, gRPC would read the request first.
        return grpc.stream_stream_rpc_method_handler(self._open.get(call.method, self._refuse))

    async def _check(self, requests: Any, context: Any) -> None:
        with contextlib.suppress(grpc.aio.InternalError):  # The client has gone.
            await context.write(SERVING)

    async def _watch(self, requests: Any, context: Any) -> None:
        try:
            with self._watches.holding(1):
                await self._check(requests, context)
                await asyncio.Future()
        except TooLarge as error:
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, str(error))

    async def _refuse(self, requests: Any, context: Any) -> None:
        await context.abort(
            grpc.StatusCode.UNAUTHENTICATED,
            f"The metadata authorization must be 'Bearer ' and then the server's {TOKEN_VARIABLE}.",
        )
