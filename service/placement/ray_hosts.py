"""The Ray actor that holds one plain object, and its address."""

import contextlib
import traceback
import typing
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

import ray

from greenroom.core.errors import GreenroomError, RunError
from greenroom.learner import tensorflow_setup
from greenroom.placement import packing, shipping
from greenroom.placement.base import Role, Worker, WorkerDied


class Host:
    """Keeps the first error of a message that nobody waits for, and gives it to whoever asks next."""

    def __init__(self, name: str, environment: dict[str, str], import_paths: list[str]) -> None:
        shipping.settle_in(environment, import_paths)
        tensorflow_setup.own_the_process()
        self._name = name
        self._instance: Any = None
        self._failure: GreenroomError | None = None

    def __repr__(self) -> str:
        return self._name

    def node(self) -> str:
        return ray.get_runtime_context().get_node_id()

    def build(self, recipe: bytes) -> None:
        # Unpickled only now, when the user's modules can be imported.
        with self._noting_failure():
            build, args, kwargs = ray.cloudpickle.loads(recipe)
            self._instance = build(*args, **kwargs)

    @ray.method(num_returns=0)  # Keeping track of a result is a quarter of a call's cost.
    def tell(self, packed: bytes, *apart: Any) -> None:
        if self._failure is None:
            with self._noting_failure():
                method, args, kwargs = packing.unpack(packed, apart)
                self.ask(method, *args, **kwargs)

    def ask(self, _method: str, *args: Any, **kwargs: Any) -> Any:
        """Still answers after a failed message, so that a learner can hand over its last checkpoint."""
        if self._instance is not None:
            with self._noting_failure():
                return getattr(self._instance, _method)(*args, **kwargs)
        return self._failure

    def failure(self) -> GreenroomError | None:
        return self._failure

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except GreenroomError as error:
            self._failure = error
        except Exception:
            self._failure = RunError(f"{self._name} failed:\n{traceback.format_exc().rstrip()}")


# Ray's dashboard and process titles show the class, so each role has its own.
CLASS_NAMES = {role: role.capitalize() for role in typing.get_args(Role)} | {"server": "ParameterServer"}
HOSTS = {role: type(name, (Host,), {}) for role, name in CLASS_NAMES.items()}


class RayWorker[Held](Worker[Held]):
    def __init__(self, name: str, handle: Any) -> None:
        self.name, self.handle = name, handle
        self.placing = self._answer(handle.node.remote())

    def __reduce__(self) -> tuple:
        return RayWorker.__new__, (RayWorker,), {"name": self.name, "handle": self.handle}

    def _tell(self, method: str, /, *args: Any, **kwargs: Any) -> None:
        self.handle.tell.remote(*packing.pack((method, args, kwargs)))

    def _request(self, method: str, /, *args: Any, **kwargs: Any) -> Future[Any]:
        return self._answer(self.handle.ask.remote(method, *args, **kwargs))

    def health(self) -> Future:
        return self._answer(self.handle.failure.remote())

    def end(self) -> None:
        ray.kill(self.handle)

    def _answer(self, reference: ray.ObjectRef) -> Future:
        answer: Future = Future()

        def settle(call: Future) -> None:
            if error := call.exception():
                # Ray goes on to list every cause that a death can have.
                cause = str(error).strip().splitlines()[-1].partition(" Worker exit detail")[0]
                answer.set_exception(WorkerDied(f"{self.name} died ({cause.rstrip('.')})."))
            elif isinstance(call.result(), GreenroomError):
                answer.set_exception(call.result())
            else:
                answer.set_result(call.result())

        reference.future().add_done_callback(settle)
        return answer
