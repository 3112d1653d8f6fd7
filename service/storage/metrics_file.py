"""A run's metrics.jsonl, read in constant memory and past any damage."""

import contextlib
import functools
import io
import json
import os
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from greenroom.core.errors import UsageError
from greenroom.core.files import explaining_write_errors, replacing
from greenroom.core.metric_names import Record

BLOCK_BYTES = 2**20  # Also the longest line that is sure to be read.


class MetricsFile:
    def __init__(self, path: Path) -> None:
        self.path = path

    def __iter__(self) -> Iterator[Record]:
        with self.open() as file:
            yield from _records(file, file.seek(0, os.SEEK_END))

    def open(self) -> BinaryIO:
        try:
            return self.path.open("rb")
        except FileNotFoundError:
            return io.BytesIO()
        except OSError as error:
            raise UsageError(f"Cannot read {self.path}: {error.strerror}.") from None

    def last(self, holding: str = "env_steps") -> Record:
        """The last record with that metric, or an empty one."""
        name = f'"{holding}"'.encode()
        with self.open() as file:
            for end in range(file.seek(0, os.SEEK_END), 0, -BLOCK_BYTES):
                block = file.read(end - file.seek(max(end - 2 * BLOCK_BYTES, 0)))
                for line in reversed(_lines(block) if name in block else ()):
                    if name in line and (record := _parse(line)) and holding in record:
                        return record
        return {}

    def append(self, record: Record) -> None:
        with explaining_write_errors(self.path), self.path.open("ab") as file:
            file.write(_line(record))

    def rewind(self, env_steps: int) -> None:
        """Drops damaged lines, and those about work that a checkpoint does not hold."""
        with explaining_write_errors(self.path), replacing(self.path, is_public=True) as file:
            file.writelines(_line(record) for record in self if record["env_steps"] <= env_steps)


class Snapshot:
    """Call it for the records that the file had. A resume replaces the file, and this keeps the old open."""

    def __init__(self, metrics: MetricsFile) -> None:
        self._file = metrics.open()
        self._size = self._file.seek(0, os.SEEK_END)
        if self._size <= BLOCK_BYTES:  # A sweep of short runs must not run out of file descriptors.
            with self._file as file:
                file.seek(0)
                self._file = io.BytesIO(file.read())
        weakref.finalize(self, self._file.close)

    def __call__(self) -> list[Record]:
        return list(_records(self._file, self._size))

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial, (list, self())


def _line(record: Record) -> bytes:
    return json.dumps(record).encode() + b"\n"


def _records(file: BinaryIO, end: int) -> Iterator[Record]:
    rest = b""
    file.seek(0)
    while block := file.read(min(BLOCK_BYTES, end - file.tell())):
        *lines, rest = _lines(rest[-BLOCK_BYTES:] + block)
        yield from filter(None, map(_parse, filter(None, lines)))
    yield from filter(None, [_parse(rest)])


def _lines(block: bytes) -> list[bytes]:
    """A power cut leaves NULs in place of lines, line ends included."""
    return block.replace(b"\0", b"\n").split(b"\n")


def _parse(line: bytes) -> Record | None:
    # A whole record may follow a cut one on the same line.
    for start in (0, line.rfind(b'{"time_s"')):
        with contextlib.suppress(ValueError, RecursionError):
            match record := json.loads(line[start:].decode()):
                case {"env_steps": int(steps)} if 0 <= steps < 2**63 and not isinstance(steps, bool):
                    shown = (record.get("updates", 0), record.get("return_mean") or 0)
                    return record if all(isinstance(value, int | float) for value in shown) else None
    return None
