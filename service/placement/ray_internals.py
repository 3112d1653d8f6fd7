"""All that is used of Ray's private modules. tests/service/placement says when a new Ray has changed them."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ray
from ray._private import node, ray_constants, services, worker
from ray._private.accelerators import NvidiaGPUAcceleratorManager


@contextlib.contextmanager
def switched_off(*constants: str) -> Iterator[None]:
    """Ray reads these from the environment when it is imported, which the caller may have done already."""
    with _replaced(ray_constants, dict.fromkeys(constants, False)):
        yield


@contextlib.contextmanager
def without_head_services() -> Iterator[None]:
    """ray.init would start an autoscaler, with nothing to scale, and wait for the dashboard's server."""
    with _replaced(node.Node, dict.fromkeys(("start_monitor", "start_api_server"), lambda *_, **__: None)):
        yield


def dashboard_command() -> list[str]:
    """For the Ray that this process has started. It lacks only --port."""
    head: Any = worker._global_node
    options = {
        "host": "127.0.0.1",
        "gcs-address": head.gcs_address,
        "cluster-id-hex": head.cluster_id.hex(),
        "node-ip-address": head.node_ip_address,
        "temp-dir": head.get_temp_dir_path(),
        "session-dir": head.get_session_dir_path(),
        "log-dir": head.get_logs_dir_path(),
    }
    script = Path(ray.__file__).parent / "dashboard/dashboard.py"
    return [sys.executable, str(script), *(f"--{name}={value}" for name, value in options.items())]


def head_address(address: str) -> str:
    """HOST:PORT, also for `auto`."""
    return services.canonicalize_bootstrap_address_or_die(address)


def is_on_a_node() -> bool:
    return bool(services.find_node_ids())


def is_in_a_worker() -> bool:
    """The public ways to ask log a warning in a driver."""
    return worker.global_worker.mode == worker.WORKER_MODE


def gpu_count() -> int:
    """As Ray would find it, without starting Ray."""
    return NvidiaGPUAcceleratorManager.get_current_node_num_accelerators()


@contextlib.contextmanager
def _replaced(holder: Any, attributes: dict[str, Any]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name, value in attributes.items():
            stack.callback(setattr, holder, name, getattr(holder, name))
            setattr(holder, name, value)
        yield
