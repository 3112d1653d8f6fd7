"""Writes a file whole or not at all, and for its owner alone."""

import contextlib
import functools
import io
import os
import secrets
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from greenroom.core.errors import RunError


@contextlib.contextmanager
def replacing(path: Path, *, is_public: bool = False) -> Iterator[BinaryIO]:
    """A file that takes the path's place once it is complete and on the disk.

    Settings may hold passwords, so only a public file is left to the umask.
    """
    partial = path.with_name(f".{path.stem}.{secrets.token_hex(4)}.partial")
    try:
        with open(
            partial, "xb", opener=functools.partial(os.open, mode=0o666 if is_public else 0o600)
        ) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    with replacing(path) as file:
        np.savez(file, **arrays)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        # A member's checksum is compared only when it is read to its end, so that comes before NumPy.
        return {
            name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
            for name in archive.namelist()
        }


def remove_partial_files(folder: Path) -> None:
    for path in folder.glob(".*.partial"):
        path.unlink(missing_ok=True)


@contextlib.contextmanager
def explaining_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror}.") from None
