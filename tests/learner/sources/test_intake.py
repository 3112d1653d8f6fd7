from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from greenroom.core.config import Config
from greenroom.learner.sources import intake


class World:
    """Actors that answer their orders in turn, at moments that the test picks."""

    def __init__(self, actors, mode, lag, **given):
        self.intake = intake.start(
            Config(env="x", actors=actors, num_envs=actors, mode=mode, lag=lag, **given)
        )
        self.inboxes = [[] for _ in range(actors)]
        self.version, self.batches = 0, []
        self.intake.join(range(actors))
        self.advance()

    def advance(self):
        while batch := self.intake.take_batch(self.version):
            self.batches.append([(fragment.actor, self.version - fragment.version) for fragment in batch])
            self.version += 1
            self.request()
        self.request()

    def join(self, actor):
        self.intake.join([actor])

    def leave(self, actor):
        self.intake.leave(actor)

    def request(self):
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
        getattr(world, event)(actor)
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


@given(turns, st.integers(0, 2))
def test_actors_take_turns_in_a_lockstep_batch_that_is_narrower_than_they_are(turns, lag):
    world, in_order = (World(3, "lockstep", lag, batch_envs=2) for _ in range(2))
    for actor in turns + [0, 1, 2] * 4:
        world.deliver(actor)
    for actor in [0, 1, 2] * 220:
        in_order.deliver(actor)
    assert world.batches == in_order.batches[: len(world.batches)]
    assert [[actor for actor, _ in batch] for batch in world.batches[:4]] == [[0, 1], [0, 2], [1, 2], [0, 1]]
    assert (
        max(age for batch in world.batches for _, age in batch)
        <= Config(num_envs=3, batch_envs=2, lag=lag).lag_limit
    )


@given(turns, st.integers(0, 2))
def test_a_lockstep_update_of_several_batches_does_not_depend_on_timing(turns, lag):
    world = World(3, "lockstep", lag, batches_per_update=2)
    for actor in turns + [0, 1, 2] * 8:
        world.deliver(actor)
    assert len(world.batches) >= 4
    for number, batch in enumerate(world.batches):
        assert batch == [(actor, min(number, lag)) for actor in range(3)] * 2


@given(turns, st.integers(0, 4))
def test_one_actor_can_fill_an_async_update_of_several_batches(turns, lag):
    world = World(3, "async", lag, batches_per_update=4)
    for actor in turns:
        world.deliver(actor)
    before = len(world.batches)
    for _ in range(40):
        world.deliver(0)
    assert len(world.batches) >= before + 2
    assert all(len(batch) == 12 and max(age for _, age in batch) <= lag for batch in world.batches)


def test_the_requests_for_an_update_go_out_together():
    world, open_requests = World(1, "async", 4, batches_per_update=4), []
    for _ in range(8):
        world.deliver(0)
        open_requests.append(len(world.inboxes[0]))
    assert open_requests == [7, 6, 5, 8] * 2 and not world.intake.dropped_steps


def test_an_async_learner_that_waits_for_its_peers_stops_asking():
    world = World(3, "async", 4)
    world.advance = world.request
    for actor in [0, 1, 2] * 20:
        world.deliver(actor)
    assert not any(world.inboxes) and world.intake.waiting_steps <= 3 + 2 * 3


@given(st.lists(st.integers(0, 15), min_size=64, max_size=200))
def test_with_aggregators_async_requests_go_out_together_and_the_run_never_stalls(picks):
    world = World(16, "async", 4, aggregate=True)
    for pick in picks:
        asked = [actor for actor, inbox in enumerate(world.inboxes) if inbox]
        left, version = sum(map(len, world.inboxes)) - 1, world.version
        world.deliver(asked[pick % len(asked)])
        assert world.version > version or sum(map(len, world.inboxes)) - left not in (1, 2, 3)
    assert world.version >= 3
