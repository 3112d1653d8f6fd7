"""Starts a private Ray that stays on loopback, or joins a cluster."""

import contextlib
import functools
import logging
import os
import secrets
import shlex
import site
import socket
import sys
import tempfile
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
import ray

from greenroom.core.errors import UsageError
from greenroom.placement import dashboard, ray_internals, reaper, surroundings
from greenroom.placement.shipping import Shipment

SECONDS_TO_CONNECT = 10.0
# Up to this many bytes, a rollout travels inside its call, which is cheaper than the object store.
LARGEST_INLINE_ROLLOUT = 500_000
UV_RUN = "RAY_ENABLE_UV_RUN_RUNTIME_ENV"  # Under `uv run`, Ray would upload the working folder.
OVERRIDE = "RAY_OVERRIDE_JOB_RUNTIME_ENV"

Login = tuple[str | None, str | None]  # The dashboard's address, and its token if that was made here.


@contextlib.contextmanager
def private_ray(cpus: int, has_dashboard: bool) -> Iterator[Login]:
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
            "RAY_worker_niceness": "0",  # Or the learner would give way to the dashboard.
            "RAY_max_direct_call_object_size": str(LARGEST_INLINE_ROLLOUT),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On every system, this binds Ray to loopback.
        }
        not_rays = _descendants()
        try:
            with (
                variables(environment),
                ray_internals.switched_off("ENABLE_RAY_CLUSTER", UV_RUN),
                ray_internals.without_head_services(),
            ):
                ray.init("local", num_cpus=cpus, include_dashboard=has_dashboard, logging_level=logging.ERROR)
                environment = dict(os.environ)
            started = _descendants() - not_rays
            with reaper.watching(home) as watch, contextlib.ExitStack() as stack:
                for process in started:
                    watch(process.pid)
                door = dashboard.on_demand(ray_internals.dashboard_command(), environment, watch)
                yield stack.enter_context(door) if has_dashboard else None, _token()
        finally:
            ray.shutdown(wait_for_processes=True)


@contextlib.contextmanager
def cluster(address: str) -> Iterator[Login]:
    if ray.is_initialized():
        yield None, None
        return
    if address == "local" or "://" in address:
        raise UsageError(f"address cannot be {address}. {_advice_on(address)}")
    try:
        # Ray would knock at a closed port for many minutes.
        host, _, port = ray_internals.head_address(address).rpartition(":")
        socket.create_connection((host.strip("[]"), int(port)), SECONDS_TO_CONNECT).close()
        if not ray_internals.is_on_a_node():
            raise ValueError("this machine is not a node of the cluster. Join it first, or submit a job.")
        with ray_internals.switched_off(UV_RUN), _shipped() as runtime_env:
            context = ray.init(address, runtime_env=runtime_env, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        ray.shutdown()
        raise UsageError(f"Cannot join Ray at {address}: {error.__cause__ or error}") from None
    try:
        yield f"http://{context.dashboard_url}" if context.dashboard_url else None, None
    finally:
        ray.shutdown()


@contextlib.contextmanager
def variables(environment: dict[str, str]) -> Iterator[None]:
    """Afterwards the environment is as it was, also without what Ray has set."""
    before = dict(os.environ)
    os.environ.update(environment)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def _descendants() -> set[psutil.Process]:
    return set(psutil.Process().children(recursive=True))


@functools.cache
def _token() -> str:
    """Ray keeps the first token that it reads, so all private Rays of one process share it."""
    return os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32)


@contextlib.contextmanager
def _shipped() -> Iterator[dict[str, Any] | None]:
    """The runtime_env that carries the user's code."""
    if not (shipment := Shipment.of_this_process()).files:
        yield None
        return
    print(shipment.describe(), file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix="greenroom-") as scratch, contextlib.ExitStack() as stack:
        # Ray would refuse a list beside the job's own, so ours holds that too.
        if OVERRIDE not in os.environ:
            os.environ[OVERRIDE] = "1"
            stack.callback(os.environ.pop, OVERRIDE)
        yield {"py_modules": [*surroundings.py_modules_of_the_job(), str(shipment.pack(Path(scratch)))]}


def _advice_on(address: str) -> str:
    if not (host := urllib.parse.urlsplit(address).hostname):
        return "On a node of the cluster, give auto or HEAD:PORT."
    words = [word for word in sys.argv[1:] if word not in ("--address", address, f"--address={address}")]
    is_command = len(words) < len(sys.argv[1:]) and words[:1] in (["train"], ["resume"], ["tune"])
    command = shlex.join(["greenroom", *words] if is_command else ["python", Path(sys.argv[0]).name])
    return (
        "A run's driver must be on a node of the cluster. Submit it, with a run_dir that is absolute:\n"
        f"ray job submit --address http://{host}:8265 --working-dir . -- {command}"
    )
