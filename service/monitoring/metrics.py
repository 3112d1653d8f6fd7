"""Serves a run's latest record to Prometheus."""

import contextlib
import json
import socket
import time
from collections.abc import Iterator
from pathlib import Path

import prometheus_client
import tree
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from greenroom.core.config import Config
from greenroom.core.errors import UsageError
from greenroom.core.files import replacing
from greenroom.core.metric_names import FAMILIES, flattened
from greenroom.monitoring.live_run import LiveRun

DEFAULT_PORT = 9464


class Exporter(Collector):
    def __init__(self, live_run: LiveRun, run_name: str) -> None:
        self._live_run, self._run_name = live_run, run_name

    def collect(self) -> Iterator[Metric]:
        record = dict(self._live_run.record)
        if record:  # The age must go on rising while a hung learner or disk holds up the records.
            record["checkpoint_age_seconds"] += time.monotonic() - self._live_run.recorded_at
            record |= self._live_run.highest  # rate() would take a fall for a reset, and show a burst.
        record["statistic"] = flattened({key: record[key] for key in record.keys() - {"time_s", *FAMILIES}})
        for key, family in FAMILIES.items():
            kind = CounterMetricFamily if family.is_counter else GaugeMetricFamily
            metric = kind(f"greenroom_{key}", family.help, labels=["run", *family.labels.split()])
            for labels, value in tree.flatten_with_path(record.get(key)):
                if value is not None:
                    metric.add_metric([self._run_name, *labels], value)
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
        with replacing(path, is_public=True) as file:
            file.write(json.dumps([{"targets": [target]}]).encode())
    except OSError as error:
        raise UsageError(f"Cannot write in discovery_dir {folder}: {error.strerror}.") from None
    return path
