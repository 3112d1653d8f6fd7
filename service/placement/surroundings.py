"""Fits a run to the Ray job that it starts in, or to a task or actor such as a trial of Ray Tune."""

import json
import os
import sys
from typing import Any, NamedTuple

JOB_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"  # Ray sets it for a job's entrypoint.


class Reservation(NamedTuple):
    group: Any  # The placement group, if there is one.
    own_cpus: float  # Held by the caller itself.
    spare_cpus: float  # In the group's other bundles.
    holds_gpu: bool

    def defaults(self) -> dict[str, Any]:
        """One CPU is the learner's. Ray could not hand the caller's GPU on to a learner of its own."""
        actors = int(self.own_cpus + self.spare_cpus) - 1
        if actors < 1 or self.holds_gpu:
            return {"serial": True}
        return {"address": "auto", "device": "cpu", "actors": actors}


def reservation() -> Reservation | None:
    """None in a driver."""
    ray = sys.modules.get("ray")
    if not (ray and ray.is_initialized()):
        return None
    from greenroom.placement.ray_internals import is_in_a_worker

    if not is_in_a_worker():
        return None
    own, group = ray.get_runtime_context().get_assigned_resources(), ray.util.get_current_placement_group()
    bundles = group.bundle_specs if group else [own]
    cpus, gpus = (sum(bundle.get(kind, 0) for bundle in bundles) for kind in ("CPU", "GPU"))
    return Reservation(group, own.get("CPU", 0), cpus - own.get("CPU", 0), gpus > 0)


def is_in_a_job() -> bool:
    return JOB_CONFIG in os.environ


def py_modules_of_the_job() -> list[str]:
    return (json.loads(os.environ.get(JOB_CONFIG, "{}")).get("runtime_env") or {}).get("py_modules", [])
