"""What bc and iql learn, and going on from there."""

import math

import numpy as np
import pytest
from extra_envs import Lock, Throttle
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple
from logs import episode, write

import greenroom


def test_bc_clones_nested_spaces_with_masks_and_memory_and_holds_episodes_out(train):
    """The first observation says which option to take all along, unless the mask forbids it."""
    random, episodes = np.random.default_rng(0), []
    observation_space = Dict(
        cue=Discrete(3), sensors=Tuple([Box(-np.inf, np.inf, (1,))]), action_mask=MultiBinary(3)
    )
    for _ in range(200):
        cue, levels = random.integers(2), random.uniform(1000, 2000, (7, 1))
        legal = np.ones((7, 3), np.int8)
        legal[:, :2] = random.random((7, 1)) < 0.8
        seen = {"cue": np.array([cue, *[2] * 6]), "sensors": (levels,), "action_mask": legal}
        episodes.append(episode(seen, (np.where(legal[:6, 0], cue, 2), levels[:6] / 100), np.zeros(6)))
    name = write(episodes, observation_space, Tuple([Discrete(3), Box(0, 30, (1,))]))
    run = train(None, dataset=name, algo="bc", memory="gru", steps=300_000, hidden=[32], learning_rate=3e-3)
    last = run.history[-1]
    assert last["live_actors"] == 0 and last["return_best"] >= -last["held_out_loss"]
    policy = greenroom.load_policy(run.run_dir, best=True)
    for cue in range(2):
        policy.reset()
        for time, legal in enumerate([1, 1, 0, 1, 1]):
            seen = {
                "cue": 2 if time else cue,
                "sensors": (np.array([1200.0]),),
                "action_mask": [legal, legal, 1],
            }
            option, amount = policy.act(seen)
            assert option == (cue if legal else 2) and amount == pytest.approx(12, abs=0.6)


def test_the_held_out_loss_picks_the_policy_from_before_it_learned_noise_by_heart(train):
    random, space = np.random.default_rng(0), Box(-np.inf, np.inf, (20,))
    name = write(
        [episode(random.normal(size=(11, 20)), random.integers(2, size=10)) for _ in range(20)], space
    )
    run = train(None, dataset=name, algo="bc", steps=90_000, stop_at_steps=30_000)
    last = greenroom.resume(run.run_dir).history[-1]
    assert last["env_steps"] >= 90_000 and last["loss"]["policy"] < 0.1
    assert -last["return_best"] == pytest.approx(math.log(2), abs=0.1) and last["held_out_loss"] > 1.2


def test_iql_beats_the_logs_by_telling_a_time_limit_from_a_termination(train, monkeypatch):
    """Option 0 pays 2 and ends the task. The rarer option 1 pays 1 and goes on, but its log is cut off."""
    monkeypatch.setattr("greenroom.learner.sources.logs.HELD_OUT_SHARE", 0)  # It would change their shares.
    monkeypatch.setattr(
        "greenroom.run.recorder.SECONDS_BETWEEN_RECORDS", 3600
    )  # A line has means since the last.
    episodes = [
        episode(np.zeros((2, 1)), np.array([n % 4 // 3]), [2 - n % 4 // 3], n % 4 < 3) for n in range(200)
    ]
    run = train(
        None,
        dataset=write(episodes),
        algo="iql",
        steps=400_000,
        discount=0.9,
        expectile=0.9,
        learning_rate=0.01,
        hidden=[32],
    )
    assert run.policy.act([0.0]) == 1
    # V is the 0.9 expectile of 2 and 1 + 0.9 V, taken 3 to 1.
    value = (0.075 * 2 + 0.225) / (0.075 + 0.225 * 0.1)
    *_, last = greenroom.resume(run.run_dir, steps=450_000).history
    assert last["q_value"] == pytest.approx(0.75 * 2 + 0.25 * (1 + 0.9 * value), rel=0.05)


@pytest.fixture
def middling():
    """Half throttle, with noise."""
    random, pay = np.random.default_rng(0), 1.0 + np.arange(21)[:, None] % 2
    actions = random.normal(0.5 * pay[:20], 0.1, (50, 20, 1)).clip(0, 2)
    episodes = [episode(pay, one, (pay[:20] * one).ravel()) for one in actions]
    return write(episodes, Box(-np.inf, np.inf, (1,)), Throttle.action_space)


@pytest.mark.long
def test_ppo_and_sac_keep_a_cloned_policy_while_their_critics_warm_up_and_then_improve_it(train, middling):
    clone = train(None, dataset=middling, algo="bc", steps=90_000, hidden=[32])
    score = greenroom.evaluate(clone.run_dir, env=Throttle, episodes=1)["return_mean"]
    assert score == pytest.approx(25, abs=0.5)
    for algo, steps in (("ppo", 20_000), ("sac", 6000)):
        settings = {"steps": steps, "warm_up_steps": 2000, "eval_steps": 1500, "eval_episodes": 1}
        run = train(Throttle, algo=algo, init_from=clone.run_dir, **settings)
        returns = [line["eval_return"] for line in run.history if "eval_return" in line]
        assert returns[0] == pytest.approx(score, abs=0.1) and min(returns) > score - 0.5
        assert returns[-1] > 1.2 * score
    with pytest.raises(greenroom.UsageError, match="does not fit that of init_from"):
        greenroom.resolve_config("Pendulum-v1", algo="ppo", init_from=clone.run_dir)


def test_dqn_learns_from_logs_what_it_never_finds_itself(train):
    solution = episode(np.arange(Lock.rooms + 1), Lock.code, np.arange(Lock.rooms) == Lock.rooms - 1, True)
    name = write([solution], Discrete(Lock.rooms + 1), Lock.action_space)
    run = train(Lock, algo="dqn", dataset=name, steps=30_000, epsilon_steps=5000, discount=0.9)
    assert greenroom.evaluate(run.run_dir, episodes=1)["return_mean"] == 1
