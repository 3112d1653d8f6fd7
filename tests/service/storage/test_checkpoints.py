import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import greenroom
from greenroom.core.algorithms import ALGORITHMS
from greenroom.learner import checkpoints
from greenroom.storage.run_folder import RunFolder

SMALL = {"num_envs": 4, "unroll_length": 8, "hidden": [8], "steps": 300}
FORMAT_1 = Path(__file__).parent / "format_1"


@pytest.fixture
def kept(tmp_path):
    """A copy of the run that every version must open."""
    return Path(shutil.copytree(FORMAT_1, tmp_path / "kept"))


def latest(run_dir):
    return RunFolder(run_dir).latest_checkpoint()


def test_format_1_opens_whole(kept):
    expected = json.loads((kept / "expected.json").read_text())
    np.testing.assert_allclose(
        greenroom.load_policy(kept).value(expected["observation"]), expected["value"], rtol=1e-4
    )
    assert greenroom.evaluate(kept)["return_mean"] >= 100

    # A step too small to learn anything shows that the rebuilt network reads the weights as they were meant.
    before = latest(kept)
    frozen = {"learning_rate": 1e-12, "metrics_port": 0}
    result = greenroom.resume(kept, steps=before.progress["env_steps"] + 1, **frozen)
    np.testing.assert_allclose(result.policy.value(expected["observation"]), expected["value"], rtol=0.05)
    assert latest(kept).learner["gradient_steps"] > before.learner["gradient_steps"]
    assert result.history[-1]["updates"] == before.progress["updates"] + 1


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_every_algorithm_resumes_and_replay_refills_first(train, algo):
    replays = "replay" in ALGORITHMS[algo].groups
    settings = {"replay_start": 200, "batch_size": 32} if replays else {}
    run_dir = train("Pendulum-v1" if algo == "ddpg" else "CartPole-v1", algo=algo, **SMALL | settings).run_dir
    before = latest(run_dir)
    assert before.progress["updates"] > 0

    if replays:
        greenroom.resume(run_dir, steps=before.progress["env_steps"] + 100)
        np.testing.assert_equal(latest(run_dir).learner, before.learner)
        assert any(name.startswith("target/") for name in before.learner)
    history = greenroom.resume(run_dir, steps=800).history
    after = latest(run_dir)
    assert 800 <= history[-1]["env_steps"] == after.progress["env_steps"] < 832
    assert after.learner["gradient_steps"] > before.learner["gradient_steps"]
    assert [record["env_steps"] for record in history] == sorted(record["env_steps"] for record in history)


def test_the_best_policy_is_kept_beside_the_latest(train):
    quick = {"num_envs": 16, "unroll_length": 16, "hidden": [8], "learning_rate": 0.03}
    run_dir = train("envs:TradeOff-v0", reward_weights=[1, 0], steps=2000, **quick).run_dir
    greenroom.resume(run_dir, reward_weights=[0, 0.5], entropy_cost=0.3, steps=20_000)
    assert greenroom.load_policy(run_dir).act([0.0]) == 1
    assert greenroom.load_policy(run_dir, best=True).act([0.0]) == 0


def test_a_damaged_checkpoint_falls_back_to_the_one_before_and_says_so(kept, caplog):
    older, newest = RunFolder(kept).checkpoint_files()
    whole = newest.read_bytes()
    middle = len(whole) // 2
    for damaged in (b"", whole[:middle], whole[:middle] + bytes(200) + whole[middle + 200 :]):
        newest.write_bytes(damaged)
        caplog.clear()
        assert latest(kept).progress == checkpoints.read(older).progress
        assert f"{newest.name} is damaged" in caplog.text

    steps = checkpoints.read(older).progress["env_steps"]
    history = greenroom.resume(kept, steps=steps + 1, metrics_port=0).history
    assert [record["env_steps"] <= steps for record in history] == [True] * (len(history) - 1) + [False]


def test_a_newer_format_is_refused(kept, monkeypatch):
    checkpoint = latest(kept)
    with monkeypatch.context() as newer:
        newer.setattr(checkpoints, "FORMAT", checkpoints.FORMAT + 1)
        checkpoints.write(kept / "checkpoints", checkpoint)
    with pytest.raises(greenroom.UsageError, match="has format 2.*Upgrade"):
        greenroom.load_policy(kept)


@pytest.mark.parametrize(
    ("fault", "evidence"),
    [
        ("os.fsync = lambda _: os.kill(os.getpid(), 9)", ""),
        ("resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))", "Cannot write a checkpoint"),
    ],
)
def test_a_kill_or_a_full_disk_during_a_save_harms_no_checkpoint(kept, fault, evidence):
    before = {path: path.read_bytes() for path in RunFolder(kept).checkpoint_files()}
    program = f"""
import os, resource, sys
from greenroom import cli
from greenroom.learner import checkpoints
write = checkpoints.write
def failing(*arguments):
    {fault}
    return write(*arguments)
checkpoints.write = failing
cli.main(["resume", sys.argv[1], "--steps", "1e6", "--metrics-port", "0"])
"""
    result = subprocess.run([sys.executable, "-c", program, kept], capture_output=True, text=True)
    assert result.returncode == (1 if evidence else -9) and evidence in result.stderr
    assert {path: path.read_bytes() for path in RunFolder(kept).checkpoint_files()} == before
    assert greenroom.evaluate(kept)["return_mean"] >= 100
