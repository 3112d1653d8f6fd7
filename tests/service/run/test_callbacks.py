"""Seeing and steering a live run."""

import runpy
import shutil
import threading
import time
from pathlib import Path

import envs
import numpy as np
import pytest
from running import Command, training

import greenroom
from greenroom.storage.run_folder import RunFolder

EXAMPLES = Path(__file__).parents[3] / "examples"
SMALL = {"num_envs": 4, "unroll_length": 8, "hidden": [8], "epochs": 1, "minibatches": 1, "steps": 10**9}


@pytest.fixture(autouse=True)
def frequent_lines(monkeypatch):
    monkeypatch.setattr("greenroom.run.recorder.SECONDS_BETWEEN_RECORDS", 0.05)


class Paid(envs.Tiny):
    pay = 1.0

    def set_pay(self, pay):
        self.pay = pay[0] / pay[1] if isinstance(pay, tuple) else pay
        return self.pay

    def earn(self, action):
        return self.pay


def test_a_callback_sees_each_line_adds_to_it_saves_and_stops(train):
    seen, saved = [], []

    def callback(run):
        seen.append(run.metrics["env_steps"])
        run.metrics |= {"double": np.float32(2 * seen[-1]), "nested": {"a b": 1}, "env_steps": -1}
        if len(seen) == 3:
            saved.append(run.save())
            run.stop()

    result = train(Paid, callbacks=[callback], keep_checkpoints=5, **SMALL)
    assert result.outcome == "stopped" and saved[0].exists()
    assert [(r["env_steps"], r["double"], r["nested"]) for r in result.history] == [
        (s, 2 * s, {"a b": 1}) for s in seen
    ]


def test_settings_and_calls_act_at_once_and_again_after_a_resume(train):
    def steer(run):
        if run.metrics["return_mean"] == 1:
            run.set(learning_rate=0.125, discount=0.5)
            assert run.call_env("set_pay", (6, 2)) == [3.0] * 4 and run.config.discount == (0.5,)
            for bad, message in [
                (lambda: run.set(hidden=[3]), "hidden cannot change in a live run"),
                (lambda: run.set(epochs=2), "epochs cannot change"),
                (lambda: run.set(learning_rate=-1), "greater than 0"),
                (lambda: run.set(lr=1), "Did you mean 'learning_rate'"),
                (lambda: run.call_env("set_pai", 1), "no method 'set_pai'"),
                (lambda: run.call_env("set_pay", (1, 0)), "ZeroDivisionError"),
                (lambda: run.call_env("set_pay", print), "must be such as"),
            ]:
                with pytest.raises(greenroom.GreenroomError, match=message):
                    bad()
        elif run.metrics["return_mean"] == 3:
            run.stop()

    first = train(Paid, callbacks=steer, actors=2, learning_rate_schedule="constant", **SMALL)
    assert first.history[-1]["learning_rate"] == 0.125
    last = greenroom.resume(first.run_dir, steps=first.history[-1]["env_steps"] + 500, callbacks=[]).history[
        -1
    ]
    assert (last["learning_rate"], last["return_mean"]) == (0.125, 3)
    assert greenroom.evaluate(first.run_dir)["return_mean"] == 1


def test_a_callback_that_raises_leaves_a_checkpoint_of_all_the_work(train, tmp_path):
    def callback(run):
        if run.metrics["env_steps"] > 200:
            raise KeyError(run.metrics["env_steps"])

    with pytest.raises(KeyError) as raised:
        train(Paid, callbacks=[callback], run_dir=tmp_path / "run", **SMALL)
    assert RunFolder(tmp_path / "run").latest_checkpoint().progress["env_steps"] >= raised.value.args[0]
    with pytest.raises(greenroom.UsageError, match="must be a number, and 'note' is 'text'"):
        train(Paid, callbacks=[lambda run: run.metrics.update(note="text")], **SMALL)


