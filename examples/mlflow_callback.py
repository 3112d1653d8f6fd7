"""Logs a run's settings and metrics to MLflow, in the store that MLFLOW_TRACKING_URI names.

MLFLOW_TRACKING_URI=sqlite:///mlflow.db python examples/mlflow_callback.py
"""

import re
import time

from mlflow import MlflowClient
from mlflow.entities import Metric

import greenroom


class ToMlflow:
    """Callbacks have a thread of their own, where MLflow's active run is not set, so this names its run."""

    def __init__(self, experiment: str = "greenroom") -> None:
        self._client, self.run_id = MlflowClient(), ""
        found = self._client.get_experiment_by_name(experiment)
        self._experiment_id = found.experiment_id if found else self._client.create_experiment(experiment)

    def __call__(self, run: greenroom.Run) -> None:
        if not self.run_id:
            self.run_id = self._client.create_run(self._experiment_id, run_name=run.run_dir.name).info.run_id
            for name, value in run.config.to_dict("json").items():
                if not name.endswith(("kwargs", "wrappers")):  # Keywords may hold passwords.
                    self._client.log_param(self.run_id, name, value)
        now, step = int(1000 * time.time()), run.metrics["env_steps"]
        metrics = [
            Metric(re.sub(r"[^\w/ -]", "_", name), value, now, step) for name, value in run.scalars.items()
        ]
        self._client.log_batch(self.run_id, metrics)

    def close(self) -> None:
        if self.run_id:
            self._client.set_terminated(self.run_id)


if __name__ == "__main__":
    logger = ToMlflow()
    greenroom.train("CartPole-v1", callbacks=[logger], stop_at_return=475)
    logger.close()
