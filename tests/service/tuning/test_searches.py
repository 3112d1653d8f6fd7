"""Whole searches on Ray Tune, as real processes."""

import json
import re
import signal
import subprocess
import sys

import pytest
from running import TESTS, Command

import greenroom

SMALL = ["--num-envs", 16, "--unroll-length", 16, "--hidden", 8, "--epochs", 2, "--no-dashboard"]
FRAGILE = """
import os
from greenroom.learner.algorithms.ppo import PPO

class Fragile(PPO):
    class Settings(PPO.Settings):
        fate: str = "lives"

    def __init__(self, spec, config):
        super().__init__(spec, config)
        if config.fate == "dies":
            os._exit(1)
        assert config.fate == "lives", "a fault of the user's"
"""


def trials(folder):
    path = folder / "trials.jsonl"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def repeats(output, cwd, best):
    """Runs the command that the search has printed, and compares the weights."""
    command = output.rpartition("To train it again: ")[2].replace(
        "greenroom ", f"{sys.executable} -m greenroom "
    )
    done = subprocess.run(
        f"export PYTHONPATH={TESTS}; {command}", shell=True, cwd=cwd, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    again = cwd / re.findall(r"Run folder: (.*)", done.stdout)[-1]
    return (
        greenroom.load_policy(again).weights.vector.tolist()
        == greenroom.load_policy(best).weights.vector.tolist()
    )


@pytest.mark.long
def test_a_search_outlives_its_trials_faults_and_an_interruption_and_its_best_can_be_repeated(tmp_path):
    (tmp_path / "fragile.py").write_text(FRAGILE)
    (tmp_path / "space.yaml").write_text(
        "learning_rate: [1e-7, 3e-2]\nfate: [lives, lives, lives, dies, raises]\n"
    )
    flags = [
        "--env",
        "envs:Matching-v0",
        "--algo",
        "fragile:Fragile",
        "--steps",
        8000,
        "--space",
        "space.yaml",
    ]
    flags += ["--trials", 10, "--run-dir", "search", *SMALL]
    with Command("tune", *flags, cwd=tmp_path) as first:
        first.wait_for(lambda: len(trials(tmp_path / "search")) >= 3, "three trials")
        first.process.send_signal(signal.SIGINT)
        assert first.finish() == 130 and not first.family()
    before = trials(tmp_path / "search")
    with Command("tune", *flags, cwd=tmp_path) as second:
        assert second.finish(400) == 0 and "Traceback" not in second.output
    after = trials(tmp_path / "search")
    assert after[: len(before)] == before and sum(trial["confirms"] is None for trial in after) == 10
    assert next(trial for trial in after if trial["number"] == 0)["settings"] == {}
    assert {trial["state"] for trial in after} == {"finished", "stopped", "failed"}
    for trial in after:
        fate = trial["settings"].get("fate", "lives")
        assert {"lives": "None", "dies": "worker died", "raises": "fault of the user"}[fate] in str(
            trial["error"]
        )

    best = tmp_path / "search/best"
    assert (
        greenroom.evaluate(best, episodes=50)["return_mean"] == 4
        and (tmp_path / "search/search.png").exists()
    )
    assert repeats(second.output, tmp_path, best)
    with Command("tune", *flags, "--seed", 5, cwd=tmp_path) as other:
        assert other.finish() == 2 and "holds a search with another seed" in other.output


@pytest.mark.long
def test_a_population_copies_weights_and_its_best_can_be_repeated(tmp_path, monkeypatch):
    (tmp_path / "search.py").write_text("""
import envs, greenroom
from greenroom.tuning import strategies
strategies.GENERATIONS = 3
space = {"learning_rate": {"low": 1e-5, "high": 0.05, "log": True}}
sizes = dict(num_envs=16, unroll_length=16, hidden=8, epochs=2, steps=6000, dashboard=False)
greenroom.tune(envs.Matching, scheduler="pbt", trials=4, space=space, run_dir="search", **sizes)
""")
    monkeypatch.setenv("PYTHONPATH", str(TESTS))
    output = subprocess.check_output([sys.executable, "search.py"], cwd=tmp_path, text=True)
    by_number = {trial["number"]: trial for trial in trials(tmp_path / "search")}
    assert len(by_number) == 12
    assert any(
        t["parent"] is not None and by_number[t["parent"]]["member"] != t["member"]
        for t in by_number.values()
    )
    assert output.count("greenroom resume") == 2 and repeats(output, tmp_path, tmp_path / "search/best")


@pytest.mark.long
def test_train_fits_into_the_placement_group_of_a_users_own_trial(tmp_path):
    (tmp_path / "own.py").write_text("""
import os, ray, greenroom
from ray import tune
from greenroom.placement.ray_session import private_ray

def objective(config):
    sizes = dict(steps=2000, num_envs=8, unroll_length=16, epochs=1, quiet=True)
    result = greenroom.train("CartPole-v1", learning_rate=config["rate"], run_dir="run", **sizes)
    settings = result.run_dir.joinpath("config.yaml").read_text()
    return {"actors": result.history[-1]["live_actors"], "serial": "serial: true" in settings}

with private_ray(3, False):
    for bundles in ([{"CPU": 1}], [{"CPU": 1}] * 3):
        trainable = tune.with_resources(objective, tune.PlacementGroupFactory(bundles))
        run_config = tune.RunConfig(storage_path=os.path.abspath("tune"), verbose=0)
        (result,) = tune.Tuner(trainable, param_space={"rate": 0.01}, run_config=run_config).fit()
        print("placed", result.metrics["actors"], result.metrics["serial"])
""")
    output = subprocess.check_output([sys.executable, "own.py"], cwd=tmp_path, text=True, timeout=300)
    assert re.findall("placed (.*)", output) == ["1 True", "2 False"]
