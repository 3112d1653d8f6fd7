"""Runs trials in a worker of Ray Tune, which keeps TensorFlow loaded and programs compiled."""

import queue
import tempfile
import threading
import time
import traceback
from typing import Any

import cloudpickle
import ray
from ray import tune

from greenroom.core.errors import GreenroomError
from greenroom.core.heads import exceeded
from greenroom.placement import shipping
from greenroom.run.callbacks import Run
from greenroom.run.supervisor import Supervisor
from greenroom.storage.run_folder import RunFolder
from greenroom.tuning.depot import read_files, write_files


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
        shipping.settle_in(assignment.environment, assignment.import_paths)
        job, callbacks = cloudpickle.loads(assignment.work)
        write_files(folder.path, files)
        checkpoint = folder.latest_checkpoint() if files else None
        job = job._replace(env_calls=folder.read_env_calls(checkpoint)) if checkpoint else job

        def report(run: Run) -> None:
            if "eval_return" in run.metrics or "held_out_loss" in run.metrics:
                steps = run.metrics["eval_env_steps" if job.recipe else "env_steps"]
                score = run.metrics["eval_return"] if job.recipe else -run.metrics["held_out_loss"]
                percent = 100 * steps / job.config.steps
                result = {
                    "steps": steps,
                    "score": score,
                    "percent": percent,
                    "seconds": time.monotonic() - began,
                }
                if costs := run.metrics.get("eval_episode_cost"):
                    result["is_outside"] = bool(exceeded(costs, run.metrics["cost_limit"]))
                self._results.put(result)

        deadline = began + assignment.deadline - time.time()
        self._supervisor = Supervisor(job, folder, None, [*callbacks, report], began, deadline, is_trial=True)
        outcome = self._supervisor.run(checkpoint)
        ray.get(depot.keep.remote(assignment.folder, read_files(folder.path)))
        compiling = folder.metrics.last()["seconds"].get("compiling", 0)
        return {
            "state": "cut" if outcome == "time" else "finished",
            "start_seconds": self._supervisor.training_since - (self._idle_since or began) + compiling,
        }
