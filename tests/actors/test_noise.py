import numpy as np
import pytest
from gymnasium import spaces
from rigs import Rig

import greenroom
from greenroom.actors.actor import Actor
from greenroom.actors.randomness import NoiseProcess, draw_noise
from greenroom.core.config import Config
from greenroom.core.spec import Spec
from greenroom.learner import schedules

SPEC = Spec(spaces.Box(0, 1, (1,)), spaces.Tuple([spaces.Discrete(2), spaces.Box(-1, 1, (50,))]))


def correlated(spec):
    """The noise of three environments before and after, in fragments of two steps."""
    random = np.random.default_rng(0)
    process, fresh = NoiseProcess(spec, np.array([0, 0.5, 1]), random), draw_noise(spec, (2000, 2, 3), random)
    noise = fresh.copy()
    for fragment in noise:
        process.correlate(fragment, 0.91)
    return fresh.reshape(4000, 3, -1), noise.reshape(4000, 3, -1)


def test_noise_is_correlated_across_fragments_keeps_unit_variance_and_leaves_choices_alone():
    fresh, noise = correlated(SPEC)
    np.testing.assert_array_equal(noise[..., :2], fresh[..., :2])
    normal = noise[..., 2:]
    np.testing.assert_allclose(normal.var(axis=(0, 2)), 1, atol=0.03)
    across = (normal[1:-1:2] * normal[2::2]).mean(axis=(0, 2))
    np.testing.assert_allclose(across, [0.91, 0.7, 0], atol=0.03)


def test_without_a_box_choices_are_held_and_keep_their_probabilities():
    _, gumbel = correlated(Spec(spaces.Box(0, 1, (1,)), spaces.Discrete(2)))
    np.testing.assert_allclose((gumbel[1:] == gumbel[:-1]).all(-1).mean(0), [0.91, 0.7, 0], atol=0.03)
    np.testing.assert_allclose((gumbel + np.log([0.8, 0.2])).argmax(-1).mean(0), 0.2, atol=0.06)


def test_the_correlation_falls_to_none():
    config = Config(noise_correlation=0.9, noise_correlation_steps=900)
    values = [schedules.noise_correlation(config, steps, bool) for steps in (0, 800, 900, 5000)]
    assert values == pytest.approx([0.9, 0.5, 0, 0])


def test_ppo_records_the_log_probability_that_the_learner_computes():
    rig = Rig("Pendulum-v1", unroll_length=128)
    rollout = rig.collect(noise_correlation=0.95).rollout
    actions = rollout.actions[0][:, 0, 0]
    assert np.corrcoef(actions[1:], actions[:-1])[0, 1] > 0.7
    np.testing.assert_allclose(rig.targets(rollout)["log_probs"], rollout.log_probs, atol=1e-4)


@pytest.mark.parametrize(
    ("algo", "env", "first", "last"),
    [
        ("dqn", "MountainCar-v0", 0, 0.89),
        ("dqn", "CartPole-v1", 0, 0),
        ("ppo", "Pendulum-v1", 0.98, 0.87),
        ("ppo", "InvertedPendulum-v5", 0.98, 0),
    ],
)
@pytest.mark.long
def test_noise_lasts_only_where_the_episodes_get_nowhere(algo, env, first, last, tmp_path, monkeypatch):
    collect, correlations = Actor.collect, []

    def noting(self, weights, **options):
        correlations.append(weights.noise_correlation)
        return collect(self, weights, **options)

    monkeypatch.setattr(Actor, "collect", noting)
    greenroom.train(env, algo=algo, steps=9000, serial=True, quiet=True, run_dir=tmp_path)
    assert (correlations[0], correlations[-1]) == pytest.approx((first, last), abs=0.02)
