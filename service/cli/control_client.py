"""`greenroom status`, `checkpoint` and `stop`: finds a folder's live run, and calls its control service."""

import contextlib
import json
import re
import time
from typing import Any

import grpc

from greenroom.core.errors import RunError, UsageError
from greenroom.monitoring.display import return_text
from greenroom.protos import greenroom_pb2 as pb
from greenroom.protos.greenroom_pb2_grpc import ControlStub
from greenroom.rpc.access import LOOPBACK, TOKEN_VARIABLE, given_token
from greenroom.storage.run_folder import RunFolder

SECONDS_FOR_AN_ANSWER = 10.0
SECONDS_BETWEEN_POLLS = 0.1


class Refused(UsageError):
    """The caller does not have the run's token."""


def status(run_dir: str, as_json: bool = False) -> None:
    folder = RunFolder.existing(run_dir)
    state, record = "not running", {}
    if _is_live(folder):
        try:
            reply = _call(folder, "GetStatus", pb.GetStatusRequest())
            state, record = "stopping" if reply.stopping else "running", json.loads(reply.metrics_json)
        except Refused:
            state = "running"
    # A run has no metrics of its own for its first second.
    record = {"env_steps": 0, "updates": 0, "return_mean": None} | (record or folder.metrics.last())
    if as_json:
        print(json.dumps({"state": state, **record}))
        return
    pace = f" at {record.get('steps_per_second', 0):,.0f}/s" if state == "running" else ""
    progress = f"{record['env_steps']:,} steps{pace}, {record['updates']:,} updates"
    print(f"{state.capitalize()}: {progress}, return {return_text(record)}")


def checkpoint(run_dir: str) -> None:
    print(_call(RunFolder.existing(run_dir), "Checkpoint", pb.CheckpointRequest(), timeout=None).path)


def stop(run_dir: str) -> None:
    """Returns when the folder is free, so that a script can go on to use it."""
    folder = RunFolder.existing(run_dir)
    _call(folder, "Stop", pb.StopRequest())
    while _is_locked(folder):
        time.sleep(SECONDS_BETWEEN_POLLS)
    status(run_dir)


def _is_live(folder: RunFolder) -> bool:
    """A killed run leaves its endpoints behind, and by now another run may have the port."""
    return folder.endpoints_file.exists() and _is_locked(folder)


def _is_locked(folder: RunFolder) -> bool:
    try:
        with folder.locked():
            return False
    except UsageError:
        return True


def _control_address(folder: RunFolder) -> str:
    """The folder may be someone else's, and must not have a token sent to another machine."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        address = json.loads(folder.endpoints_file.read_text())["control"]
        if re.fullmatch(re.escape(LOOPBACK) + ":[0-9]+", address):
            return address
    raise UsageError(f"{folder.endpoints_file} names no control port on {LOOPBACK}.")


def _call(folder: RunFolder, method: str, request: Any, timeout: float | None = SECONDS_FOR_AN_ANSWER) -> Any:
    if not _is_live(folder):
        raise UsageError(f"No run is live in {folder.path}.")
    address = _control_address(folder)
    metadata = [
        ("authorization", f"Bearer {folder.read_word(folder.control_token_file.name) or given_token()}")
    ]
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            return getattr(ControlStub(channel), method)(request, timeout=timeout, metadata=metadata)
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.UNAUTHENTICATED:
                raise Refused(
                    "Only the user who started the run may do this. "
                    f"Set the same {TOKEN_VARIABLE}, if it had one."
                ) from None
            raise RunError(
                f"The run gave no answer at {address} ({error.code().name}). "
                "It may have just ended, or be on another machine."
            ) from None
