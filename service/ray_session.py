"""Starts a private Ray that stays on loopback, or joins a cluster."""

import contextlib
import functools
import logging
import os
import secrets
import site
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import ray
from ray._private import ray_constants

from greenroom.core.errors import UsageError


@contextlib.contextmanager
def private_ray(processes: int) -> Iterator[None]:
    if ray.is_initialized():
        raise UsageError("This process is already connected to Ray. To train there, pass address='auto'.")
    with tempfile.TemporaryDirectory(prefix="greenroom-") as home:
        # Ray asks cloud metadata addresses who hosts it, unless it finds this file in its home.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = {
            "HOME": home,
            "PYTHONUSERBASE": site.getuserbase(),  # Packages installed under the real home stay importable.
            "RAY_AUTH_TOKEN": _token(),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On every system, this binds Ray to loopback.
        }
        # Ray reads these two when it is imported, which the caller may have done already.
        constants = {"ENABLE_RAY_CLUSTER": False, "RAY_ENABLE_UV_RUN_RUNTIME_ENV": False}
        try:
            with mock.patch.dict(os.environ, environment), mock.patch.multiple(ray_constants, **constants):
                # These CPUs are only logical: one for each process lets a single core host them all.
                ray.init("local", num_cpus=processes, include_dashboard=False, logging_level=logging.ERROR)
            yield
        finally:
            ray.shutdown(wait_for_processes=True)


@contextlib.contextmanager
def cluster(address: str) -> Iterator[None]:
    if ray.is_initialized():
        yield
        return
    try:
        ray.init(address, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise UsageError(f"Cannot join Ray at {address}: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


@functools.cache
def _token() -> str:
    """Ray keeps the first token that it reads, so all private Rays of one process share it."""
    return os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32)
