"""The service through which a live run is watched, saved and stopped."""

import asyncio
import contextlib
import json
import secrets
from collections.abc import Iterator

from greenroom.core.config import Config
from greenroom.monitoring.live_run import LiveRun
from greenroom.protos import greenroom_pb2 as pb
from greenroom.rpc.access import Access, check_access, given_token
from greenroom.rpc.server import Server
from greenroom.storage.run_folder import RunFolder

SECONDS_FOR_LAST_REPLIES = 0.5


class Control:
    def __init__(self, live_run: LiveRun, config: Config) -> None:
        self._live_run, self._config = live_run, config

    async def GetStatus(self, request: pb.GetStatusRequest) -> pb.Status:
        record = self._live_run.record
        return pb.Status(
            algo=self._config.algo,
            target_steps=self._config.steps,
            stopping=self._live_run.is_stop_requested,
            metrics_json=json.dumps(record),
            **{
                name: record.get(name) for name in ("env_steps", "updates", "return_mean", "steps_per_second")
            },
        )

    async def Checkpoint(self, request: pb.CheckpointRequest) -> pb.CheckpointReply:
        # A client that gives up must not cancel the future that the supervisor will resolve.
        path = await asyncio.shield(asyncio.wrap_future(self._live_run.checkpoint()))
        return pb.CheckpointReply(path=str(path.resolve()))

    async def Stop(self, request: pb.StopRequest) -> pb.StopReply:
        self._live_run.stop()
        return pb.StopReply()


@contextlib.contextmanager
def serving(live_run: LiveRun, config: Config, folder: RunFolder) -> Iterator[str]:
    """Yields the address. It stays on loopback, so that a simulator elsewhere cannot stop the run."""
    check_access(config)
    folder.withdraw_endpoints()  # A killed run's token would be sent in place of the user's.
    if not (token := given_token()):  # Every user of the machine can reach loopback.
        token = secrets.token_hex(32)
        folder.write(folder.control_token_file.name, token.encode())
    server = Server([Control(live_run, config)], Access(), token)
    try:
        yield server.address
    finally:
        server.close(SECONDS_FOR_LAST_REPLIES)
