"""What replay gives for an environment with goals."""

import gymnasium
import numpy as np
import pytest
from extra_envs import Bits
from rigs import Rig

import greenroom
from greenroom.learner.sources.replay_buffer import ReplayBuffer


def replayed(rig, fragments):
    """The real unrolls of a run, and a large sample of its replay after a save and a restore."""
    saved, restored = (ReplayBuffer(rig.spec, rig.config) for _ in range(2))
    collected = [rig.collect(epsilon=1.0) for _ in range(fragments)]
    for fragment in collected:
        saved.add(fragment)
    assert restored.restore(saved.increment().segment)
    sample = restored.sample_by_age(600, np.random.default_rng(0), 0)
    return [fragment.rollout for fragment in collected], sample


@pytest.mark.parametrize("crash_penalty", [0, 5])
def test_relabelled_rewards_and_ends_are_the_environments_own(crash_penalty):
    keywords = {"size": 6, "crash_penalty": crash_penalty}
    rig = Rig("extra_envs:Bits", algo="dqn", env_kwargs=keywords, unroll_length=4, hindsight=True)
    real, (rollout, _, slots) = replayed(rig, 30)
    real_achieved = np.concatenate([one.states[1][1:] for one in real])
    is_real = np.concatenate([one.weights for one in real]) > 0
    (_, achieved, desired), env, relabelled = rollout.states, Bits(**keywords), 0
    for time, column in np.argwhere(rollout.weights):
        action, goal, reached = (
            rollout.actions[0][time, column],
            desired[time, column],
            achieved[time + 1, column],
        )
        info, crashes = {"effort": action / 100}, bool(crash_penalty and not action)
        reward = env.compute_reward(reached, goal, info) - crashes * crash_penalty
        assert rollout.rewards[time, column, 0] == pytest.approx(reward)
        ends = env.compute_terminated(reached, goal, info) or crashes
        assert rollout.discounts[time, column] == (not ends)
        # An n-step target meets one goal all along, and nothing after the episode's end.
        assert (desired[time + 1, column] == goal).all()
        assert not (ends and rollout.weights[time + 1 : time + 2, column].any())

        number, own = divmod(slots[column], 4)
        if (real[number].states[2][time, own] != goal).any():
            relabelled += 1
            first = 4 * number + rollout.weights[:, column].argmax()
            rest_of_episode = real_achieved[first:, own][is_real[first:, own].cumprod() > 0]
            assert goal.tolist() in rest_of_episode.tolist()
    assert 0.5 < relabelled / rollout.weights.sum() < 0.8


def test_relabelled_rewards_of_envpools_fetch_are_those_that_it_gives():
    rig = Rig("envpool/FetchReach-v4", algo="sac")
    assert rig.config.hindsight
    real, sample = replayed(rig, 14)
    for rollout in (*real, sample.rollout):
        _, achieved, desired = rollout.states
        distances = np.linalg.norm(achieved - desired, axis=-1)[1:]
        np.testing.assert_array_equal(
            rollout.rewards[..., 0] * rollout.weights, (distances > 0.05) * -rollout.weights
        )
    assert (sample.rollout.rewards == 0).mean() > 0.1


@pytest.mark.long
def test_dqn_learns_to_reach_goals_that_chance_does_not(train):
    settings = {"steps": 25_000, "epsilon_steps": 5000, "replay_ratio": 48, "env_kwargs": {"size": 12}}
    run = train(Bits, algo="dqn", **settings)
    assert greenroom.evaluate(run.run_dir, episodes=50)["episode_info"]["is_success"] > 0.6


def test_it_is_off_where_compute_reward_is_not_the_steps_reward_or_is_missing(train, capsys):
    def scaled():
        return gymnasium.wrappers.TransformReward(Bits(), lambda reward: 10 * reward)

    train(scaled, algo="dqn", steps=100)
    assert "compute_reward does not give the rewards that step gives" in capsys.readouterr().out
    assert not greenroom.resolve_config(scaled, algo="dqn").hindsight
    with pytest.raises(
        greenroom.UsageError, match="hindsight does nothing without replay, and an environment"
    ):
        greenroom.resolve_config("CartPole-v1", algo="dqn", hindsight=True)