def test_a_slow_callback_does_not_stall_the_learner(train):
    went_on, steps = threading.Event(), []

    class Telling(Paid):
        def earn(self, action):
            steps.append(1)
            if len(steps) > 3000:
                went_on.set()
            return 1.0

    def callback(run):
        assert went_on.wait(60)
        run.stop()

    assert train(Telling, callbacks=[callback], **SMALL).history[-1]["env_steps"] > 2500


@pytest.mark.long
def test_the_curriculum_opens_a_lock_that_the_same_budget_alone_does_not(train):
    example = runpy.run_path(EXAMPLES / "curriculum.py")
    for callbacks, expected in (([], 0), ([example["widen"]], 1)):
        result = train(example["Lock"], callbacks=callbacks, steps=400_000, eval_steps=20_000)
        assert result.history[-1]["eval_return"] == expected


@pytest.mark.long
def test_on_ray_the_level_outlives_a_killed_actor_and_a_killed_run(tmp_path):
    shutil.copy(EXAMPLES / "curriculum.py", tmp_path)
    (tmp_path / "once.py").write_text("""
def steer(run):
    if run.metrics["episode_info"].get("level") == 0 and not run.metrics["restarts"]["actor"]:
        run.call_env("set_level", 5)
        run.set(learning_rate=0.0007, entropy_cost=0.05)
""")
    flags = ["--env", "curriculum:Lock", "--steps", 1e9, "--actors", 1, "--no-dashboard"]
    with training(tmp_path / "run", *flags, "--callbacks", "once:steer", cwd=tmp_path) as run:
        run.next_record(lambda record: record["episode_info"]["level"] == 5)
        run.parts("Actor")[0].kill()
        before = run.next_record(lambda record: record["restarts"]["actor"] and record["live_actors"])
        after = run.next_record(lambda record: record["env_steps"] > before["env_steps"] + 20_000)
        assert after["episode_info"]["level"] == 5
    assert RunFolder(run.run_dir).latest_checkpoint().progress["env_steps"] < after["env_steps"]
    with Command(
        "resume",
        "run",
        "--callbacks",
        "curriculum:widen",
        "--eval-steps",
        2e4,
        run_dir=run.run_dir,
        cwd=tmp_path,
    ) as resumed:
        first = resumed.next_record()
        assert first["episode_info"]["level"] >= 5 and first["learning_rate"] == pytest.approx(
            0.0007, rel=0.01
        )
        resumed.wait_for(
            lambda: any(record.get("eval_return") == 1 for record in resumed.history()), "an open lock"
        )


def test_the_mlflow_example_fills_a_real_store(train, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(tmp_path)
    logger = runpy.run_path(EXAMPLES / "mlflow_callback.py")["ToMlflow"]()
    result = train("envs:TradeOff-v0", callbacks=[logger], discount=[0.5, 0.9], **SMALL | {"steps": 3000})
    logger.close()
    stored = logger._client.get_run(logger.run_id)
    assert stored.info.status == "FINISHED" and stored.data.params["discount"] == "[0.5, 0.9]"
    assert stored.data.metrics["episode_info/is_success"] == 1
    steps = [metric.step for metric in logger._client.get_metric_history(logger.run_id, "updates")]
    assert steps == [record["env_steps"] for record in result.history]


def test_a_time_limit_ends_a_quiet_run_in_silence_and_it_can_go_on(train, capsys):
    began = time.monotonic()
    result = train(Paid, time_limit=4, quiet=True, **SMALL)
    assert result.outcome == "time" and time.monotonic() - began >= 4 and capsys.readouterr() == ("", "")
    steps = result.history[-1]["env_steps"]
    paused = greenroom.resume(result.run_dir, stop_at_steps=steps + 100, time_limit=None)
    assert paused.outcome == "stopped" and steps + 100 <= paused.history[-1]["env_steps"] < steps + 132
    assert paused.history[-1]["run_seconds"] > 4
