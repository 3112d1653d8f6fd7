"""The user's callbacks, which see each line of metrics before it is written, and steer the run."""

import collections
import contextvars
import math
import numbers
import queue
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from greenroom.core.config import Config, canonical
from greenroom.core.errors import GreenroomError, UsageError
from greenroom.core.messages import EnvCall
from greenroom.core.metric_names import Record, flattened
from greenroom.placement.base import WorkerDied
from greenroom.run.steering import Steering

SECONDS_FOR_A_QUICK_ONE = 0.02  # So long the supervisor waits, so that a quick callback acts at once.
MOST_OWN_METRICS = 256


class Run:
    """What a callback gets. Numbers that it puts in `metrics` are recorded with the line."""

    def __init__(self, metrics: Record, run_dir: Path, callbacks: Callbacks) -> None:
        self.metrics, self.run_dir, self._callbacks = metrics, run_dir, callbacks

    @property
    def config(self) -> Config:
        """The settings, with any that were `set`."""
        return self._callbacks.steering.config

    @property
    def scalars(self) -> dict[str, float]:
        """The metrics as one flat mapping, with names such as loss/policy, for a tracker."""
        return flattened(self.metrics)

    def stop(self) -> None:
        """The run saves a checkpoint and ends normally."""
        self._callbacks.ask(lambda steering: steering.stop())

    def save(self) -> Path:
        """Writes a checkpoint now, and returns its path."""
        return self._callbacks.ask(lambda steering: steering.save())

    def set(self, **settings: Any) -> None:
        """Changes numbers such as learning_rate, from the next update on. Schedules still apply."""
        self._callbacks.ask(lambda steering: steering.set(canonical(settings)))

    def call_env(self, method: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Calls a method of every training environment, and returns what each gives."""
        call, results = EnvCall.checked(method, args, kwargs), []
        earlier = self._callbacks.steering.job.env_calls
        for answer in self._callbacks.ask(lambda steering: steering.call_env(call)):
            if isinstance(answer.exception(), WorkerDied):  # Its replacement gets the call.
                continue
            if isinstance(result := answer.result(), GreenroomError):
                # No later actor may be given a call that fails.
                self._callbacks.ask(lambda steering: steering.keep_env_calls(earlier))
                raise result
            results += result
        return results


Callback = Callable[[Run], object]


class Callbacks:
    """They have a thread of their own. While they are busy, the lines that fall due are merged into one."""

    def __init__(
        self,
        functions: Sequence[Callback],
        steering: Steering,
        run_dir: Path,
        write: Callable[[Record], None],
    ) -> None:
        self._functions, self.steering, self._run_dir, self._write = list(functions), steering, run_dir, write
        self._waiting: collections.deque[Record] = collections.deque()
        self._current: Record | None = None
        self._is_running = False
        self._errands: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._own_names: set[str] = set()

    @property
    def is_busy(self) -> bool:
        return self._is_running or bool(self._waiting)

    def offer(self, record: Record) -> None:
        if not self._functions:
            return self._write(record)
        if self._waiting and "eval_return" not in self._waiting[-1]:
            record = self._waiting.pop() | record
        self._waiting.append(record)

    def serve(self, patience: float = 0.0) -> None:
        """Starts the callbacks on the next line, and does what they ask. Raises what they raise."""
        while self.is_busy:
            if not self._is_running:
                self._current, self._is_running = self._waiting.popleft(), True
                context = contextvars.copy_context()
                threading.Thread(target=context.run, args=(self._call, self._current), daemon=True).start()
                patience = max(patience, SECONDS_FOR_A_QUICK_ONE)
            try:
                errand = self._errands.get(timeout=patience)
            except queue.Empty:
                return
            errand()
            patience = SECONDS_FOR_A_QUICK_ONE

    def forget_lines(self) -> None:
        """They are about work that was lost."""
        self._waiting.clear()
        self._current = None

    def give_up(self) -> None:
        """Writes the lines that wait, and all later ones, without the callbacks."""
        lines, self._functions = [*filter(None, [self._current]), *self._waiting], []
        self.forget_lines()
        self._is_running = False
        for line in lines:
            self._write(line)

    def ask[Answer](self, request: Callable[[Steering], Answer]) -> Answer:
        """For the callbacks' thread."""
        answer: Future[Answer] = Future()

        def errand() -> None:
            try:
                answer.set_result(request(self.steering))
            except UsageError as error:
                answer.set_exception(error)
            except WorkerDied:  # It is for the next learner.
                self._errands.put(errand)
                raise

        if not (self._is_running and self._functions):
            raise UsageError("A run can be steered only from within its callbacks.")
        self._errands.put(errand)
        return answer.result()

    def _call(self, record: Record) -> None:
        run = Run(
            {key: dict(value) if isinstance(value, dict) else value for key, value in record.items()},
            self._run_dir,
            self,
        )
        try:
            for function in self._functions:
                function(run)
            own = self._own_metrics(
                {name: value for name, value in run.metrics.items() if name not in record}
            )
        except BaseException as error:
            self._errands.put(lambda error=error: _raise(error))  # type: ignore[misc]
        else:
            self._errands.put(lambda: self._finish(record, own))

    def _finish(self, record: Record, own: Record) -> None:
        is_current, self._current, self._is_running = record is self._current, None, False
        if is_current:
            self._write(record | own)

    def _own_metrics(self, added: Mapping[Any, Any], depth: int = 0) -> Record:
        metrics: Record = {}
        for name, value in added.items():
            if isinstance(value, Mapping) and not depth:
                metrics[str(name)] = self._own_metrics(value, 1)
            elif not isinstance(value, numbers.Real) and getattr(value, "shape", None) != ():
                raise UsageError(f"A callback's metric must be a number, and {name!r} is {value!r:.80}.")
            elif math.isfinite(value):
                metrics[str(name)] = float(value)
            self._own_names.add(str(name))
        if len(self._own_names) > MOST_OWN_METRICS:
            raise UsageError(f"The callbacks have added metrics under more than {MOST_OWN_METRICS} names.")
        return metrics


def _raise(error: BaseException) -> None:
    raise error
