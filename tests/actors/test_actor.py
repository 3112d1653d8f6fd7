import gymnasium
import numpy as np
import pytest
from envs import Counting, Masked
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from rigs import Rig

from greenroom import RunError, UsageError
from greenroom.actors.inference import runtime
from greenroom.actors.randomness import streams
from greenroom.core.messages import Weights


def natively_vectorised(make_env, mode):
    def vectorise(num_envs):
        return SyncVectorEnv([make_env] * num_envs, autoreset_mode=mode)

    return EnvSpec("Native-v0", entry_point=make_env, vector_entry_point=vectorise)


@pytest.mark.parametrize("truncates", [False, True])
@pytest.mark.parametrize("mode", [None, AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_an_episode_keeps_its_final_observation_and_is_followed_by_padding(truncates, mode):
    def make_env():
        return Counting(truncates=truncates)

    rig = Rig(natively_vectorised(make_env, mode) if mode else EnvSpec("Plain-v0", make_env), unroll_length=6)
    first, second = rig.collect(), rig.collect()
    assert first.rollout.states[0][:, 0, 0].tolist() == [0, 1, 2, 3, 0, 1, 2]
    assert first.rollout.weights[:, 0].tolist() == [1, 1, 1, 0, 1, 1]
    assert first.rollout.discounts[:3, 0].tolist() == [1, 1, truncates]
    assert second.rollout.states[0][:, 0, 0].tolist() == [2, 3, 0, 1, 2, 3, 0]
    assert second.episodes.returns.ravel().tolist() == second.episodes.lengths.tolist() == [3] * 8


def test_episode_figures_match_a_plain_count_across_rollouts():
    rig = Rig("CartPole-v1", unroll_length=50, minibatches=1)
    running, expected, reported = np.zeros(4), [], []
    for _ in range(4):
        fragment = rig.collect()
        reported += zip(fragment.episodes.columns, fragment.episodes.returns[:, 0], strict=True)
        for rewards, discounts in zip(
            fragment.rollout.rewards[..., 0], fragment.rollout.discounts, strict=True
        ):
            running += rewards
            expected += [(column, running[column]) for column in np.flatnonzero(discounts == 0)]
            running *= discounts
    assert len(expected) > 20
    assert reported == expected


@pytest.mark.parametrize("is_native", [False, True])
def test_reward_components_come_from_info_keys(is_native):
    env = natively_vectorised(Counting, AutoresetMode.NEXT_STEP) if is_native else "envs:Counting-v0"
    fragment = Rig(env, reward_keys=["reward", "cost"]).collect()
    assert fragment.rollout.rewards[:4, 0].tolist() == [[1, -2]] * 3 + [[0, 0]]
    assert fragment.episodes.returns[0].tolist() == [3, -6]


def test_a_missing_info_key_is_named():
    with pytest.raises(UsageError, match="no 'cots'.*Did you mean 'cost'"):
        Rig("envs:Counting-v0", reward_keys=["cots"]).collect()


def test_a_vector_reward_without_a_reward_space_is_refused():
    with pytest.raises(UsageError, match="reward_space"):
        Rig(EnvSpec("Pair-v0", lambda: Counting(reward=(1.0, 2.0)))).collect()


def test_bad_numbers_void_their_steps_and_are_counted():
    fragment = Rig("envs:Poisoned-v0", env_kwargs={"bad_observation": 2, "bad_reward": 4}).collect()
    assert fragment.rollout.weights[:, 0].tolist() == [1, 0, 0, 1, 0, 1, 0, 1]
    assert fragment.bad_steps.tolist() == [3] * 4
    assert np.isfinite(fragment.rollout.states[0]).all() and np.isfinite(fragment.episodes.returns).all()


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
@pytest.mark.parametrize("is_native", [False, True])
def test_masks_bind_sampling_and_exploration(algo, is_native):
    env = natively_vectorised(Masked, AutoresetMode.NEXT_STEP) if is_native else "envs:Masked-v0"
    rollout = Rig(env, algo=algo, unroll_length=200).collect(epsilon=1.0).rollout
    valid = rollout.weights > 0
    masks, actions = rollout.masks[:-1][valid], rollout.actions[0][valid]
    assert masks[np.arange(len(actions)), actions].all()
    assert (masks.sum(axis=1) == 1).any()
    np.testing.assert_allclose(rollout.log_probs[valid], -np.log(masks.sum(axis=1)), atol=1e-5)


def test_a_live_state_with_no_legal_action_is_an_error():
    with pytest.raises(UsageError, match="environment 0 of actor 0 allows no action"):
        Rig("envs:Masked-v0", env_kwargs={"dead_end": True}).collect()


def test_epsilon_is_spread_over_the_environments():
    rig = Rig("CartPole-v1", algo="dqn", epsilon_spread=3, unroll_length=30)
    likeliest = np.exp(rig.collect(epsilon=0.5).rollout.log_probs.max(axis=0))
    np.testing.assert_allclose(likeliest, 1 - 0.5 ** np.array([1, 2, 3, 4]) / 2, rtol=1e-5)


def test_every_actor_environment_and_restart_has_its_own_stream():
    places = [(spawn_key, actor) for spawn_key in [(0, 0), (0, 1), (1, 0)] for actor in range(50)]
    started = [streams(0, spawn_key, actor, width=8) for spawn_key, actor in places]
    assert len({first + offset for first, _ in started for offset in range(8)}) == 8 * len(places)
    assert len({random.random() for _, random in started}) == len(places)

    rig = Rig("Acrobot-v1", actors=2)
    actors = [rig.new_actor(0, (0, 0)), rig.new_actor(1, (0, 0)), rig.new_actor(0, (0, 1))]
    first_states = [actor.collect(Weights(0, rig.learner.vector)).rollout.states[0][0] for actor in actors]
    assert len(np.unique(np.concatenate(first_states), axis=0)) == 6


@pytest.mark.parametrize(
    ("env", "settings"),
    [("ALE/Pong-v5", {"memory": "lstm", "memory_size": 8}), ("Pendulum-v1", {"hidden": [256, 256]})],
)
def test_frozen_weights_give_the_learners_outputs_after_each_load_and_at_any_batch_size(env, settings):
    rig = Rig(env, **settings)
    frozen, example = runtime.start(rig.graph), rig.example
    assert isinstance(frozen, runtime.FrozenRuntime)
    frozen.load(rig.learner.vector)
    assert not all(map(np.allclose, frozen(*example.inputs), example.outputs, strict=True))
    frozen.load(example.vector)
    for rows in (3, 1, 2):
        outputs = frozen(*(array[:rows] for array in example.inputs))
        for got, expected in zip(outputs, example.outputs, strict=True):
            np.testing.assert_allclose(got, expected[:rows], atol=1e-4)


def test_a_runtime_that_disagrees_with_the_learner_is_refused():
    rig = Rig("Pendulum-v1")
    with pytest.raises(RunError, match="other outputs in litert"):
        runtime.start(rig.graph).verify(rig.example._replace(vector=rig.learner.vector))


@pytest.mark.parametrize("env", ["ALE/SpaceInvaders-v5", "envpool/SpaceInvaders-v5"])
def test_rebuilt_stacks_equal_the_games_own_across_resets_and_scores_stay_raw(env, monkeypatch):
    limit = {"max_num_frames_per_episode": 800} if env.startswith("ALE") else {"max_episode_steps": 200}
    rig = Rig(env, num_envs=2, unroll_length=7, minibatches=1, env_kwargs=limit)
    game = rig.actor._envs._env
    seen, scores, step = [rig.actor._play.states[0].copy()], [], game.step

    def watched_step(actions):
        result = step(actions)
        seen.append(result[0].copy())
        scores.append(result[1].copy())
        return result

    monkeypatch.setattr(game, "step", watched_step)
    fragments = [rig.collect() for _ in range(60)]
    for number, fragment in enumerate(fragments):
        assert fragment.rollout.frames[0].shape == (1 + 4 + 7, 2, 84, 84)
        stacks = (
            rig.unpacked(fragment.rollout._replace(weights=np.ones((7, 2), np.float32))).states[0].numpy()
        )
        np.testing.assert_array_equal(stacks, seen[7 * number : 7 * number + 8])

    episodes = [episode for fragment in fragments for episode in zip(*fragment.episodes[:3], strict=True)]
    assert len(episodes) >= 4
    (score,), length, column = episodes[0]
    assert score == np.sum(scores[: int(length)], axis=0)[column] >= 5
    assert max(fragment.rollout.rewards.max() for fragment in fragments) == 1


def test_atari_keeps_its_sticky_actions_and_plays_whole_games():
    rig = Rig("ALE/SpaceInvaders-v5", num_envs=1, unroll_length=100, minibatches=1)
    assert gymnasium.spec("ALE/SpaceInvaders-v5").kwargs["repeat_action_probability"] == 0.25
    lives, game = set(), rig.actor._envs._env
    game.reset(seed=0)
    while not (result := game.step(np.zeros(1, int)))[2][0]:
        lives.add(int(result[4]["lives"][0]))
    assert lives >= {1, 2, 3}
