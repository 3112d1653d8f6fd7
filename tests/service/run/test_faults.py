"""Faults in real processes."""

import signal

import numpy as np
import psutil
import pytest
from running import Command, training, wait_until

import greenroom
from greenroom.storage.run_folder import RunFolder

SMALL = ["--actors", "2", "--num-envs", "8", "--unroll-length", "16", "--no-dashboard", "--steps", "1e9"]


def unreliable(tmp_path, *arguments):
    orders = ["--env", "envs:Unreliable-v0", "--env-kwargs", f"{{orders: {tmp_path}}}"]
    return training(tmp_path / "run", *orders, *SMALL, *arguments)


def learns_again(run, **restarts):
    """Waits for the counts of restarts, for a full crew, and then for more learning."""
    expected = {"actor": 0, "server": 0, "learner": 0} | restarts
    record = run.next_record(lambda record: record["restarts"] == expected and record["live_actors"] == 2)
    return run.next_record(lambda later: later["updates"] > record["updates"] + 5)


def is_in_order(history):
    steps = [record["env_steps"] for record in history]
    return steps == sorted(steps)


def test_a_run_outlives_each_of_its_parts_and_sigterm_saves_it(tmp_path):
    with unreliable(tmp_path, "--actor-timeout", "8", "--checkpoint-seconds", "2") as run:
        learns_again(run)
        run.parts("Actor")[0].kill()
        learns_again(run, actor=1)
        (tmp_path / "raise").touch()
        learns_again(run, actor=2)
        assert "ZeroDivisionError: the simulator broke" in run.output
        (tmp_path / "hang").touch()
        before = learns_again(run, actor=3)
        assert "gave no answer in 8 s" in run.output

        learner = run.parts("Learner")
        run.parts("ParameterServer")[0].kill()
        after = learns_again(run, actor=3, server=1)
        assert after["updates"] > before["updates"]
        run.next_record(lambda record: record["policy_lag"] == 1)
        assert run.parts("Learner") == learner

        old_actors = run.parts("Actor")
        learner[0].kill()
        learns_again(run, actor=3, server=1, learner=1)
        assert "Going on from the checkpoint at" in run.output and "checkpoint at 0 steps" not in run.output
        assert len(run.parts("Actor")) == 2 and not set(old_actors) & set(run.parts("Actor"))

        run.process.terminate()
        assert run.finish() == -signal.SIGTERM
        assert not run.family()
    assert is_in_order(run.history())
    assert RunFolder(run.run_dir).latest_checkpoint().progress["env_steps"] == run.history()[-1]["env_steps"]
    seeds = (tmp_path / "seeds").read_text().split()
    assert (
        len(set(seeds)) == len(seeds) == 1 + 4 * (2 + 3 + 2)
    )  # The probe, then four for each start of an actor.


def test_a_fault_that_repeats_ends_the_run_with_the_users_traceback_and_keeps_the_work(tmp_path):
    with unreliable(tmp_path, "--algo", "impala") as run:
        steps = run.next_record()["env_steps"]
        (tmp_path / "always-raise").touch()
        assert run.finish() == 1
    last_words = run.output.rpartition("greenroom: ")[2]
    assert 'envs.py", line' in last_words and "ZeroDivisionError: the simulator broke" in last_words
    assert RunFolder(run.run_dir).latest_checkpoint().progress["env_steps"] >= steps


def test_kill_9_of_the_driver_leaves_no_process_and_resume_goes_on_from_the_checkpoint(tmp_path):
    with unreliable(tmp_path, "--checkpoint-seconds", "4") as run:
        folder = RunFolder(run.run_dir)
        run.next_record(
            lambda record: record["env_steps"] > folder.latest_checkpoint().progress["env_steps"] > 0
        )
        assert len(run.family()) > 6
        run.process.kill()
        run.finish()
        wait_until(lambda: not run.family(), "every process to end", seconds=60)
    saved = folder.latest_checkpoint().progress["env_steps"]
    with folder.metrics_file.open("a") as metrics:
        metrics.write('{"time_s": 1')

    with Command("resume", run.run_dir, "--serial", "--steps", saved + 1, run_dir=run.run_dir) as resumed:
        assert resumed.finish() == 0
    assert is_in_order(resumed.history())
    assert saved < resumed.history()[-1]["env_steps"] <= saved + 8 * 16


def test_a_stalled_learner_stops_the_actors_and_is_not_taken_for_their_fault(tmp_path):
    with unreliable(tmp_path, "--algo", "impala", "--actor-timeout", "4") as run:
        run.next_record()
        (learner,), actors = run.parts("Learner"), run.parts("Actor")
        learner.suspend()
        psutil.wait_procs(actors, timeout=6)
        learner.resume()
        assert learns_again(run)["dropped_steps"] == 0
        assert set(run.parts("Actor")) == set(actors)


def test_rare_bad_numbers_are_left_out_counted_and_reported(train, capsys):
    result = train(
        "envs:Poisoned-v0", env_kwargs={"length": 500, "bad_observation": 7}, num_envs=4, steps=4000
    )
    last = result.history[-1]
    assert last["bad_steps"] == 2 * 4 * 3 and last["skipped_updates"] == 0
    assert (
        "NaN or infinite observation or reward came from environment 0 of actor 0" in capsys.readouterr().out
    )
    assert np.isfinite(result.policy.weights.vector).all()


def test_many_bad_numbers_stop_the_run(train):
    with pytest.raises(greenroom.RunError, match=r"Over 1% of recent steps.*environment \d+ of actor 0"):
        train("envs:Poisoned-v0", env_kwargs={"length": 50, "bad_reward": 3}, algo="dqn")


def test_updates_that_keep_overflowing_stop_the_run_and_are_never_saved(train, tmp_path):
    with pytest.raises(greenroom.RunError, match="10 updates in a row were not finite"):
        train("envs:Counting-v0", env_kwargs={"reward": 3e38}, run_dir=tmp_path / "run")
    assert greenroom.load_policy(tmp_path / "run").value([0.0]) == 0
