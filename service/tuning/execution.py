"""Has Ray Tune run a strategy's trials, one for each CPU."""

import contextlib
import logging
import math
import os
import secrets
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle
import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler, TrialScheduler
from ray.tune.search import Searcher

from greenroom.core.config import Config
from greenroom.core.errors import UsageError
from greenroom.job import Job
from greenroom.placement import ray_session, surroundings
from greenroom.placement.ray_placement import NODE
from greenroom.run import jobs
from greenroom.tuning.depot import Assignment, Depot
from greenroom.tuning.ledger import Ledger, Trial
from greenroom.tuning.strategies import Budget, Strategy
from greenroom.tuning.trainable import TrialRunner

EVALUATIONS = 5  # In each trial. ASHA lets a third of the trials go on after the first, and after the third.
SECONDS_PAST_THE_DEADLINE = 15.0  # Then a trial that hangs is given up.
TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # The ledger and the run folders hold it all.
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "TUNE_MAX_PENDING_TRIALS_PG": "1",
    "RAY_AIR_NEW_OUTPUT": "0",  # The new one prints a table however quiet it is told to be.
    "RAY_CHDIR_TO_TRIAL_DIR": "0",  # The user's relative paths must hold.
}


class Dispatcher(Searcher):
    """Hands the strategy's trials to Tune, and Tune's results to the ledger."""

    def __init__(
        self,
        strategy: Strategy,
        ledger: Ledger,
        budget: Budget,
        job_of: Callable[[Trial], Job],
        show: Callable[[Trial], None],
    ) -> None:
        super().__init__("score", "max")
        self._strategy, self._ledger, self._budget, self._job_of, self._show = (
            strategy,
            ledger,
            budget,
            job_of,
            show,
        )
        self.running: dict[str, Trial] = {}
        self._failures_in_a_row = 0

    def __reduce__(self) -> tuple:
        return Searcher, ()  # Tune pickles its searcher for a restore of its own, which is not used.

    def save(self, checkpoint_path: str) -> None:
        """The ledger is all that a search resumes from."""

    def execute(self, base: Config, stops_early: bool) -> None:
        cores = os.process_cpu_count() or 1
        is_on_a_cluster = base.address or surroundings.is_in_a_job()
        is_private = not (is_on_a_cluster or ray.is_initialized())
        resources = {"CPU": 1, "GPU": int(base.device == "gpu")}
        self._import_paths = [] if is_on_a_cluster else [str(Path(path).resolve()) for path in sys.path]
        self._environment = ({"HOME": str(Path.home())} if is_private else {}) | (
            {} if resources["GPU"] else {"CUDA_VISIBLE_DEVICES": ""}
        )
        with contextlib.ExitStack() as stack:
            stack.enter_context(ray_session.variables(TUNE_SETTINGS))
            stack.enter_context(
                ray_session.private_ray(cores, base.dashboard)
                if is_private
                else ray_session.cluster(base.address or "auto")
            )
            logger = logging.getLogger("ray.tune")  # A trial's fault is told once, from the ledger.
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
            capacity = [
                ray.cluster_resources().get(kind, 0) // count for kind, count in resources.items() if count
            ]
            if is_private and not min(capacity):
                raise UsageError("device is gpu, but Ray finds no GPU.")
            self._strategy.workers = max(int(min(capacity)), 1)
            self._depot_name = f"greenroom-depot-{secrets.token_hex(6)}"
            here = {NODE: ray.get_runtime_context().get_node_id()}
            self._depot: Any = (
                ray.remote(Depot).options(name=self._depot_name, num_cpus=0, label_selector=here).remote()
            )
            stack.callback(lambda: ray.kill(self._depot))
            seconds = self._budget.seconds_left + SECONDS_PAST_THE_DEADLINE
            tune.Tuner(
                tune.with_resources(TrialRunner, resources),  # type: ignore[arg-type]
                tune_config=tune.TuneConfig(
                    search_alg=self,
                    scheduler=EarlyStopping(self) if stops_early else None,
                    num_samples=-1,
                    reuse_actors=True,
                    time_budget_s=max(seconds, 1) if seconds < math.inf else None,
                ),
                run_config=tune.RunConfig(
                    storage_path=stack.enter_context(tempfile.TemporaryDirectory()),
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                    verbose=0,
                ),
            ).fit()

    def suggest(self, trial_id: str) -> Any:
        while not self.is_hopeless and (trial := self._strategy.next_trial()):
            try:
                job = self._job_of(trial)
            except UsageError as error:  # Its settings do not go together.
                self._end(trial, {"state": "failed", "error": str(error)})
                continue
            assignment = Assignment(
                cloudpickle.dumps((job, jobs.callbacks(job.config))),
                None if trial.parent is None else self._ledger.folder(trial.parent).absolute(),
                self._ledger.folder(trial.number).absolute(),
                time.time() + self._budget.seconds_left,
                self._import_paths,
                self._environment,
            )
            ray.get(self._depot.assign.remote(trial.number, assignment))
            self.running[trial_id] = trial
            return {"depot": self._depot_name, "number": trial.number}
        return None if self.running else Searcher.FINISHED

    @property
    def is_hopeless(self) -> bool:
        return self._failures_in_a_row >= 10

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if "score" in result and (trial := self.running.get(trial_id)):
            trial.curve.append((result["steps"], result["score"]))
            trial.is_outside = result.get("is_outside", False)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        self.on_trial_result(trial_id, result or {})  # Tune passes on the one that stops a trial only here.
        died = {"state": "failed", "error": "Its worker died."}
        if trial := self.running.pop(trial_id, None):
            self._end(trial, died if error else result or {"state": "cut"})

    def _end(self, trial: Trial, result: dict[str, Any]) -> None:
        if result.get("state") == "finished" and not trial.curve:
            result = result | {"state": "failed", "error": "No evaluation of it has ended."}
        trial.state, trial.error = result.get("state", "stopped"), result.get("error")
        trial.seconds, trial.start_seconds = result.get("seconds", 0.0), result.get("start_seconds")
        self._failures_in_a_row = self._failures_in_a_row + 1 if trial.state == "failed" else 0
        self._ledger.note_end(trial)
        self._show(trial)


class EarlyStopping(ASHAScheduler):
    """It spares the defaults, which the rest are measured against, and the trials that confirm a leader."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__("percent", "score", "max", 100, 100 // EVALUATIONS, reduction_factor=3)
        self._dispatcher = dispatcher

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        own = self._dispatcher.running[trial.trial_id]
        # Under cost limits, an early return is highest where they are broken most.
        if own.confirms is not None or "is_outside" in result or result.get("percent", 100) >= 100:
            return TrialScheduler.CONTINUE
        decision = super().on_trial_result(tune_controller, trial, result)
        return decision if own.settings else TrialScheduler.CONTINUE

    def on_trial_complete(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> None:
        """A trial's last result holds no score."""
