"""The parts of a run as Ray actors."""

import contextlib
import os
import secrets
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ray

from greenroom import ray_session
from greenroom.core.config import Config
from greenroom.core.errors import GreenroomError, RunError, UsageError
from greenroom.core.weights import Weights
from greenroom.placement import Part, Placement, Role

INLINE_BYTES = 100_000  # Ray sends less than this inside a call, which is quicker than its object store.
SECONDS_BETWEEN_CHECKS = 0.5
SECONDS_TO_CLOSE = 3.0


class Host:
    """A Ray actor around one plain object. It keeps the first error of a message that nobody waits for."""

    def __init__(self, name: str, environment: dict[str, str], import_paths: list[str]) -> None:
        os.environ.update(environment)
        sys.path += [path for path in import_paths if path not in sys.path]
        self._name = name
        self._instance: Any = None
        self._failure: GreenroomError | None = None

    def __repr__(self) -> str:
        return self._name

    def build(self, recipe: bytes) -> None:
        # Unpickled only now, when the user's modules can be imported.
        with self._noting_failure():
            build, arguments = ray.cloudpickle.loads(recipe)
            self._instance = build(*arguments)

    def tell(self, method: str, *arguments: Any) -> None:
        if self._failure is None:
            self.ask(method, *arguments)

    def ask(self, method: str, *arguments: Any) -> Any:
        if self._instance is not None:
            with self._noting_failure():
                return getattr(self._instance, method)(*arguments)
        return self._failure

    def failure(self) -> GreenroomError | None:
        return self._failure

    @contextlib.contextmanager
    def _noting_failure(self) -> Any:
        try:
            yield
        except GreenroomError as error:
            self._failure = error
        except Exception:
            self._failure = RunError(f"{self._name} failed:\n{traceback.format_exc()}")


# Ray's dashboard and process titles show the class.
class Learner(Host): ...


class ParameterServer(Host): ...


class Actor(Host): ...


class RayPart(Part):
    def __init__(self, name: str, handle: Any) -> None:
        self.name, self.handle = name, handle

    def tell(self, method: str, *arguments: Any) -> None:
        self.handle.tell.remote(method, *arguments)

    def ask(self, method: str, *arguments: Any) -> Any:
        return self.answer(self.handle.ask.remote(method, *arguments))

    def answer(self, reference: ray.ObjectRef) -> Any:
        try:
            answer = ray.get(reference)
        except ray.exceptions.RayActorError as error:
            raise RunError(f"{self.name} died. Ray says: {error}") from None
        if isinstance(answer, GreenroomError):
            raise answer
        return answer


class OnRay(Placement):
    def __init__(self, config: Config, run_name: str) -> None:
        self.description = f"on Ray at {config.address}" if config.address else "on a private Ray"
        self._config = config
        self._prefix = f"{run_name}-{secrets.token_hex(2)}" if config.address else run_name
        self._parts: dict[RayPart, Role] = {}
        self._checks: dict[ray.ObjectRef, RayPart] = {}
        self._next_check = 0.0
        with contextlib.ExitStack() as stack:
            own = ray_session.private_ray(config.actors + 2)
            stack.enter_context(ray_session.cluster(config.address) if config.address else own)
            self._has_gpu = self._check_resources(ray.cluster_resources())
            self._session = stack.pop_all()

    def start(self, role: Role, index: int, build: Callable[..., Any], *arguments: Any) -> Part:
        name = f"{self._prefix}/{role}" + (f"-{index}" if role == "actor" else "")
        environment = {} if self._config.address else {"HOME": str(Path.home())}
        options: dict[str, Any] = {"num_cpus": 0, "name": name, "enable_task_events": False}
        if role == "learner" and self._has_gpu:
            options["num_gpus"] = 1
        else:
            environment["CUDA_VISIBLE_DEVICES"] = ""
        if role == "actor":
            options |= {"num_cpus": 1, "scheduling_strategy": "SPREAD"}
            environment |= {"TF_NUM_INTRAOP_THREADS": "1", "TF_NUM_INTEROP_THREADS": "1"}
        host = {"learner": Learner, "server": ParameterServer, "actor": Actor}[role]
        import_paths = [str(Path(path).resolve()) for path in sys.path]
        part = RayPart(name, ray.remote(host).options(**options).remote(name, environment, import_paths))
        part.handle.build.remote(ray.cloudpickle.dumps((build, arguments)))
        self._parts[part] = role
        return part

    def run_for(self, seconds: float) -> None:
        if time.monotonic() >= self._next_check:
            self._next_check = time.monotonic() + SECONDS_BETWEEN_CHECKS
            for part in self._parts.keys() - self._checks.values():
                self._checks[part.handle.failure.remote()] = part
        time.sleep(seconds)
        if self._checks:
            for answered in ray.wait(list(self._checks), num_returns=len(self._checks), timeout=0)[0]:
                self._checks.pop(answered).answer(answered)

    def ask_all(self, parts: Sequence[RayPart], method: str, *arguments: Any) -> list[Any]:
        stored = [ray.put(argument) for argument in arguments]
        references = [part.handle.ask.remote(method, *stored) for part in parts]
        return [part.answer(reference) for part, reference in zip(parts, references, strict=True)]

    def close(self) -> None:
        with self._session:
            closing = [
                part.handle.ask.remote("close") for part, role in self._parts.items() if role == "actor"
            ]
            if closing:
                ray.wait(closing, num_returns=len(closing), timeout=SECONDS_TO_CLOSE)
            for part in self._parts:
                ray.kill(part.handle)

    @staticmethod
    def store(weights: Weights) -> Any:
        """One object for a version, which crosses the network once for each node."""
        return weights if weights.vector.nbytes < INLINE_BYTES else ray.put(weights)

    def _check_resources(self, resources: dict[str, float]) -> bool:
        config = self._config
        if config.device == "gpu" and resources.get("GPU", 0) < 1:
            raise UsageError("device is gpu, but Ray finds no GPU.")
        if resources.get("CPU", 0) < config.actors:
            raise UsageError(
                f"{config.actors} actors need a CPU each; the cluster has {resources.get('CPU', 0):g}."
            )
        return config.device != "cpu" and resources.get("GPU", 0) >= 1
