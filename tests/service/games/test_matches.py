import json
import runpy
from pathlib import Path

import games
import imageio.v2 as imageio
import numpy as np
import pyspiel
import pytest

import greenroom
from greenroom.cli import main
from greenroom.core.config import Config
from greenroom.core.messages import Weights
from greenroom.core.rollout import NO_RIVAL, RANDOM_RIVAL
from greenroom.learner.league import League
from greenroom.storage.run_folder import RunFolder

QUICK = {"steps": 20_000, "hidden": [16], "learning_rate": 3e-3, "entropy_cost": 0, "num_envs": 16}


def test_the_rating_is_elos_and_the_pool_keeps_the_newest():
    league = League(Config(pool_size=2, pool_steps=10), None)
    league.add_games(
        np.array([RANDOM_RIVAL] * 4000 + [NO_RIVAL] * 99), np.array([2, 2, 2, -2] * 1000 + [9] * 99), 0, 5
    )
    league.rate()
    assert league.rating == pytest.approx(400 * np.log10(3), abs=0.5)
    for version in (1, 2, 3):
        league.note_weights(Weights(version, np.full(1, version)), 10 * version)
    assert {league.rival(version).version for version in range(9)} == {2, 3}
    league.add_games(np.full(4000, 3), np.array([2, 2, 0, 0] * 1000), 3, 40)
    league.rate()
    assert league.rating == pytest.approx(2 * 400 * np.log10(3), abs=1)
    assert league.metrics()["win_rate"] == {"pool": 0.5} and league.metrics()["loss_rate"] == {"pool": 0}


@pytest.mark.long
def test_the_example_learns_its_game_by_self_play_and_resumes_with_its_pool(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(Path(__file__).parents[3] / "examples/own_game.py", run_name="__main__")
    assert "stones it takes 1 2 3" in capsys.readouterr().out and example["match"]["wins"] > 180
    folder, last = RunFolder(example["run"].run_dir), example["run"].history[-1]
    assert last["return_best"] >= last["rating"] > 200 and last["win_rate"]["random"] > 0.8
    before = folder.latest_checkpoint().policies["pool"]
    resumed = greenroom.resume(folder.path, env=example["Stones"], steps=last["env_steps"] + 3000)
    assert len(before) == 8 and before[-1].tolist() in folder.latest_checkpoint().policies["pool"].tolist()
    assert resumed.history[-1]["rating"] > 200


def test_runs_train_against_opponents_and_play_each_other(train, tmp_path, capsys):
    def raise_the_stake(run):
        assert set(run.call_env("set_stake", 2)) == {2}

    first = train(
        "games:Ladder", opponents={"right": "games:always_one"}, callbacks=[raise_the_stake], **QUICK
    )
    assert list(first.history[-1]["by_policy"]) == ["shared"] and first.policy.act(0) == 1
    second = train("games:Ladder", opponents={"left": first.run_dir}, eval_steps=10_000, **QUICK)
    assert second.history[-1]["eval_return"] == 2 and second.history[-1]["return_mean"] > 1.5
    with pytest.raises(greenroom.UsageError, match="'left' was an opponent"):
        greenroom.load_policy(second.run_dir, agent="left")

    capsys.readouterr()
    main(["eval", str(first.run_dir), "--json", "--opponents", f"{{right: {second.run_dir}}}"])
    match = json.loads(capsys.readouterr().out)
    assert match["return_by_agent"] == {"left": -2, "right": 2}
    assert (match["return_mean"], match["wins"], match["losses"]) == (-2, 0, 10)

    def timid(observation, agent, action_mask):
        return int(agent != "right" or not action_mask.all())

    assert greenroom.evaluate(first.run_dir, opponents={"r*": timid}, video=tmp_path / "v.mp4")[
        "returns"
    ] == [4]
    assert len(imageio.mimread(tmp_path / "v.mp4")) == 4
    against_random = greenroom.evaluate(first.run_dir, opponents={"right": "random"}, episodes=400)
    assert against_random["return_mean"] == pytest.approx(4 - 3, abs=0.4)
    with pytest.raises(greenroom.UsageError, match="plays 'right' chose 5, which is not legal"):
        greenroom.evaluate(first.run_dir, opponents={"right": lambda observation: 5})
    with pytest.raises(greenroom.UsageError, match="no policy with the spaces of the agent 'blue'"):
        greenroom.resolve_config(games.Hidden, opponents={"blue": first.run_dir})


@pytest.mark.long
def test_self_play_comes_near_the_equilibrium_where_best_responses_cycle(train):
    run = train("openspiel/kuhn_poker", self_play=True, steps=120_000)
    second = greenroom.load_policy(run.run_dir, agent="player_1")
    state = pyspiel.load_game("kuhn_poker").new_initial_state()
    bluffing, calling = state.child(1).child(0).child(0), state.child(0).child(1).child(1)
    for situation in (bluffing, calling):  # With the jack after a pass, and with the queen after a bet.
        assert second.probabilities(situation.information_state_tensor())[1] == pytest.approx(1 / 3, abs=0.15)
