import errno
import shutil

import numpy as np
import pytest

import greenroom
from greenroom.storage.replay_files import paths_in
from greenroom.storage.run_folder import RunFolder

SMALL = {"algo": "sac", "num_envs": 4, "hidden": [16], "replay_start": 200, "batch_size": 16}
SMALL |= {"replay_ratio": 1, "metrics_port": 0, "steps": 800, "learning_rate_schedule": "constant"}


def go_on(run_dir, by=16, **settings):
    steps = RunFolder(run_dir).latest_checkpoint().progress["env_steps"]
    return greenroom.resume(run_dir, steps=steps + by, **settings).history[-1]


@pytest.fixture
def run_dir(train):
    folder = train("Pendulum-v1", **SMALL).run_dir
    go_on(folder, 400)
    return folder


def test_replay_is_written_in_increments_and_comes_back(capsys, run_dir):
    assert "MB of disk" in capsys.readouterr().out
    before = {path: path.stat().st_mtime_ns for path in paths_in(run_dir / "replay")}
    last = go_on(run_dir)
    *older, newest = paths_in(run_dir / "replay")
    assert {path: path.stat().st_mtime_ns for path in older} == before and len(before) == 2
    assert len(np.load(newest)["previous"]) <= 8 and newest.stat().st_mode & 0o077 == 0
    assert last["replay_steps"] == last["env_steps"] and "q_value" in last


def test_files_leave_with_their_unrolls_and_replay_may_shrink(run_dir):
    assert go_on(run_dir, replay_size=256)["replay_steps"] == 256
    assert len(paths_in(run_dir / "replay")) == 2
    go_on(run_dir, 1000)
    (only,) = paths_in(run_dir / "replay")
    assert len(np.load(only)["previous"]) == 64


@pytest.mark.parametrize("harm", ["cut", "flipped", "missing", "all"])
def test_a_run_resumes_with_what_is_left_of_its_replay(run_dir, harm, capsys):
    oldest = paths_in(run_dir / "replay")[0]
    content = bytearray(oldest.read_bytes())
    content[len(content) // 2] ^= 1
    oldest.write_bytes(content[:100] if harm == "cut" else content)
    if harm == "missing":
        oldest.unlink()
    if harm == "all":
        shutil.rmtree(run_dir / "replay")
    held, said = go_on(run_dir)["replay_steps"], capsys.readouterr().out
    assert held < 40 if harm == "all" else 380 < held < 460
    assert ("1 of 2 files of replay are damaged" in said) == (harm in ("cut", "flipped"))
    assert ("holds no replay" in said) == (harm == "all")


@pytest.mark.parametrize("change", [{"env_kwargs": {"g": 5.0}}, {"unroll_length": 2}, {"clip_rewards": True}])
def test_what_was_recorded_under_other_settings_is_not_trained_on(run_dir, change, capsys):
    assert go_on(run_dir, **change)["replay_steps"] < 40
    assert "other settings" in capsys.readouterr().out


def test_a_run_goes_on_when_there_is_no_room_for_replay(run_dir, monkeypatch, capsys):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("greenroom.storage.replay_files.write_arrays", full)
    assert go_on(run_dir, 100)["env_steps"] >= 1300
    assert "Cannot save replay: No space" in capsys.readouterr().out and not paths_in(run_dir / "replay")


def test_saving_can_be_turned_off(train):
    assert not (train("Pendulum-v1", save_replay=False, **SMALL).run_dir / "replay").exists()


def test_replay_goes_to_the_mirror_and_to_a_learner_on_ray(train, tmp_path):
    train("Pendulum-v1", mirror=str(tmp_path / "mirror"), **SMALL)
    on_ray = {"serial": False, "dashboard": False, "steps": 900}
    result = greenroom.resume((tmp_path / "mirror").as_uri(), into=tmp_path / "elsewhere", **on_ray)
    assert result.history[-1]["replay_steps"] == result.history[-1]["env_steps"] >= 900
    assert len(paths_in(tmp_path / "mirror/replay")) == 2


@pytest.mark.long
def test_a_resumed_sac_run_goes_on_with_no_dip(train):
    settings = {"algo": "sac", "hidden": [64, 64], "replay_start": 1000, "steps": 24_000, "replay_ratio": 32}
    run_dir = train("Pendulum-v1", stop_at_steps=18_000, **settings).run_dir
    before = greenroom.evaluate(run_dir, episodes=30)["return_mean"]
    last = greenroom.resume(run_dir, eval_steps=500, eval_episodes=30).history
    after = [record["eval_return"] for record in last if "eval_return" in record]
    assert before > -250 and len(after) >= 10 and min(after) > before - 40
