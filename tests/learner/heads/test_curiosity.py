"""The novelty reward, and what it finds."""

import numpy as np
import pytest
from extra_envs import Lock
from rigs import resolved

import greenroom
from greenroom.core.rollout import Fragment, blank
from greenroom.learner.curiosity import Curiosity


def fragment_of(spec, shown_as, rooms, actor=0):
    """One column that visits these rooms. None stands for the step that resets."""
    lock, rollout = Lock(shown_as), blank(spec, len(rooms), 1, 2, 0)
    for time, room in enumerate(rooms):
        lock.room = room or 0
        rollout.states[0][time + 1], rollout.weights[time] = lock.seen(), room is not None
    rollout.discounts[:], rollout.rewards[..., 0] = 1, 7
    return Fragment([rollout], *[None, actor], *[None] * 5)


@pytest.mark.parametrize("shown_as", ["category", "vector", "image"])
def test_it_rewards_first_visits_in_an_episode_by_how_rare_they_are(shown_as):
    _, spec, _ = resolved("extra_envs:Lock", env_kwargs={"shown_as": shown_as})
    curiosity = Curiosity(spec, seed=0)

    def bonus(rooms, actor=0, by=curiosity):
        rewards = by.rewarded([fragment_of(spec, shown_as, rooms, actor)], 0)[0].rollout.rewards[:, 0]
        assert (rewards[:, 0] == 7).all()
        return rewards[:, 1]

    bonus([*range(9), None] * 6)  # The cells take their size from these.
    bonus([*[1] * 9, *[2] * 4, None])
    common, again, rarer, unseen, reset, anew = bonus([1, 1, 2, 5, None, 1])
    assert again < common == anew < rarer < unseen and reset == 0
    # An episode goes on in its actor's next fragment, and is no other actor's.
    (going_on, _), (elsewhere, _) = bonus([1, 6]), bonus([1, 7], actor=1)
    assert going_on < elsewhere

    restored = Curiosity(spec, seed=0)
    restored.restore(curiosity.save())
    np.testing.assert_array_equal(bonus([1, 2, 8], 2, restored), bonus([1, 2, 8], 2))


def test_it_opens_a_lock_that_chance_does_not_and_stays_out_of_the_returns_and_the_policy(train):
    curious = train(Lock, steps=60_000, curiosity=True)  # Chance opens it once in 4¹⁴ tries.
    last = curious.history[-1]
    assert last["return_component"] == {"reward": last["return_mean"]}
    assert greenroom.evaluate(curious.run_dir)["returns"] == [1] * 10
    assert np.shape(curious.policy.value(0)) == (1,)
    with pytest.raises(greenroom.UsageError, match="curiosity cannot change on resume"):
        greenroom.resume(curious.run_dir, curiosity=False, steps=70_000)
