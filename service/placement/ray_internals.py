"""All that is used of Ray's private modules. tests/service/placement says when a new Ray has changed them."""

import contextlib
from collections.abc import Iterator

from ray._private import ray_constants, services, worker
from ray._private.accelerators import NvidiaGPUAcceleratorManager


@contextlib.contextmanager
def switched_off(*constants: str) -> Iterator[None]:
    """Ray reads these from the environment when it is imported, which the caller may have done already."""
    with contextlib.ExitStack() as stack:
        for name in constants:
            stack.callback(setattr, ray_constants, name, getattr(ray_constants, name))
            setattr(ray_constants, name, False)
        yield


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
