"""Runs the command line as a real process, as a user would."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

TESTS = Path(__file__).parent


def wait_until(condition, what, seconds=120):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.05)
    return value


class Command:
    """`greenroom ARGUMENTS` in its own process group, with the test environments importable as `envs`."""

    def __init__(self, *arguments, run_dir=None, cwd=None, environment=(), prefix=()):
        self.run_dir = Path(run_dir) if run_dir else None
        self._output = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self._family = set()
        self.process = subprocess.Popen(
            [*prefix, sys.executable, "-m", "greenroom", *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            cwd=cwd,
            env=os.environ | {"PYTHONPATH": str(TESTS), "PYTHONUNBUFFERED": "1"} | dict(environment),
            start_new_session=True,
            # A shell starts background jobs with Ctrl-C ignored, and children would inherit that.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        if kind:
            print(self.output)
        for process in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()

    @property
    def output(self):
        return Path(self._output.name).read_text()

    def finish(self, seconds=180):
        """Returns the exit code."""
        wait_until(lambda: self.family() is None or self.process.poll() is not None, "the exit", seconds)
        return self.process.returncode

    def family(self):
        """The living processes among all that this command was ever seen to have."""
        if self.process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                own = psutil.Process(self.process.pid)
                self._family |= {own, *own.children(recursive=True)}
        return [process for process in self._family if _title(process)]

    def parts(self, kind):
        """The processes of Ray actors of one class: Learner, ParameterServer, Actor or Gateway."""
        return [process for process in self.family() if _title(process).startswith(f"ray::{kind}")]

    def history(self):
        path = self.run_dir / "metrics.jsonl"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def endpoints(self):
        path = self.run_dir / "endpoints.json"
        self.wait_for(path.exists, "the endpoints")
        return json.loads(path.read_text())

    def wait_for(self, condition, what, seconds=120):
        """As `wait_until`, but fails at once if the command has ended."""

        def check():
            has_ended = self.process.poll() is not None
            value = condition()
            assert value or not has_ended, f"it ended before {what}"
            return value

        return wait_until(check, what, seconds)

    def next_record(self, condition=lambda record: True, seconds=120):
        """The first line of metrics.jsonl from now on that shows learning and meets the condition."""
        now = time.time()

        def fresh():
            path = self.run_dir / "metrics.jsonl"
            last = self.history()[-1:] if path.exists() and path.stat().st_mtime > now else []
            return next((record for record in last if "loss" in record and condition(record)), None)

        return self.wait_for(fresh, "a record", seconds)


def training(run_dir, *arguments, **options):
    return Command("train", "--run-dir", run_dir, "--metrics-port", 0, *arguments, run_dir=run_dir, **options)


def _title(process):
    try:
        return " ".join(process.cmdline()) if process.is_running() else ""
    except psutil.Error:
        return ""
