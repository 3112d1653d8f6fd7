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


def test_noise_is_correlated_across_fragments_and_keeps_its_distribution():
    random = np.random.default_rng(0)
    process, noise = NoiseProcess(SPEC, np.array([0, 0.5, 1]), random), draw_noise(SPEC, (2000, 2, 3), random)
    for fragment in noise:
        process.correlate(fragment, 0.91)
    gumbel = noise.reshape(4000, 3, -1)[..., :2]
    np.testing.assert_allclose((gumbel[1:] == gumbel[:-1]).all(-1).mean(0), [0.91, 0.7, 0], atol=0.03)
    chosen = (gumbel + np.log([0.8, 0.2])).argmax(-1)
    np.testing.assert_allclose(chosen.mean(0), 0.2, atol=0.06)
    normal = noise.reshape(4000, 3, -1)[..., 2:]
    np.testing.assert_allclose(normal.var(axis=(0, 2)), 1, atol=0.03)
    across = (normal[1:-1:2] * normal[2::2]).mean(axis=(0, 2))
    np.testing.assert_allclose(across, [0.91, 0.7, 0], atol=0.03)


def test_the_correlation_falls_to_none():
    config = Config(noise_correlation=0.9, noise_correlation_steps=900)
    values = [schedules.noise_correlation(config, steps, False) for steps in (0, 800, 900, 5000)]
    assert values == pytest.approx([0.9, 0.5, 0, 0])


def test_ppo_records_the_log_probability_that_the_learner_computes():
    rig = Rig("Pendulum-v1", unroll_length=128)
    rollout = rig.collect(noise_correlation=0.95).rollout
    actions = rollout.actions[0][:, 0, 0]
    assert np.corrcoef(actions[1:], actions[:-1])[0, 1] > 0.7
    np.testing.assert_allclose(rig.targets(rollout)["log_probs"], rollout.log_probs, atol=1e-4)


@pytest.mark.parametrize(("env", "is_stuck"), [("MountainCar-v0", True), ("CartPole-v1", False)])
def test_dqn_holds_its_random_actions_only_where_the_first_episodes_all_earn_the_same(
    env, is_stuck, tmp_path, monkeypatch
):
    collect, correlations = Actor.collect, []

    def noting(self, weights, **options):
        correlations.append(weights.noise_correlation)
        return collect(self, weights, **options)

    monkeypatch.setattr(Actor, "collect", noting)
    greenroom.train(env, algo="dqn", steps=10_000, serial=True, quiet=True, run_dir=tmp_path)
    assert correlations[0] == 0 and correlations[-1] == pytest.approx(0.89 * is_stuck, abs=0.01)
