import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import greenroom
from greenroom.learner import checkpoints
from greenroom.learner.algorithms.registry import BUILT_IN as ALGORITHMS
from greenroom.learner.reward_scale import RewardScale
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


@pytest.mark.parametrize("algo", ["ppo", "impala", "dqn", "sac"])
def test_each_kind_of_algorithm_resumes_and_replay_that_is_lost_refills_first(train, algo):
    replays = "replay_size" in ALGORITHMS[algo].Settings.model_fields
    settings = {"replay_start": 200, "batch_size": 32} if replays else {}
    run_dir = train(
        "Pendulum-v1" if algo in ("ddpg", "sac") else "CartPole-v1", algo=algo, **SMALL | settings
    ).run_dir
    before = latest(run_dir)
    assert before.progress["updates"] > 0

    if replays:
        shutil.rmtree(run_dir / "replay")
        greenroom.resume(run_dir, steps=before.progress["env_steps"] + 100)
        np.testing.assert_equal(
            latest(run_dir).learner | {"reward_scale": 0}, before.learner | {"reward_scale": 0}
        )
        assert any(name.startswith("target/") for name in before.learner)
    history = greenroom.resume(run_dir, steps=800).history
    after = latest(run_dir)
    assert 800 <= history[-1]["env_steps"] == after.progress["env_steps"] < 832
    assert after.learner["gradient_steps"] > before.learner["gradient_steps"]
    assert [record["env_steps"] for record in history] == sorted(record["env_steps"] for record in history)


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
    with pytest.raises(greenroom.UsageError, match="has format 3.*Upgrade"):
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


def test_any_flipped_bit_is_noticed_or_harmless(kept):
    older, newest = RunFolder(kept).checkpoint_files()
    whole, before = newest.read_bytes(), {path: checkpoints.read(path) for path in (older, newest)}
    headers = [
        match.start() + offset for match in re.finditer(b"PK\x03\x04", whole) for offset in range(0, 190, 3)
    ]
    directory = range(whole.index(b"PK\x01\x02"), len(whole))
    fell_back = 0
    for count, place in enumerate([*headers, *directory, *range(0, len(whole), 4001)]):
        newest.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << count % 8]) + whole[place + 1 :])
        found = latest(kept)
        is_older = found.progress == before[older].progress
        np.testing.assert_equal(found._asdict(), before[older if is_older else newest]._asdict())
        fell_back += is_older
    assert fell_back > 500


def test_a_q_network_of_format_1_keeps_its_unit_and_the_folder_its_text(train):
    kwargs = {"reward": 50.0, "truncates": "off"}
    run_dir = train("envs:Counting-v0", algo="dqn", env_kwargs=kwargs, replay_start=200, **SMALL).run_dir
    path = RunFolder(run_dir).checkpoint_files()[-1]
    arrays = {name: array for name, array in np.load(path).items() if not name.endswith(("/state", "_scale"))}
    document = json.loads(arrays["document"].tobytes()) | {"format": 1}
    np.savez(path, **arrays | {"document": np.frombuffer(json.dumps(document).encode(), np.uint8)})
    (run_dir / "config.yaml").write_text("env_kwargs: {reward: 50.0, truncates: off}\nclip: 0.2\n")
    greenroom.resume(run_dir, steps=800)
    after = latest(run_dir)
    assert after.format == 2 and after.config["env_kwargs"] == kwargs
    assert RewardScale(1, after.learner["reward_scale"]).unit == 1
