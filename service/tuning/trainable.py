"""Runs trials in a worker of Ray Tune, which keeps TensorFlow loaded and programs compiled."""

import os
import queue
import shutil
import sys
import tempfile
import threading
import time
import traceback
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import ray
from ray import tune

from greenroom.core.errors import GreenroomError
from greenroom.core.files import replacing
from greenroom.run.callbacks import Run
from greenroom.run.supervisor import Supervisor
from greenroom.storage.run_folder import RunFolder

Files = dict[str, bytes]


class Assignment(NamedTuple):
    work: bytes  # The job and the user's callbacks, to be unpickled when their modules can be imported.
    parent: Path | None  # The folder to go on from, and the one to fill, on the driver's node.
    folder: Path
    deadline: float  # by time.time
    import_paths: list[str]
    environment: dict[str, str]


class Depot:
    """Lives on the driver's node, so that a cluster needs no shared file system."""

    def __init__(self) -> None:
        self._assignments: dict[int, Assignment] = {}

    def assign(self, number: int, assignment: Assignment) -> None:
        self._assignments[number] = assignment

    def fetch(self, number: int) -> tuple[Assignment, Files]:
        assignment = self._assignments.pop(number)
        return assignment, _read(assignment.parent) if assignment.parent else {}

    def keep(self, folder: Path, files: Files) -> None:
        shutil.rmtree(folder, ignore_errors=True)  # Left by a trial that was interrupted.
        _write(folder, files)


class TrialRunner(tune.Trainable):
    """Each of its steps waits for the next evaluation of a serial run, which goes on in another thread."""

    _idle_since: float | None = None

    def setup(self, config: dict[str, Any]) -> None:
        self._results: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._supervisor: Supervisor | None = None
        self._thread = threading.Thread(
            target=self._run, args=(config["depot"], config["number"]), daemon=True
        )
        self._thread.start()

    def step(self) -> dict[str, Any]:
        return self._results.get()

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True

    def cleanup(self) -> None:
        if self._supervisor:
            self._supervisor.stop()
        self._thread.join()

    def _run(self, depot_name: str, number: int) -> None:
        began, ending = time.monotonic(), {"state": "failed"}
        try:
            with tempfile.TemporaryDirectory() as scratch:
                ending = self._train(ray.get_actor(depot_name), number, RunFolder(scratch), began)
        except BaseException as error:
            text = str(error) if isinstance(error, GreenroomError) else traceback.format_exc()
            ending["error"] = text.strip()
        self._idle_since = time.monotonic()
        self._results.put(ending | {"done": True, "seconds": self._idle_since - began})

    def _train(self, depot: Any, number: int, folder: RunFolder, began: float) -> dict[str, Any]:
        assignment, files = ray.get(depot.fetch.remote(number))
        os.environ.update(assignment.environment)
        sys.path += [path for path in assignment.import_paths if path not in sys.path]
        job, callbacks = cloudpickle.loads(assignment.work)
        _write(folder.path, files)
        checkpoint = folder.latest_checkpoint() if files else None
        job = job._replace(env_calls=folder.read_env_calls(checkpoint)) if checkpoint else job

        def report(run: Run) -> None:
            if "eval_return" in run.metrics:
                steps, score = run.metrics["eval_env_steps"], run.metrics["eval_return"]
                percent = 100 * steps / job.config.steps
                self._results.put(
                    {"steps": steps, "score": score, "percent": percent, "seconds": time.monotonic() - began}
                )

        deadline = began + assignment.deadline - time.time()
        self._supervisor = Supervisor(job, folder, None, [*callbacks, report], began, deadline, is_trial=True)
        outcome = self._supervisor.run(checkpoint)
        ray.get(depot.keep.remote(assignment.folder, _read(folder.path)))
        compiling = folder.metrics.last()["seconds"].get("compiling", 0)
        return {
            "state": "cut" if outcome == "time" else "finished",
            "start_seconds": self._supervisor.training_since - (self._idle_since or began) + compiling,
        }


def _read(folder: Path) -> Files:
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def _write(folder: Path, files: Files) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(folder / name, is_public=name.startswith(("metrics", "tensorboard"))) as file:
            file.write(content)
