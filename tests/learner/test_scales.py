"""Outliers do no lasting harm, true scales are learned, and the unit of the reward does not matter."""

import envs
import numpy as np
import pytest
import tensorflow as tf
from rigs import Rig

import greenroom
from greenroom.learner.layers.normalisers import Moments, RobustObserver
from greenroom.learner.reward_scale import RewardScale


def moments_after(change, batches=60, size=256):
    """The mean and the standard deviation, after batches of N(3, 2²) that `change` may spoil."""
    moments, observer, random = Moments(1), RobustObserver(1), np.random.default_rng(0)
    observe = tf.function(lambda values: observer.observe([moments], values, tf.ones(size)))
    for number in range(batches):
        values = random.normal(3, 2, (size, 1)).astype(np.float32)
        change(number, values)
        observe(values)
    return moments.mean.numpy()[0], moments.variance.numpy()[0] ** 0.5


@pytest.mark.parametrize("size", [1e3, -1e6, 1e30])
@pytest.mark.parametrize(
    ("batches", "rows"), [([0], 1), ([0], 32), ([0], 256), ([1], 1), ([30], 8), (range(60), 1)]
)
def test_outliers_anywhere_leave_the_moments_near_the_true_ones(batches, rows, size):
    def spoil(number, values):
        values[: rows * (number in batches)] = size

    mean, deviation = moments_after(spoil)
    assert mean == pytest.approx(3, abs=0.3) and 1.8 < deviation < 3


def test_scales_that_are_large_or_that_come_late_are_learned():
    assert moments_after(lambda _, values: np.multiply(values, 1e9, out=values)) == pytest.approx(
        (3e9, 2e9), rel=0.02
    )
    for early in (1e-6, 0):
        late = moments_after(
            lambda n, values, early=early: np.multiply(values, max(early, n >= 30), out=values)
        )
        assert late == pytest.approx((1.5, 2.06), rel=0.1)
    drifted = moments_after(lambda number, values: np.add(values, 100 * number, out=values))
    assert drifted == pytest.approx((2953, 1732), rel=0.02)


def test_a_freak_reward_is_limited_and_one_that_recurs_counts_in_full():
    scale, limits = RewardScale(1), []
    for largest in (1e6, 2, 2, 2, 1e6, 1e6, 1e6, 1e6):
        rewards = np.full((8, 4, 1), 2, np.float32)
        rewards[0, 1] = largest
        outliers = scale.observe(rewards, np.ones((8, 4)), np.ones(1), 0.9)
        limits.append((scale.limit[0], outliers.tolist()))
    assert limits[0] == limits[6] == (200, [0, 1, 0, 0]) and limits[7] == (1e8, [0] * 4)


def test_the_unit_of_value_follows_the_largest_discounted_sum_within_an_episode():
    for episodes_end, largest in ((False, 20), (True, 2 * (1 + 0.9 + 0.81))):
        scale, weights = RewardScale(1), np.ones((4, 2))
        weights[0] = not episodes_end
        for _ in range(50):
            scale.observe(np.full((4, 2, 1), -2.0), weights, np.ones(1), 0.9)
        assert RewardScale(1, scale.state).value_unit == pytest.approx(largest / 4)
    released = RewardScale.of_unit_one(1)
    released.observe(np.full((4, 2, 1), 50.0), weights, np.ones(1), 0.9)
    assert released.value_unit == 1


class Freak(envs.Matching):
    steps = 0

    def __init__(self, at, in_reward):
        super().__init__()
        self.at, self.in_reward = at, in_reward

    def step(self, action):
        Freak.steps += 1
        observation, reward, *rest = super().step(action)
        if Freak.steps != self.at:
            return observation, reward, *rest
        return (observation, 1e9, *rest) if self.in_reward else (observation + 1e9, reward, *rest)


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
@pytest.mark.parametrize(("at", "in_reward"), [(20, False), (20, True), (3000, True)])
def test_a_task_is_learned_after_a_freak_which_sets_no_record(train, algo, at, in_reward):
    Freak.steps = 0
    sizes = {"steps": 16_000, "num_envs": 16, "unroll_length": 16, "hidden": [32], "learning_rate": 0.01}
    kwargs = {"at": at, "in_reward": in_reward}
    result = train(Freak, env_kwargs=kwargs, algo=algo, discount=0.5, stop_at_return=100, **sizes)
    last = result.history[-1]
    assert result.outcome == "steps" and last["return_best"] <= 4 and last["outlier_rewards"] == in_reward
    assert greenroom.evaluate(result.run_dir, episodes=50)["return_mean"] >= 3.9


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("envs:Matching-v0", {"algo": "dqn"}),
        ("envs:Matching-v0", {"algo": "dqn", "atoms": 11}),
        ("envs:Matching-v0", {"algo": "retrace"}),
        ("envs:Reaching-v0", {"algo": "ddpg"}),
        ("envs:Reaching-v0", {"algo": "sac"}),
    ],
)
def test_replay_algorithms_learn_alike_in_any_unit_and_report_values_in_it(env, settings):
    outcomes = []
    for unit in (1, 1e-5, 1e4):
        rig = Rig(env, batch_size=16, replay_ratio=1, learning_rate=0.01, **settings)
        for _ in range(8):
            rollout = rig.collect().rollout
            rollout.rewards[:] *= unit
            rig.learner.observe_rewards([rollout])
            metrics = rig.update(rollout, importance=np.ones(4, np.float32))
        outcomes.append(np.append(rig.learner.vector, metrics["q_value"] / unit))
    assert abs(outcomes[0][-1]) > 0.01
    np.testing.assert_allclose(outcomes[1:], [outcomes[0]] * 2, atol=1e-3)
