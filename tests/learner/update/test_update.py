import numpy as np
import pytest
import tensorflow as tf
import tree
from rigs import Rig

from greenroom.learner.algorithm import Step
from greenroom.learner.learner import Learner


def trained(env, updates=3, **settings):
    """A rig whose values and normalisers have left their initial zeros."""
    rig = Rig(env, **{"learning_rate": 0.02, "epochs": 2, "minibatches": 2} | settings)
    for _ in range(updates):
        rig.update(rig.collect().rollout)
    return rig


@pytest.mark.parametrize("truncates", [False, True])
def test_only_a_time_limit_bootstraps_and_no_trace_crosses_an_episode(truncates):
    rig = trained("envs:Counting-v0", env_kwargs={"truncates": truncates}, discount=0.5, lambda_=1)
    rollout = rig.collect().rollout
    with rig.using_weights():
        first, final = rig.algorithm.value(rig.algorithm.preprocessor.inputs([[[0.0], [3.0]]]), None).numpy()[
            :, 0
        ]
    assert abs(final - first) > 0.01 < abs(final)

    last = 1 + 0.5 * final * truncates
    returns = rig.targets(rollout)["returns"][:, 0, 0]
    np.testing.assert_allclose(returns[:3], [1.5 + 0.25 * last, 1 + 0.5 * last, last], rtol=1e-5)
    rollout.rewards[4:] = 1000
    np.testing.assert_array_equal(rig.targets(rollout)["returns"][:3, 0, 0], returns[:3])


def test_the_advantage_is_the_weighted_sum_of_the_heads_in_reward_units():
    heads = {"discount": [0.5, 0.9], "lambda_": [0, 0], "reward_weights": [1, -0.25]}
    rig = trained("envs:Counting-v0", env_kwargs={"reward": [1.0, 100.0]}, **heads)
    rollout = rig.collect().rollout
    values, valid = rig.values(rollout), rollout.weights > 0
    errors = rollout.rewards + rollout.discounts[..., None] * [0.5, 0.9] * values[1:] - values[:-1]
    expected = errors[valid] @ [1, -0.25]
    standardised = (expected - expected.mean()) / expected.std()
    np.testing.assert_allclose(rig.targets(rollout)["advantages"][valid], standardised, atol=1e-3)


@pytest.mark.parametrize(
    ("spread", "normalize_values", "expected"), [(0.5, True, 1), (0.005, True, 0.1), (0.005, False, 1)]
)
def test_advantages_that_the_critic_cannot_resolve_are_not_magnified(spread, normalize_values, expected):
    algorithm = Rig("CartPole-v1", normalize_values=normalize_values).algorithm  # Returns have a scale of 1.
    advantages = np.float32([[[3 - spread], [3 + spread]]])
    standardised = algorithm._standardised(advantages, np.ones((1, 2), np.float32))
    np.testing.assert_allclose(standardised, [[-expected, expected]], rtol=1e-3)


def with_junk(rollout):
    padding = rollout.weights == 0
    after_termination = padding & (np.roll(rollout.discounts, 1, axis=0) == 0)
    after_termination[0] = padding[0]
    assert after_termination.any()
    junk = tree.map_structure(np.copy, rollout)
    for array in (*junk.actions, junk.rewards, junk.discounts, junk.log_probs):
        array[padding] = np.nan if array.dtype.kind == "f" else 10**6
    junk.states[0][:-1][after_termination] = np.nan
    junk.masks[:-1][after_termination] = False
    junk.memory[padding[:1]] = np.nan
    return junk


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("envs:Composite-v0", {"algo": "ppo"}),
        ("envs:Masked-v0", {"algo": "impala", "memory": "gru"}),
        ("envs:Masked-v0", {"algo": "retrace"}),
        ("envs:Masked-v0", {"algo": "dqn", "atoms": 5}),
        ("envs:Reaching-v0", {"algo": "ddpg"}),
        ("envs:Reaching-v0", {"algo": "sac"}),
    ],
)
def test_junk_in_padding_changes_nothing_and_a_restored_learner_goes_on_alike(env, settings):
    replays = settings["algo"] in ("retrace", "dqn", "ddpg", "sac")
    rig = Rig(env, **settings | ({"batch_size": 16, "replay_ratio": 1} if replays else {}))
    options = {"importance": np.ones(4, np.float32)} if replays else {}
    for _ in range(3):
        rig.update(rig.collect().rollout, **options)
    rollout, before = rig.collect().rollout, rig.learner.save()
    metrics, after = rig.update(rollout, **options), rig.learner.save()
    assert any(name.startswith("target/") for name in after) == replays
    assert all(
        not np.array_equal(before[name], after[name])
        for name in after
        if name not in ("reward_scale", "weights/state")
    )

    rig.learner = Learner(rig.spec, rig.config.model_copy())
    for batch in (rollout, with_junk(rollout)):
        rig.learner.restore(before)
        rig.version -= 1
        assert rig.update(batch, **options) == metrics
        tree.map_structure(np.testing.assert_array_equal, rig.learner.save(), after)


