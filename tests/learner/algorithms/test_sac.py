"""SAC's targets and log-probabilities, against the same in float64 NumPy."""

import contextlib

import numpy as np
import pytest
import tensorflow as tf
from rigs import Rig

from greenroom.learner.algorithm import Step
from greenroom.learner.layers.distributions import squashed_parameters, squashed_sample


def parameters(outputs):
    mean, log_std = squashed_parameters(tf.constant(outputs, tf.float32))
    return mean.numpy().astype(float), np.exp(log_std.numpy().astype(float))


def log_density(unsquashed, mean, std):
    normal = -0.5 * ((unsquashed - mean) / std) ** 2 - np.log(std * np.sqrt(2 * np.pi))
    return (normal + 2 * np.log(np.cosh(unsquashed))).sum(-1)


def test_squashed_log_probabilities_are_exact_also_where_tanh_rounds_to_one():
    random = np.random.default_rng(0)
    outputs, noise = random.normal(0, 3, (200, 6)), random.normal(size=(200, 3))
    outputs[:4, 0] = 12, -12, 90, -90
    actions, log_probs = squashed_sample(tf.constant(outputs, tf.float32), tf.constant(noise, tf.float32))
    mean, std = parameters(outputs)
    np.testing.assert_allclose(actions, np.tanh(mean + std * noise), atol=1e-6)
    np.testing.assert_allclose(log_probs, log_density(mean + std * noise, mean, std), rtol=1e-5, atol=1e-4)


def test_the_squashed_density_integrates_to_one():
    noise = np.linspace(-6, 6, 4001, dtype=np.float32)[:, None]
    actions, log_probs = squashed_sample(tf.tile([[0.4, -1.0]], [len(noise), 1]), tf.constant(noise))
    assert np.trapezoid(np.exp(log_probs), actions[:, 0]) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("correlation", [0, 0.9])
def test_actors_record_the_density_of_the_action_that_they_took(correlation):
    rig = Rig("envs:Reaching-v0", algo="sac")
    rollout = rig.collect(noise_correlation=correlation).rollout
    with rig.using_weights():
        mean, std = parameters(rig.algorithm.outputs(rig.algorithm.inputs(rollout, slice(-1))))
    unsquashed = np.arctanh(rollout.actions[0].astype(float)).reshape(mean.shape)
    np.testing.assert_allclose(rollout.log_probs.ravel(), log_density(unsquashed, mean, std), atol=2e-3)


@pytest.mark.parametrize("n_step", [1, 3])
def test_targets_are_soft_n_step_returns_that_bootstrap_from_the_lower_slow_critic(n_step, monkeypatch):
    settings = {"n_step": n_step, "discount": 0.9, "initial_temperature": 0.5, "learning_rate": 0.02}
    rig = Rig("envs:Reaching-v0", algo="sac", batch_size=32, replay_ratio=1, **settings)
    for _ in range(5):
        rig.update(rig.collect().rollout, importance=np.ones(4, np.float32))
    rollout, saved, algorithm = rig.collect().rollout, rig.learner.save(), rig.algorithm
    rollout.discounts[:, 0] = 1  # Its episodes end by a time limit.
    assert not rollout.discounts.all() and not rollout.weights.all()
    rollout, layout = rig.unpacked(rollout), rig.learner.layout
    online = {name: saved[f"weights/{name}"] for name in layout.groups}
    slow = online | {"critics": saved["target/critics"]}
    noise = np.random.default_rng(0).normal(size=(32, rig.spec.continuous_size))
    monkeypatch.setattr(algorithm.noise, "normal", lambda shape: tf.constant(noise, tf.float32))

    with layout.using(online):
        returns = algorithm.returns(rollout, Step({}, {}, lambda: layout.using(slow))).numpy()[..., 0]
        after = algorithm.inputs(rollout, slice(1, None))
        mean, std = parameters(algorithm.outputs(after))
    with layout.using(slow):
        twins = np.array(algorithm.values(after, tf.constant(np.tanh(mean + std * noise), tf.float32)))
    assert not np.allclose(*twins) and not np.allclose(slow["critics"], online["critics"])
    values = twins.min(axis=0).reshape(8, 4)
    bonuses = -np.exp(online["temperature"]) * log_density(mean + std * noise, mean, std).reshape(8, 4)
    rewards, weights = rollout.rewards.numpy()[..., 0], rollout.weights.numpy()
    for first, column in np.argwhere(weights):
        expected, decay = 0.0, 1.0
        for time in range(first, first + n_step):
            expected += decay * rewards[time, column]
            decay *= 0.9 * rollout.discounts.numpy()[time, column]
            expected += decay * bonuses[time, column]
            if time == 7 or not weights[time + 1, column]:
                break
        assert returns[first, column] == pytest.approx(expected + decay * values[time, column], abs=1e-4)


def test_each_term_moves_only_its_own_optimiser_and_the_temperature_seeks_the_target():
    slopes = []
    for target in (-3, 3):
        rig = Rig("envs:Reaching-v0", algo="sac", target_entropy=target)
        layout, rollout = rig.learner.layout, rig.unpacked(rig.collect().rollout)
        weights = tf.nest.map_structure(tf.constant, layout.initial())
        with tf.GradientTape(persistent=True) as tape, rig.algorithm.noise.following(0, 0):
            tape.watch(weights)
            with layout.using(weights):
                terms = rig.algorithm.loss(
                    rollout, Step({"importance": 1.0}, {}, contextlib.nullcontext)
                ).terms
        owners = {"q": "critics", "policy": "policy", "entropy": "policy", "temperature": "temperature"}
        for term, owner in owners.items():
            gradients = tape.gradient(terms[term], weights, unconnected_gradients="zero")
            assert [name for name in rig.algorithm.optimisers if gradients[name].numpy().any()] == [owner]
        slopes.append(gradients["temperature"].numpy()[0])
    assert slopes[0] > 0 > slopes[1]
