import numpy as np
from gymnasium import spaces

from greenroom.core.config import Config
from greenroom.core.rollout import Episodes, Fragment, blank
from greenroom.core.spec import Spec
from greenroom.learner.best_policy import SNAPSHOTS, BestPolicy
from greenroom.learner.progress import Progress

SPEC = Spec(spaces.Discrete(2), spaces.Discrete(2))


def best_version(scores, episodes, length, lag):
    """Each version earns its score in so many episodes, which the learner hears of `lag` updates later."""
    progress = Progress(SPEC, Config(unroll_length=10), None)
    for version in range(len(scores) + lag):
        progress.best.remember(version, np.array(version))
        if (acted := version - lag) >= 0:
            played = np.mean(scores[max(acted - length // 10, 0) : acted + 1])
            ended = Episodes(
                returns=np.full((episodes, 1), played),
                lengths=np.full(episodes, length),
                columns=np.zeros(episodes, int),
            )
            fragment = Fragment(
                [blank(SPEC, 10, 1, 1, 0)], np.zeros(1), 0, acted, acted, ended, np.zeros(1), {}
            )
            progress.add([fragment], [np.zeros(1)])
    return progress.best.score, int(progress.best.vector)


def test_the_best_weights_are_those_that_acted_and_the_first_keep_a_tie():
    assert best_version([1, 2, 9, 3, 9, 9, 0], episodes=100, length=1, lag=2) == (9, 2)


def test_a_collapse_while_the_window_still_rises_is_not_taken_for_the_best():
    score, version = best_version([*range(100, 500, 10), *[9] * 40], episodes=4, length=100, lag=1)
    assert 20 <= version < 40 and abs(score - (100 + 10 * version)) < 30


def test_few_weights_are_held_however_long_the_episodes():
    best = BestPolicy()
    for version in range(100_000):
        best.remember(version, np.array(version))
    assert len(best._vectors) <= 2 * SNAPSHOTS
