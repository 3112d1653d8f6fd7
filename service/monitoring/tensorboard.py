"""Writes TensorBoard's events in the caller's thread. A writer with a queue would hang on a full disk."""

import struct
import time
from pathlib import Path
from typing import Any

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

from greenroom.core.files import explaining_write_errors
from greenroom.core.metric_names import flattened


class EventFile:
    def __init__(self, folder: Path, env_steps: int) -> None:
        """TensorBoard hides what earlier files hold beyond `env_steps`."""
        self._path = folder / f"events.out.tfevents.{time.time():.6f}"
        self._append(file_version="brain.Event:2")
        self._append(step=env_steps + 1, session_log=SessionLog(status=SessionLog.START))

    def write(self, record: dict[str, Any]) -> None:
        values = [
            Summary.Value(tag=name.encode(errors="backslashreplace").decode(), simple_value=float(value))
            for name, value in flattened(record).items()
        ]
        self._append(step=record["env_steps"], summary=Summary(value=values))

    def _append(self, **fields: Any) -> None:
        event = Event(wall_time=time.time(), **fields).SerializeToString()
        with explaining_write_errors(self._path):
            self._path.parent.mkdir(exist_ok=True)
            with self._path.open("ab") as file:
                for data in (struct.pack("<Q", len(event)), event):  # The TFRecord format.
                    file.write(data + struct.pack("<I", masked_crc32c(data)))
