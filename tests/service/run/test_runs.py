"""Whole runs on Ray, as real processes."""

import os
import pty
import re
import shutil
import signal
import subprocess
import sys
import urllib.request

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from running import training, wait_until

import greenroom
from greenroom.core.metric_names import FAMILIES
from greenroom.storage.run_folder import RunFolder

RUN_NAME = 'a "run" {x=1}\\ü'


def scrape(address):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address) as response:
        return {
            family.name: family.samples for family in text_string_to_metric_families(response.read().decode())
        }


def test_a_live_run_is_scraped_guards_its_folder_and_stops_cleanly_on_ctrl_c(tmp_path):
    heads = ["--discount", "0.9", "0.99"]
    with training(
        tmp_path / RUN_NAME, "--env", "CartPole-v1", "--steps", "1e9", "--no-dashboard", *heads
    ) as run:
        address = run.endpoints()["metrics"]
        assert address.startswith("http://127.0.0.1:")
        assert set(scrape(address)) == {f"greenroom_{key}" for key in FAMILIES}

        def losses():
            run.next_record()
            samples = run.wait_for(lambda: scrape(address)["greenroom_loss"], "losses")
            assert {sample.labels["run"] for sample in samples} == {RUN_NAME}
            return {sample.labels["term"]: sample.value for sample in samples}

        first = losses()
        run.next_record()
        second = losses()
        assert set(first) == {"policy", "entropy", "value/reward@0.9", "value/reward@0.99"}
        assert all(first[term] != second[term] for term in first if term != "entropy")
        assert set(run.history()[-1]) - {"time_s"} <= set(FAMILIES)

        with pytest.raises(greenroom.UsageError, match="in use by another run"):
            greenroom.resume(run.run_dir)
        (actor,), (learner,) = run.parts("Actor"), run.parts("Learner")
        loads_tensorflow = [
            any("libtensorflow" in part.path for part in p.memory_maps()) for p in (actor, learner)
        ]
        assert loads_tensorflow == [False, True]

        os.killpg(run.process.pid, signal.SIGINT)
        assert run.finish() == 130
        assert "Traceback" not in run.output and "Next: greenroom resume" in run.output
        assert not run.family()
    assert (
        RunFolder(run.run_dir).latest_checkpoint().progress["env_steps"] == run.history()[-1]["env_steps"] > 0
    )


def test_one_seed_gives_identical_weights_whatever_the_timing_and_two_runs_do_not_collide(tmp_path, train):
    common = ["--env", "envs:Unreliable-v0", "--actors", "2", "--num-envs", "8", "--unroll-length", "16"]
    common += ["--steps", "4000", "--seed", "7", "--no-dashboard"]
    one_core = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    with (
        training(tmp_path / "prompt", *common, prefix=one_core) as prompt,
        training(tmp_path / "delayed", *common, "--env-kwargs", "{longest_delay: 0.02}") as delayed,
    ):
        assert (prompt.finish(), delayed.finish()) == (0, 0)
    sizes = {"actors": 2, "num_envs": 8, "unroll_length": 16, "steps": 4000}
    folders = [
        prompt.run_dir,
        delayed.run_dir,
        *(train("envs:Unreliable-v0", seed=s, **sizes).run_dir for s in (7, 8)),
    ]
    on_ray, with_delays, serial, other_seed = (
        RunFolder(folder).latest_checkpoint().learner for folder in folders
    )
    np.testing.assert_equal(with_delays, on_ray)
    np.testing.assert_equal(serial, on_ray)
    assert not np.array_equal(other_seed["weights/network"], on_ray["weights/network"])


@pytest.mark.parametrize("lag", [0, 2])
def test_lockstep_has_exactly_its_lag(train, lag, monkeypatch):
    monkeypatch.setattr("greenroom.run.recorder.SECONDS_BETWEEN_RECORDS", 0)
    last = [r for r in train("CartPole-v1", lag=lag, actors=2, steps=50_000).history if "loss" in r][-1]
    assert last["policy_lag"] == lag
    assert (last["behaviour_gap"] < 1e-5) == (lag == 0)


@pytest.mark.skipif(os.geteuid() or not shutil.which("strace"), reason="needs root and strace")
def test_a_default_run_reaches_475_and_contacts_nothing_beyond_loopback(tmp_path):
    # The namespace has an outward address and route, which lead nowhere, so that Ray could choose them.
    network = """ip link set lo up && ip link add outward type veth peer name nowhere &&
        ip address add 192.0.2.2/24 dev outward && ip link set outward up && ip link set nowhere up &&
        ip route add default via 192.0.2.1 && exec "$@" """
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-e",
        "connect,bind,sendto,sendmmsg",
        "-o",
        tmp_path / "trace",
    ]
    prefix = ["env", *(f"--unset={name}" for name in os.environ if name.startswith("RAY_"))]
    prefix += ["unshare", "--net", "sh", "-c", network, "sh", *trace]
    home = {"HOME": str(tmp_path)}
    with training(
        tmp_path / "run", "--env", "CartPole-v1", "--stop-at-return", 475, prefix=prefix, environment=home
    ) as run:
        assert run.finish(300) == 0
        assert "Dashboard: http://127.0.0.1" in run.output and "The learner is on the CPU" in run.output
    assert run.history()[-1]["return_mean"] >= 475
    calls = re.findall(
        r'(\w+)\(.*(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', (tmp_path / "trace").read_text()
    )
    assert len(calls) > 20
    assert {
        (call, address) for call, address in calls if not re.match(r"(::ffff:)?127\.|::1$", address)
    } == set()


def test_a_terminal_gets_a_bar_and_a_pipe_gets_lines(tmp_path):
    arguments = [
        sys.executable,
        "-m",
        "greenroom",
        "train",
        "--env",
        "CartPole-v1",
        "--serial",
        "--metrics-port",
        "0",
    ]
    controller, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(
        [*arguments, "--steps", "1e9"], stdout=terminal, cwd=tmp_path, env=environment
    ) as process:
        shown = []
        try:
            wait_until(
                lambda: shown.append(os.read(controller, 9999)) or b"/s, return" in b"".join(shown), "the bar"
            )
        finally:
            process.terminate()
    assert "━".encode() in b"".join(shown)
    assert process.returncode == -signal.SIGTERM

    (run_dir,) = (tmp_path / "runs").iterdir()
    with training(tmp_path / "piped", "--config", run_dir / "config.yaml") as run:
        run.wait_for(lambda: re.search(r"^\d+ s: [\d,]+ steps, [\d,]+/s, return", run.output, re.M), "a line")
        assert "\x1b" not in run.output
    assert RunFolder(run_dir).latest_checkpoint().progress["env_steps"] > 0
