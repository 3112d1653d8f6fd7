import numpy as np
import pytest
from gymnasium import spaces
from rigs import Rig

from greenroom.actors.randomness import NoiseProcess, draw_noise
from greenroom.core.config import Config
from greenroom.core.spec import Spec
from greenroom.learner import schedules

SPEC = Spec(spaces.Box(0, 1, (1,)), spaces.Tuple([spaces.Discrete(2), spaces.Box(-1, 1, (50,))]))


def test_noise_is_correlated_across_fragments_keeps_unit_variance_and_leaves_choices_alone():
    process, random = NoiseProcess(SPEC, np.array([0, 0.5, 1])), np.random.default_rng(0)
    fresh = draw_noise(SPEC, (2000, 2, 3), random)
    noise = fresh.copy()
    for fragment in noise:
        process.correlate(fragment, 0.91)
    np.testing.assert_array_equal(noise[..., :2], fresh[..., :2])
    normal = noise.reshape(4000, 3, -1)[..., 2:]
    np.testing.assert_allclose(normal.var(axis=(0, 2)), 1, atol=0.03)
    across = (normal[1:-1:2] * normal[2::2]).mean(axis=(0, 2))
    np.testing.assert_allclose(across, [0.91, 0.7, 0], atol=0.03)


def test_the_correlation_falls_to_none():
    config = Config(noise_correlation=0.9, noise_correlation_steps=900)
    values = [schedules.noise_correlation(config, steps) for steps in (0, 800, 900, 5000)]
    assert values == pytest.approx([0.9, 0.5, 0, 0])


def test_ppo_records_the_log_probability_that_the_learner_computes():
    rig = Rig("Pendulum-v1", unroll_length=128)
    rollout = rig.collect(noise_correlation=0.95).rollout
    actions = rollout.actions[0][:, 0, 0]
    assert np.corrcoef(actions[1:], actions[:-1])[0, 1] > 0.7
    np.testing.assert_allclose(rig.targets(rollout)["log_probs"], rollout.log_probs, atol=1e-4)
