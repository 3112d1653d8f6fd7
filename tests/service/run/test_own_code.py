import functools
import re
import shutil
import subprocess
import sys
from pathlib import Path

import envs
import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from running import Command, training

import greenroom
from greenroom.core import own_code
from greenroom.storage.run_folder import RunFolder

EXAMPLES = Path(__file__).parents[3] / "examples"
QUICK = {"steps": 8000, "num_envs": 16, "unroll_length": 16, "hidden": [32], "learning_rate": 0.01}


def run_example(name, folder):
    result = subprocess.run([sys.executable, EXAMPLES / name], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "on a private Ray" in result.stdout
    return result.stdout


@pytest.mark.long
def test_the_example_environment_trades_fuel_for_distance_in_two_runs_of_one_script(tmp_path):
    cheap, dear = map(float, re.findall(r"pushes with (\S+)", run_example("own_environment.py", tmp_path)))
    assert cheap > 0.6 and 0 < dear < cheap / 2


@pytest.mark.parametrize(("name", "target"), [("own_network.py", 475), ("own_algorithm.py", 400)])
@pytest.mark.long
def test_the_other_examples_learn_cartpole(name, target, tmp_path):
    assert int(run_example(name, tmp_path).rpartition("Greedy return: ")[2]) >= target
    (run_dir,) = (tmp_path / "runs").iterdir()
    assert greenroom.load_policy(run_dir).act(np.zeros(4)) in (0, 1)
    with pytest.raises(greenroom.UsageError, match="was an object in the program that started it"):
        greenroom.resume(run_dir, steps=1e7)


def test_modules_in_the_working_folder_reach_ray_with_keywords_and_wrappers(tmp_path):
    for name in ("own_algorithm.py", "own_network.py"):
        shutil.copy(EXAMPLES / name, tmp_path)
    (tmp_path / "losses.py").write_text(
        "import envs\ndef make(reward): return envs.Counting(9, reward=reward)"
    )
    flags = ["--env", "losses:make", "--env-kwargs", "{reward: 2}", "--algo", "own_algorithm:FreshQ"]
    flags += ["--wrappers", "{gymnasium.wrappers:TimeLimit: {max_episode_steps: 5}}"]
    flags += ["--encoder", "own_network:Residual", "--steps", "3000", "--no-dashboard"]
    with training(tmp_path / "run", *flags, cwd=tmp_path) as run:
        assert run.finish() == 0
    assert run.history()[-1]["return_mean"] == 10
    assert any(record.get("target", 0) > 0 and "q" in record["loss"] for record in run.history())
    with Command("eval", run.run_dir, cwd=tmp_path) as evaluation:
        assert evaluation.finish() == 0 and "Mean return 10 " in evaluation.output


def test_objects_without_a_name_stay_apart_and_can_be_passed_again(train):
    doubled = functools.partial(gymnasium.wrappers.TransformReward, func=lambda reward: 2 * reward)
    makers = [lambda reward=reward: envs.Counting(reward=reward) for reward in (1.0, 5.0)]
    results = [train(make, wrappers=[doubled], **QUICK | {"steps": 100}) for make in makers]
    assert [greenroom.evaluate(result.run_dir)["return_mean"] for result in results] == [6, 30]

    own_code.objects.clear()
    with pytest.raises(greenroom.UsageError, match="Pass it again from Python, as env="):
        greenroom.resume(results[1].run_dir, steps=500)
    assert greenroom.resume(results[1].run_dir, steps=500, env=makers[1], wrappers=doubled).outcome == "steps"


class Special(keras.Layer):
    """LiteRT has no gamma function."""

    def call(self, parts):
        return tf.concat(
            [parts["use_first"], parts["clues/0"], tf.math.lgamma(parts["clues/1"] + 11) / 3 - 5], -1
        )


@pytest.mark.long
def test_an_encoder_that_litert_cannot_convert_trains_resumes_and_loads(train):
    run_dir = train("envs:Nested-v0", ignore_keys="note", encoder=Special, **QUICK).run_dir
    assert not RunFolder(run_dir).latest_checkpoint().graphs
    greenroom.resume(run_dir, steps=40_000)
    assert greenroom.evaluate(run_dir, episodes=50)["return_mean"] >= 3.9


def test_a_keras_model_is_copied_for_each_network_and_left_as_it_was(train):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(16), keras.layers.BatchNormalization()])
    before = model.get_weights()
    result = train("envs:Matching-v0", encoder=model, **QUICK)
    assert greenroom.evaluate(result.run_dir, episodes=50)["return_mean"] >= 3.9
    np.testing.assert_equal(model.get_weights(), before)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"encoder": "keras.layers:Dense_"}, "encoder: cannot load.*Did you mean 'Dense'"),
        ({"encoder": dict}, "must give a Keras layer"),
        ({"algo": "envs:Tiny"}, "must be a subclass of"),
        ({"wrappers": "nowhere:Wrapper"}, "wrappers: cannot load.*No module named 'nowhere'"),
        ({"env_kwargs": {"table": object()}}, "Pass a function that makes the environment"),
    ],
)
def test_own_code_that_cannot_work_is_named(train, settings, message):
    with pytest.raises(greenroom.UsageError, match=message):
        train("CartPole-v1", **settings)


@pytest.mark.parametrize(("algo", "next_algo"), [("ppo", "impala"), ("dqn", "retrace")])
def test_init_from_starts_a_new_run_with_a_trained_policy(train, algo, next_algo):
    first = train("envs:Matching-v0", algo=algo, env_kwargs={"offset": 50}, **QUICK | {"steps": 30_000})
    second = train(None, init_from=first.run_dir, algo=next_algo, steps=1, learning_rate=1e-9)
    assert second.history[-1]["updates"] <= 1
    assert greenroom.evaluate(second.run_dir, episodes=50)["return_mean"] >= 3.9
    saved = RunFolder(second.run_dir).latest_checkpoint().learner
    assert algo == "ppo" or np.array_equal(saved["target/network"], saved["weights/network"])
    with pytest.raises(greenroom.UsageError, match="observation_space is not the one"):
        train("CartPole-v1", init_from=first.run_dir)
