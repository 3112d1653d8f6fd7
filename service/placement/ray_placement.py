"""Puts the workers of a run on Ray's nodes."""

import contextlib
import logging
import os
import secrets
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from greenroom.core.config import Config
from greenroom.core.errors import UsageError
from greenroom.core.messages import Weights
from greenroom.placement import ray_session, surroundings
from greenroom.placement.base import Placement, Role, Worker
from greenroom.placement.ray_hosts import HOSTS, RayWorker

INLINE_BYTES = 100_000  # Ray sends less than this inside a call, which is quicker than its object store.
NODE = "ray.io/node-id"
_log = logging.getLogger("greenroom")


class OnRay(Placement):
    def __init__(self, config: Config, run_name: str) -> None:
        self.description = f"on Ray at {config.address}" if config.address else "on a private Ray"
        self._config, self._run_name = config, run_name
        with contextlib.ExitStack() as stack:
            # A private Ray's CPUs are only logical, so that a single core can host every worker.
            session = (
                ray_session.cluster(config.address)
                if config.address
                else ray_session.private_ray(config.actors + 2, config.dashboard)
            )
            self.dashboard, self.token = stack.enter_context(session)
            gpus = int(ray.cluster_resources().get("GPU", 0))
            if config.device == "gpu" and gpus < config.learners:
                found = f"{gpus} of {config.learners} GPUs" if gpus else "no GPU"
                if not config.address:
                    raise UsageError(f"device is gpu, but Ray finds {found}.")
                _log.warning("The cluster has %s. Waiting up to %g s.", found, config.cluster_timeout)
            self._gpus = {"gpu": config.learners, "auto": gpus, "cpu": 0}[config.device]
            self._reservation = surroundings.reservation()
            self._own_node = ray.get_runtime_context().get_node_id()
            self._session = stack.pop_all()

    def start[**P, Built](
        self, role: Role, index: int | str, build: Callable[P, Built], *args: P.args, **kwargs: P.kwargs
    ) -> Worker[Built]:
        name = f"{self._run_name}/{role}" + (f"-{index!s:.8}" if role == "actor" or index else "")
        options = self._scheduling(role, index)
        environment = {} if "num_gpus" in options else {"CUDA_VISIBLE_DEVICES": ""}
        if role == "actor":
            environment |= {"TF_NUM_INTRAOP_THREADS": "1", "TF_NUM_INTEROP_THREADS": "1"}
        if role == "gateway":  # In runtime_env, the dashboard would show it.
            environment["GREENROOM_TOKEN"] = os.environ.get("GREENROOM_TOKEN", "")
        import_paths = []
        if self._reservation:
            import_paths = sys.path
        elif not self._config.address:
            environment["HOME"] = str(Path.home())
            import_paths = [str(Path(path).resolve()) for path in sys.path]
        # A namespace of its own frees the name of a worker that is being replaced, or that another run has.
        host: Any = ray.remote(HOSTS[role]).options(
            name=name, namespace=f"greenroom-{secrets.token_hex(6)}", enable_task_events=False, **options
        )
        worker: RayWorker[Built] = RayWorker(name, host.remote(name, environment, import_paths))
        worker.handle.build.remote(ray.cloudpickle.dumps((build, args, kwargs)))
        return worker

    def close(self) -> None:
        self._session.close()

    @staticmethod
    def store(weights: Weights) -> Weights:
        """One object for a version, which crosses the network once for each node, and arrives unpacked."""
        return weights if weights.vector.nbytes < INLINE_BYTES else cast(Weights, ray.put(weights))

    def _scheduling(self, role: Role, index: int | str) -> dict[str, Any]:
        if isinstance(index, str):
            return {"num_cpus": 0, "scheduling_strategy": "DEFAULT", "label_selector": {NODE: index}}
        if held := self._reservation:
            if role == "actor" and index < int(held.spare_cpus):
                return {"num_cpus": 1, "scheduling_strategy": PlacementGroupSchedulingStrategy(held.group)}
            # The others work on the CPUs that the caller holds, so they ask for none.
            return {"num_cpus": 0, "scheduling_strategy": "DEFAULT", "label_selector": {NODE: self._own_node}}
        if role == "learner" and index < self._gpus:
            return {"num_cpus": 0, "num_gpus": 1}
        if role == "learner" and index:  # Each in turn, beginning with the driver's.
            ring = sorted(_nodes(), key=lambda node: (node != self._own_node, node))
            return {
                "num_cpus": 0,
                "scheduling_strategy": NodeAffinitySchedulingStrategy(ring[index % len(ring)], soft=True),
            }
        if role != "actor":  # The run cannot outlive the driver's node, so that is the safest place.
            return {"num_cpus": 0, "label_selector": {NODE: self._own_node}}
        options: dict[str, Any] = {"num_cpus": 1, "scheduling_strategy": "SPREAD"}
        nodes = _nodes()
        learners = [node for node in nodes if nodes[node].get("GPU")] if self._gpus else [self._own_node]
        # Actors leave the learner its cores, unless the other nodes are too small for them.
        room_elsewhere = sum(nodes[node].get("CPU", 0) for node in nodes.keys() - learners)
        if learners and room_elsewhere >= self._config.actors:
            options["label_selector"] = {NODE: f"!in({','.join(learners)})"}
        return options


def _nodes() -> dict[str, dict[str, float]]:
    """The resources of each living node."""
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
