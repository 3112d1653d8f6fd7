from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from greenroom.core.config import Config
from greenroom.learner.sources import intake


class World:
    """Actors that answer their orders in turn, at moments that the test picks."""

    def __init__(self, actors, mode, lag):
        self.intake = intake.start(Config(env="x", actors=actors, mode=mode, lag=lag))
        self.inboxes = [[] for _ in range(actors)]
        self.version, self.batches = 0, []
        for actor in range(actors):
            self.intake.join(actor)
        self.advance()

    def advance(self):
        while batch := self.intake.take_batch():
            self.batches.append([(fragment.actor, self.version - fragment.version) for fragment in batch])
            self.version += 1
        for actor, generation, _ in self.intake.take_requests(10**6, 0):
            self.inboxes[actor].append((generation, self.version))

    def deliver(self, actor):
        if self.inboxes[actor]:
            generation, version = self.inboxes[actor].pop(0)
            fragment = SimpleNamespace(actor=actor, version=version, steps=np.ones(1))
            self.intake.add(fragment, generation, self.version)
            self.advance()


turns = st.lists(st.integers(0, 2), min_size=30, max_size=200)


@given(turns, st.integers(0, 2))
def test_lockstep_batches_do_not_depend_on_timing(turns, lag):
    world = World(3, "lockstep", lag)
    for actor in turns + [0, 1, 2] * 4:
        world.deliver(actor)
    assert len(world.batches) >= 4
    for number, batch in enumerate(world.batches):
        assert batch == [(actor, min(number, lag)) for actor in range(3)]


@given(turns, st.integers(0, 4))
def test_async_batches_keep_their_width_and_the_bound_on_lag(turns, lag):
    world = World(3, "async", lag)
    for actor in turns + [0] * 12:
        world.deliver(actor)
    assert world.batches
    assert all(len(batch) == 3 and max(age for _, age in batch) <= lag for batch in world.batches)


@given(
    st.lists(
        st.tuples(st.sampled_from(["deliver"] * 4 + ["leave", "join"]), st.integers(0, 2)), max_size=150
    ),
    st.sampled_from([("lockstep", 0), ("lockstep", 1), ("async", 4)]),
)
def test_actors_come_and_go_without_a_stall_or_a_growing_backlog(events, mode_and_lag):
    world = World(3, *mode_and_lag)
    for event, actor in [*events, ("join", 0)]:
        (world.deliver if event == "deliver" else getattr(world.intake, event))(actor)
        world.advance()
    for _ in range(200):
        for actor in range(3):
            world.deliver(actor)
    before = len(world.batches)
    for _ in range(9):
        for actor in range(3):
            world.deliver(actor)
    assert len(world.batches) >= before + 3
    assert sum(map(len, world.inboxes)) + len(world.intake._waiting) <= 8
    assert all(len(batch) == 3 for batch in world.batches)
