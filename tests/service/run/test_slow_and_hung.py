"""Simulators that are slow, endless or hung, and a learner that hangs."""

import signal
import time

import envs
import pytest
from running import training, wait_until

from greenroom.storage.run_folder import RunFolder


def slow(tmp_path, *arguments, **kwargs):
    kwargs = {"log": str(tmp_path), **kwargs}
    return training(
        tmp_path / "run", "--env", "envs:Slow", "--env-kwargs", kwargs, "--no-dashboard", *arguments
    )


def lines(path):
    return path.read_text().split() if path.exists() else []


@pytest.mark.parametrize("placement", [["--serial"], ["--actors", 2, "--actor-timeout", 4]])
@pytest.mark.long
def test_a_slow_simulator_shows_its_steps_keeps_to_a_small_budget_and_closes_in_peace(tmp_path, placement):
    with slow(
        tmp_path, "--steps", 60, "--num-envs", 2, *placement, step=0.2, closing=4 * (len(placement) > 1)
    ) as run:
        assert run.finish() == 0
    last = run.history()[-1]
    assert 60 <= last["env_steps"] <= 64 and len(lines(tmp_path / "steps")) <= 66
    assert any(0 == record["env_steps"] < record["steps_collected"] for record in run.history())
    assert "collected for the next batch" in run.output and not last["restarts"]["actor"]
    assert len(lines(tmp_path / "closed")) == len(lines(tmp_path / "opened")) == 4


@pytest.mark.parametrize(
    ("placement", "step"), [(["--serial"], 0.5), (["--serial"], 3600), (["--actors", 1], 0.5)]
)
def test_sigterm_in_the_middle_of_a_batch_ends_the_run_and_closes_the_simulators(tmp_path, placement, step):
    with slow(tmp_path, "--num-envs", 2, *placement, step=step, slow_after=1) as run:
        run.wait_for(lambda: len(lines(tmp_path / "steps")) > 3, "some steps")
        run.process.terminate()
        assert run.finish(60) == -signal.SIGTERM
    assert len(lines(tmp_path / "closed")) == len(lines(tmp_path / "opened"))
    assert RunFolder(run.run_dir).latest_checkpoint()


@pytest.mark.long
def test_a_hung_learner_is_replaced_and_does_not_hold_up_ctrl_c(tmp_path):
    flags = ["--env", "CartPole-v1", "--steps", 1e9, "--no-dashboard", "--checkpoint-seconds", 1]
    with training(tmp_path, *flags, "--learner-timeout", 12) as run:
        run.next_record()
        (hung,) = run.parts("Learner")
        hung.suspend()
        run.next_record(lambda record: record["restarts"]["learner"] == 1)
        assert "learner gave no answer in 12 s" in run.output
        wait_until(lambda: hung not in run.parts("Learner"), "the end of the hung learner")

        run.parts("Learner")[0].suspend()
        time.sleep(0.3)
        run.process.send_signal(signal.SIGINT)
        assert run.finish(60) == 130 and "The run keeps its checkpoint" in run.output
        assert not run.family()


@pytest.mark.long
def test_an_endless_episode_in_an_evaluation_does_not_freeze_a_serial_run(train, capsys):
    class Endless(envs.Tiny):
        def __init__(self, env_index):
            self.is_evaluated = env_index >= 4

        def ends(self):
            time.sleep(0.002 * self.is_evaluated)  # Its limit of steps is half an hour away.
            return not self.is_evaluated, False

    result = train(Endless, num_envs=4, steps=40_000, epochs=1, eval_seconds=0.01)
    assert result.outcome == "steps" and "An episode has not ended" in capsys.readouterr().out