def test_an_update_that_is_not_finite_is_left_out():
    rig = trained("envs:Counting-v0", updates=1)
    rollout, before, vector = rig.collect().rollout, rig.learner.save(), rig.learner.vector
    rollout.rewards[0] = 3e38
    assert rig.update(rollout) is None
    tree.map_structure(np.testing.assert_array_equal, rig.learner.save(), before)
    assert rig.learner.vector is vector
    assert rig.update(rig.collect().rollout)


def test_rescaling_a_value_head_preserves_its_outputs():
    rig = trained("envs:Counting-v0")
    heads, features = rig.algorithm.baselines, tf.random.stateless_normal([5, 8], [0, 0])
    with rig.using_weights():
        before, scale = heads.values(features), heads.scale
        heads.rescale(tf.constant([[1000.0], [-50.0]]), tf.ones(2))
        assert heads.scale > 10 * scale
        np.testing.assert_allclose(heads.values(features), before, atol=1e-4)


def test_the_normaliser_has_the_moments_of_the_valid_steps():
    rig = Rig("envs:Matching-v0", env_kwargs={"offset": 1e4}, epochs=1, minibatches=1)
    rollouts = [rig.collect().rollout for _ in range(3)]
    for rollout in rollouts:
        rig.update(rollout)
    seen = np.concatenate([rollout.states[0][:-1][rollout.weights > 0] for rollout in rollouts]).astype(float)
    moments = rig.algorithm.preprocessor.moments["0"]
    with rig.using_weights():
        np.testing.assert_allclose(moments.mean.value, seen.mean(axis=0), rtol=1e-6, atol=1e-6)
        np.testing.assert_allclose(moments.variance.value, seen.var(axis=0), rtol=2e-3)


def test_ddpg_keeps_its_losses_apart_and_uses_the_recorded_actions_and_the_target():
    rig = Rig("envs:Reaching-v0", algo="ddpg")
    layout, rollout = rig.learner.layout, rig.unpacked(rig.collect().rollout)
    weights = tf.nest.map_structure(tf.constant, layout.initial())

    def terms(rollout, target=weights):
        with layout.using(weights):
            return rig.algorithm.loss(
                rollout, Step({"importance": 1.0}, {}, lambda: layout.using(target))
            ).terms

    with tf.GradientTape(persistent=True) as tape:
        tape.watch(weights)
        loss = terms(rollout)
    for term, moved in (("q", "critics"), ("policy", "policy")):
        gradients = tape.gradient(loss[term], weights, unconnected_gradients="zero")
        assert [name for name in ("policy", "critics") if gradients[name].numpy().any()] == [moved]
    assert terms(rollout._replace(actions=(-rollout.actions[0],)))["q"] != loss["q"]
    assert terms(rollout, weights | {"critics": 2 * weights["critics"]})["q"] != loss["q"]


def test_a_hard_target_is_copied_at_its_period():
    rig = Rig("CartPole-v1", algo="dqn", batch_size=32, replay_ratio=1, target_period=3, target_rate=1)
    is_copy = []
    for _ in range(6):
        rig.update(rig.collect().rollout, importance=np.ones(4, np.float32))
        saved = rig.learner.save()
        is_copy.append(np.array_equal(saved["target/network"], saved["weights/network"]))
    assert is_copy == [False, False, True] * 2
