"""A user's algorithm gets all that a built-in one does."""

import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from running import Command, training

import greenroom
from greenroom.core.presets import when
from greenroom.core.settings import Positive
from greenroom.learner.algorithms.ppo import PPO
from greenroom.learner.algorithms.registry import BUILT_IN

EXAMPLE = Path(__file__).parents[3] / "examples" / "boltzmann_sarsa.py"


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_an_empty_subclass_gives_the_weights_of_its_parent(train, name):
    env, steps = ("Pendulum-v1", 2200) if name == "sac" else ("CartPole-v1", 1100)
    runs = [train(env, algo=algo, steps=steps) for algo in (name, type("Empty", (BUILT_IN[name],), {}))]
    assert runs[0].history[-1]["updates"] > 1
    np.testing.assert_array_equal(runs[0].policy.weights.vector, runs[1].policy.weights.vector)


def test_a_subclass_declares_its_defaults_and_is_refused_what_its_parent_is():
    class Mine(PPO):
        class Settings(PPO.Settings):
            clip: Positive = 0.3
            epochs: int = 7

    class Tuned(Mine):
        presets = [*PPO.presets, when(actions="discrete").use(hidden=[9])]

    config = greenroom.resolve_config("CartPole-v1", algo=Mine)
    assert (config.clip, config.epochs, config.minibatches) == (0.3, 7, 8)
    assert Mine.Settings.traits()["clip"].schedule == "clip_schedule"
    assert greenroom.resolve_config("CartPole-v1", algo=Tuned).hidden == (9,)
    with pytest.raises(greenroom.UsageError, match="n_step does not apply"):
        greenroom.resolve_config("CartPole-v1", algo=Mine, n_step=5)


def test_a_loss_of_ones_own_gets_whole_unrolls():
    class Mine(PPO):
        def loss(self, rollout, step):
            return super().loss(rollout, step)

    config = greenroom.resolve_config("CartPole-v1")
    assert Mine.batching(config).by_sequence and not PPO.batching(config).by_sequence


def test_the_example_learns_and_its_temperature_holds_the_entropy(train):
    assert len(EXAMPLE.read_text().splitlines()) < 80
    sarsa = runpy.run_path(EXAMPLE)["Sarsa"]
    result = train(
        "envs:Matching-v0", algo=sarsa, entropy_share=0.3, steps=60_000, discount=0.5, learning_rate=0.01
    )
    assert greenroom.evaluate(result.run_dir, episodes=50)["return_mean"] >= 3.9
    last = [record for record in result.history if "loss" in record][-1]
    assert last["temperature"] < 0.6
    sampled = greenroom.evaluate(result.run_dir, episodes=400, greedy=False)["return_mean"]
    assert sampled == pytest.approx(
        4 * 0.917, abs=0.15
    )  # Of three options, that share has an entropy of 0.33.
    with pytest.raises(greenroom.UsageError, match="needs one Discrete"):
        train("Pendulum-v1", algo=sarsa)


@pytest.mark.long
def test_an_own_setting_is_a_flag_and_a_key_also_on_resume(tmp_path):
    shutil.copy(EXAMPLE, tmp_path)
    (tmp_path / "run.yaml").write_text("algo: boltzmann_sarsa:Sarsa\nentropy_share: 0.25\nenv: CartPole-v1")
    with training(tmp_path / "run", "--config", "run.yaml", "--serial", "--steps", 500, cwd=tmp_path) as run:
        assert run.finish() == 0
    assert "entropy_share: 0.25" in (run.run_dir / "config.yaml").read_text()
    with Command("resume", "run", "--steps", 2000, "--entropy-share", 0.75, cwd=tmp_path) as resumed:
        assert resumed.finish() == 0
    assert "entropy_share: 0.75" in (run.run_dir / "config.yaml").read_text()
    with Command("train", "--config", "run.yaml", "--entropy-share", 2, cwd=tmp_path) as refused:
        assert refused.finish() == 2 and re.search("entropy_share cannot be '2'", refused.output)
