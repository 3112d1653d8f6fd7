import json
import pickle
import tracemalloc

import pytest

import greenroom
from greenroom.cli import control_client
from greenroom.monitoring import plots
from greenroom.storage.metrics_file import BLOCK_BYTES, Snapshot
from greenroom.storage.run_folder import RunFolder

DAMAGE = {
    "garbage": b"garbage\n",
    "NULs": bytes(3 * BLOCK_BYTES - 70),
    "bad UTF-8": b"\xff\xfe{\n",
    "no records": b'[1]\n7\nnull\n{}\n{"env_steps": "2"}\n',
    "wrong types": b'{"env_steps": true}\n{"env_steps": 2, "updates": []}\n',
    "deep": b"[" * 100_000 + b"\n",
    "cut": b'{"time_s": 1.5, "env_st',
    "long": b"x" * 3 * BLOCK_BYTES + b"\n",
}


def record(steps):
    return {"time_s": steps / 2, "env_steps": steps, "updates": steps, "return_mean": float(steps)}


def line(steps):
    return json.dumps(record(steps)).encode() + b"\n"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    return RunFolder(tmp_path)


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_costs_no_good_line(folder, kind):
    folder.metrics_file.write_bytes(line(1) + DAMAGE[kind] + line(2) + line(3) + DAMAGE[kind])
    assert folder.history() == [record(1), record(2), record(3)]
    assert folder.metrics.last() == record(3)
    folder.metrics.rewind(2)
    assert folder.metrics_file.read_bytes() == line(1) + line(2)


def test_a_damaged_run_resumes_and_an_earlier_result_keeps_its_lines(train):
    first = train("CartPole-v1", steps=100, num_envs=4, unroll_length=8, hidden=8)
    folder = RunFolder(first.run_dir)
    before = folder.history()
    with folder.metrics_file.open("ab") as file:
        file.writelines(DAMAGE.values())
    second = greenroom.resume(folder.path, steps=200)
    assert second.history[: len(before)] == before and second.history[-1]["env_steps"] >= 200
    assert pickle.loads(pickle.dumps(first)).history == first.history == before


def test_a_long_run_is_read_in_little_memory(folder, capsys):
    count, padding = 20_000, {"note": "x" * 2000}  # 41 MB
    with folder.metrics_file.open("w") as file:
        file.writelines(json.dumps(record(steps) | padding) + "\n" for steps in range(count))
    tracemalloc.start()
    try:
        control_client.status(folder.path)
        assert folder.holds_run()
        steps, values = plots._curves(folder)["return_mean"]
        snapshot = Snapshot(folder.metrics)
        folder.metrics.rewind(count // 2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10 * BLOCK_BYTES
    assert capsys.readouterr().out.startswith("Not running: 19,999 steps")
    assert plots.POINTS < len(steps) <= 4 * plots.POINTS + 1 and (steps[0], steps[-1]) == (0, count - 1)
    assert (steps == values).all()
    assert (len(snapshot()), folder.metrics.last()["env_steps"]) == (count, count // 2)
