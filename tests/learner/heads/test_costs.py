"""Cost limits, on a problem whose constrained optimum is known."""

import math

import numpy as np
import pytest
from extra_envs import SixValues, Throttle
from rigs import Rig

import greenroom
from greenroom.cli import main
from greenroom.core.config import Config
from greenroom.core.rollout import Episodes
from greenroom.learner.costs import CostController


@pytest.mark.parametrize(("cost_unit", "reward_unit"), [(1e-4, 1e3), (1e5, 1e-2)])
def test_ppo_ends_at_the_constrained_optimum_in_any_units(train, cost_unit, reward_unit):
    units = {"cost_unit": cost_unit, "reward_unit": reward_unit}
    run = train(Throttle, env_kwargs=units, cost_limits={"heat": 10 * cost_unit}, steps=120_000)
    last, best = run.history[-1], math.sqrt(50 * 10) * reward_unit
    scores = greenroom.evaluate(run.run_dir, episodes=1)
    assert scores["return_mean"] == pytest.approx(best, rel=0.03)
    assert scores["episode_cost"]["heat"] < 1.03 * 10 * cost_unit
    assert last["return_mean"] == last["return_component"]["reward"]
    # The multiplier is the optimum's slope in the limit. Returns were far higher while the limit was broken.
    assert last["cost_multiplier"]["heat"] == pytest.approx(best / 20 / cost_unit, rel=0.15)
    assert last["return_best"] < 1.01 * best
    assert set(last["explained_variance"]) == {"reward", "heat"}


def test_a_limit_that_never_binds_gives_the_unconstrained_result(train):
    free, limited = (
        train(Throttle, steps=120_000, stop_at_steps=20_000, cost_limits=limits)
        for limits in ({}, {"heat": 200})
    )
    assert {line["cost_multiplier"]["heat"] for line in limited.history} == {0}
    assert [greenroom.evaluate(run.run_dir, episodes=1)["return_mean"] for run in (free, limited)] == [60, 60]


@pytest.mark.long
def test_sac_meets_the_tighter_of_two_limits(train):
    limits = {"heat": 10, "wear": 15}
    run = train(Throttle, algo="sac", cost_limits=limits, steps=30_000, hidden=[32, 32], replay_ratio=32)
    last = run.history[-1]
    assert last["episode_cost"]["heat"] == pytest.approx(10, rel=0.1)
    assert last["return_mean"] == pytest.approx(math.sqrt(500), rel=0.06)
    assert last["cost_multiplier"]["wear"] == 0


def test_a_run_outside_its_limits_says_so_keeps_no_best_and_resumes_with_its_multiplier(train, capsys):
    settings = {"steps": 120_000, "stop_at_steps": 6000, "stop_at_return": 0, "eval_steps": 3000}
    run = train(Throttle, cost_limits="{heat: -1}", quiet=True, **settings)
    assert run.outcome == "stopped" and run.history[-1]["return_best"] is None
    said = capsys.readouterr().err
    assert "The run ended OUTSIDE its cost limits: heat" in said and "No policy has met them" in said
    main(["eval", str(run.run_dir)])
    assert "OUTSIDE its cost limits: heat" in capsys.readouterr().out

    multiplier, lines = run.history[-1]["cost_multiplier"]["heat"], []
    greenroom.resume(run.run_dir, stop_at_steps=6500, callbacks=[lambda live: lines.append(live.metrics)])
    assert lines[0]["cost_multiplier"]["heat"] > 0.9 * multiplier > 0
    with pytest.raises(greenroom.UsageError, match="keys of cost_limits cannot change"):
        greenroom.resume(run.run_dir, cost_limits={"wear": 1}, callbacks=[])
    assert greenroom.resume(run.run_dir, cost_limits={"heat": 500}, callbacks=[]).outcome == "return"


def test_each_cost_has_a_head_of_its_own_and_is_never_clipped():
    settings = {
        "cost_limits": {"wear": 1, "heat": 2, "reward": 9},
        "discount": [0.5, 0.9],
        "clip_rewards": True,
    }
    rig = Rig("extra_envs:Throttle", **settings)
    assert rig.algorithm.heads.names == ["reward@0.5", "reward@0.9", "heat", "reward@limit", "wear"]
    rollout = rig.collect().rollout
    action = rollout.actions[0][..., 0].clip(-1, 1) + 1
    reward = action * rollout.states[0][:-1, :, 0]
    expected = [reward.clip(max=1), reward.clip(max=1), action**2, reward, action > 1]
    np.testing.assert_allclose(rollout.rewards, np.stack(expected, -1), atol=1e-5)


def test_rare_costs_settle_at_their_limit():
    """One episode in a hundred may crash. The chance of that falls as the multiplier rises."""
    config = Config(cost_limits={"crash": 0.01}, num_envs=10, unroll_length=10)
    controller, random, crashes = CostController({}, 1), np.random.default_rng(0), []
    ended = Episodes(np.zeros((10, 2)), np.full(10, 10), np.arange(10))
    for _ in range(6000):
        costs = random.random(100) < 0.03 / (1 + controller.multipliers[0])
        controller.observe(np.column_stack([np.ones(100), costs]), 100, [ended], config)
        crashes.append(costs.sum() / 10)
    assert np.mean(crashes[2000:]) == pytest.approx(0.01, rel=0.15)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (Throttle, {"cost_limits": {"haet": 1}}, "info never had 'haet'.*Did you mean 'heat'"),
        (Throttle, {"cost_limits": {"label": 1}}, r"info\['label'\] must be one number"),
        (Throttle, {"cost_limits": {"reward_1": 1}}, "the reward has no component 'reward_1'"),
        (Throttle, {"cost_limits": {"heat": "low"}}, "cost_limits cannot be 'low'"),
        (Throttle, {"cost_period": 3}, "does nothing without cost_limits"),
        ("CartPole-v1", {"cost_limits": {"cost": 1}}, "info never had 'cost'"),
        ("CartPole-v1", {"cost_limits": {"reward": 1}, "algo": "dqn"}, "dqn takes no cost_limits"),
        (SixValues, {}, "class CostInInfo"),
    ],
)
def test_what_cannot_work_is_refused_before_the_run(env, settings, message):
    with pytest.raises(greenroom.UsageError, match=message):
        greenroom.resolve_config(env, **settings)
