import numpy as np
import pytest
import tree
from gymnasium import spaces

from greenroom import UsageError
from greenroom.actors.rollouts.frames import FrameHistory
from greenroom.core.config import Config
from greenroom.core.rollout import Fragment, blank
from greenroom.core.spec import Spec
from greenroom.learner.sources.replay_buffer import ReplayBuffer
from greenroom.learner.sources.sum_tree import SumTree

STEPS, WIDTH, DEPTH = 4, 2, 3


def make_replay(spec, **settings):
    config = Config(
        env="x", num_envs=WIDTH, unroll_length=STEPS, **{"replay_size": 96, "memory_size": 1} | settings
    )
    return ReplayBuffer(spec, config)


def fragment_of(rollout, actor=0, number=0):
    return Fragment([rollout], None, actor, number, 0, None, None, {})


class Source:
    """Numbers its frames, and keeps the true stack and memory of every step under the step's reward."""

    def __init__(self, spec, actor, truth, random):
        self.spec, self.actor, self.truth, self.random = spec, actor, truth, random
        self.stacks = np.stack([self.first_stack() for _ in range(WIDTH)])
        self.history, self.number = FrameHistory(self.stacks, spec.stack_padding), 0

    def frame(self):
        return self.random.integers(1, 256, 4, np.uint8)

    def first_stack(self):
        stack = np.tile(self.frame(), (DEPTH, 1))
        stack[:-1] *= self.spec.stack_padding == "repeat"
        return stack

    def collect(self):
        rollout, resets = blank(self.spec, STEPS, WIDTH, 1, 1), self.random.random((STEPS, WIDTH)) < 0.2
        rollout.weights[:] = 1
        for t, column in np.ndindex(STEPS, WIDTH):
            name = rollout.rewards[t, column, 0] = len(self.truth) + 1
            self.truth[name] = self.stacks[column].copy()
            pushed = np.vstack([self.stacks[column, 1:], self.frame()])
            self.stacks[column] = self.first_stack() if resets[t, column] else pushed
            rollout.frames[0][1 + DEPTH + t, column] = self.stacks[column, -1]
        rollout.memory[0] = rollout.rewards[0]
        self.history.complete(rollout, resets)
        self.number += 1
        return fragment_of(rollout, self.actor, self.number - 1)


@pytest.mark.parametrize("padding", ["zeros", "repeat"])
@pytest.mark.parametrize("memory", [None, "gru"])
@pytest.mark.parametrize("resumes", [False, True])
def test_every_sampled_stack_is_true_through_wraps_restarts_and_lost_fragments(padding, memory, resumes):
    spec = Spec(spaces.Box(0, 255, (DEPTH, 4), np.uint8), spaces.Discrete(2), stack_padding=padding)
    replay, truth, random = make_replay(spec, memory=memory), {}, np.random.default_rng(0)
    sources = [Source(spec, actor, truth, random) for actor in range(2)]
    burned_in, saved = 0, []
    for turn in range(150):
        actor = int(random.random() < 0.2)
        if turn % 37 == 0:
            sources[actor] = Source(spec, actor, truth, random)
        if turn % 23 == 0:
            sources[actor].collect()
        replay.add(sources[actor].collect())
        if resumes and turn % 3 == 0:
            saved.append(replay.increment().segment)
            if turn % 12 == 9:  # One of the latest files is lost.
                del saved[-2 - turn % 24 // 12]
                replay = make_replay(spec, memory=memory)
                assert all(map(replay.restore, saved)) and not replay.restore(saved[0])
        draw = replay.sample_by_age if turn % 2 else replay.sample_by_priority
        rollout = draw(8, random, 0.4).rollout
        assert len(rollout.weights) == STEPS * (2 if memory else 1) and rollout.weights[-STEPS:].all()
        for t, column in zip(*np.nonzero(rollout.weights), strict=True):
            stack = rollout.frames[0][rollout.states[0][t, column], column]
            np.testing.assert_array_equal(stack, truth[rollout.rewards[t, column, 0]])
        assert not memory or np.array_equal(rollout.memory[0], rollout.rewards[0])
        burned_in += rollout.weights[0].sum()
    assert burned_in > (600 if resumes else 800)


def test_each_frame_is_stored_once_and_the_memory_is_known():
    spec = Spec(spaces.Box(0, 255, (4, 84, 84), np.uint8), spaces.Discrete(2), stack_padding="zeros")
    replay = make_replay(spec, replay_size=10_000)
    stored = sum(array.nbytes for array in tree.flatten(replay._slots))
    assert 10_000 * 84 * 84 < stored < replay.bytes < 1.01 * 10_000 * 84 * 84
    with pytest.raises(UsageError, match=r"replay_size 1,000,000,000,000 needs [\d,.]+ GB"):
        make_replay(spec, replay_size=1e12)


def test_sampling_follows_priorities_and_importance_weights_undo_that():
    spec = Spec(spaces.Box(0, 1, (1,)), spaces.Discrete(2))
    replay = make_replay(spec)
    rollout = blank(spec, STEPS, 4, 1, 0)
    rollout.weights[:, :3] = 1
    replay.add(fragment_of(rollout))
    replay.reprioritise(np.arange(3), np.array([1.0, 4.0, 25.0]), 0.5)
    sample = replay.sample_by_priority(20_000, np.random.default_rng(0), 1)
    np.testing.assert_allclose(
        np.bincount(sample.slots, minlength=4) / 20_000, [1 / 8, 2 / 8, 5 / 8, 0], atol=0.01
    )
    np.testing.assert_allclose(sample.importance, 1 / np.array([1, 2, 5])[sample.slots], rtol=1e-5)

    replay.add(fragment_of(rollout))
    newest = np.bincount(replay.sample_by_priority(20_000, np.random.default_rng(1), 1).slots)
    assert newest[4] == pytest.approx(newest[2], rel=0.1)


def test_recency_favours_new_unrolls_and_never_draws_padding():
    spec = Spec(spaces.Box(0, 1, (1,)), spaces.Discrete(2))
    replay, rollout = make_replay(spec, replay_size=400), blank(spec, STEPS, 50, 1, 0)
    rollout.weights[:, 1:] = 1
    for _ in range(3):
        replay.add(fragment_of(rollout))
    for recency, share_of_newest_quarter in ((0, 0.25), (1, 0.5)):
        slots = replay.sample_by_age(20_000, np.random.default_rng(0), recency).slots
        assert np.mean((slots >= 25) & (slots < 50)) == pytest.approx(share_of_newest_quarter, abs=0.015)
        assert (slots % 50).all()


@pytest.mark.parametrize("capacity", [5, 3000, 700_000])
def test_the_sum_tree_draws_in_proportion_at_any_depth_and_never_a_zero(capacity):
    priorities, indices = SumTree(capacity), np.array([0, 1, capacity // 2, capacity - 1])
    priorities[np.arange(capacity)] = 1e12
    priorities[np.arange(capacity)] = 0
    priorities[indices] = np.array([1e-9, 2e-9, 3e-9, 4e-9])
    drawn, counts = np.unique(priorities.draw(40_000, np.random.default_rng(0)), return_counts=True)
    assert drawn.tolist() == indices.tolist()
    np.testing.assert_allclose(counts / 40_000, [0.1, 0.2, 0.3, 0.4], atol=0.01)
    assert len(priorities._levels[-1]) <= 2048 and len(priorities._levels) <= 4
