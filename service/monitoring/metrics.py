"""Serves a run's latest record to Prometheus."""

import contextlib
import json
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import prometheus_client
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from greenroom.core.config import Config
from greenroom.core.errors import UsageError
from greenroom.core.files import replacing
from greenroom.monitoring.live_run import LiveRun

DEFAULT_PORT = 9464


class Family(NamedTuple):
    help: str
    label: str | None = None
    is_counter: bool = False


# By their keys in metrics.jsonl. Prometheus gets them with greenroom_ before, and _total after a counter.
FAMILIES = {
    "env_steps": Family("Real environment transitions trained on.", is_counter=True),
    "updates": Family("Learner updates.", is_counter=True),
    "episodes": Family("Episodes ended.", is_counter=True),
    "steps_per_second": Family("Transitions trained on each second, over the last five records."),
    "return_mean": Family("Mean weighted return of the last 100 episodes."),
    "return_best": Family("The highest return_mean of a full window."),
    "eval_return": Family("Mean return of the latest 10 greedy episodes, played beside training."),
    "return_component": Family(
        "Mean return of the last 100 episodes, for each reward component.", "component"
    ),
    "episode_length": Family("Mean length of the last 100 episodes."),
    "loss": Family("Each term of the loss, as weighted in the sum; value/HEAD for each head.", "term"),
    "entropy": Family("The policy's entropy, in nats."),
    "kl": Family("Estimated KL divergence of the policy from the one that the update began with."),
    "clipped_fraction": Family("The share of steps whose probability ratio is outside PPO's range."),
    "behaviour_gap": Family("Mean |log π/μ| between learner and actor before an update; 0 at lag 0."),
    "explained_variance": Family("The share of the returns' variance that a value head explains.", "head"),
    "q_value": Family("The mean value of the replayed actions."),
    "td_error": Family("The mean size of their errors."),
    "replay_steps": Family("Transitions in replay."),
    "epsilon": Family("Exploration in the environment that explores most."),
    "gradient_norm": Family("The gradient's norm before clipping."),
    "statistic": Family("Each other statistic that an algorithm of your own reports.", "name"),
    "learning_rate": Family("The learning rate, after its schedule."),
    "policy_lag": Family("Mean updates between the weights that acted and those that learned."),
    "lag_limit": Family("The lag of a lockstep run, or the bound on it in an async one."),
    "weights_version": Family("The version of the newest weights."),
    "live_actors": Family("Actors that are running."),
    "target_actors": Family("Actors that were asked for."),
    "restarts": Family("Parts replaced after a fault: actor, server or learner.", "role", True),
    "seconds": Family("Time spent in each phase, summed over the actors or by the learner.", "phase", True),
    "bad_steps": Family("Steps left out for a NaN or infinite observation or reward.", is_counter=True),
    "dropped_steps": Family("Steps left out for being older than the bound on lag.", is_counter=True),
    "skipped_updates": Family("Updates left out for not being finite.", is_counter=True),
    "checkpoint_age_seconds": Family("Time since the last checkpoint."),
    "checkpoint_interval_seconds": Family("The time planned between checkpoints."),
}


def flattened(record: dict[str, Any]) -> dict[str, float]:
    """A record's numbers, with those under a label named as in loss/policy."""
    labelled = {
        f"{key}/{label}": entry
        for key, value in record.items()
        if isinstance(value, dict)
        for label, entry in value.items()
    }
    return {key: value for key, value in record.items() if isinstance(value, int | float)} | labelled


class Exporter(Collector):
    def __init__(self, live_run: LiveRun, run_name: str) -> None:
        self._live_run, self._run_name = live_run, run_name

    def collect(self) -> Iterator[Metric]:
        record = dict(self._live_run.record)
        if record:  # The age must go on rising while a hung learner or disk holds up the records.
            record["checkpoint_age_seconds"] += time.monotonic() - self._live_run.recorded_at
        record["statistic"] = flattened({key: record[key] for key in record.keys() - {"time_s", *FAMILIES}})
        for key, family in FAMILIES.items():
            kind = CounterMetricFamily if family.is_counter else GaugeMetricFamily
            metric = kind(f"greenroom_{key}", family.help, labels=["run", *filter(None, [family.label])])
            value = record.get(key)
            if family.label:
                for label, entry in (value or {}).items():
                    metric.add_metric([self._run_name, label], entry)
            elif value is not None:
                metric.add_metric([self._run_name], value)
            yield metric


@contextlib.contextmanager
def serving(live_run: LiveRun, config: Config, run_name: str) -> Iterator[str]:
    """Yields the address."""
    registry = prometheus_client.CollectorRegistry()
    registry.register(Exporter(live_run, run_name))
    host = config.metrics_host
    for port in (DEFAULT_PORT, 0) if config.metrics_port is None else (config.metrics_port,):
        try:
            server, _ = prometheus_client.start_http_server(port, host, registry)
            break
        except OSError as error:
            problem = f"Cannot serve metrics on {host}, port {port}: {error.strerror}."
    else:
        raise UsageError(problem)
    reachable = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    target = f"{reachable}:{server.server_port}"
    with contextlib.ExitStack() as stack:
        stack.callback(server.server_close)
        stack.callback(server.shutdown)
        if config.discovery_dir:
            stack.callback(_advertise(Path(config.discovery_dir), target).unlink, missing_ok=True)
        yield f"http://{target}/metrics"


def _advertise(folder: Path, target: str) -> Path:
    """Writes the file by which Prometheus's file_sd finds the run."""
    path = folder / f"{target.replace(':', '-')}.json"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(json.dumps([{"targets": [target]}]).encode())
    except OSError as error:
        raise UsageError(f"Cannot write in discovery_dir {folder}: {error.strerror}.") from None
    return path
