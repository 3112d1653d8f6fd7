"""Several learners, and aggregators."""

import dataclasses
import re
import urllib.request

import numpy as np
import pytest
from running import training

import greenroom
from greenroom.core.errors import UsageError
from greenroom.learner.consensus import Contribution, Shared, averaged
from greenroom.learner.sources.replay_segments import Segment
from greenroom.learner.trainer import Trainer
from greenroom.run import jobs
from greenroom.run.slots import Slot, to_rebalance

SMALL = {
    "hidden": [16],
    "num_envs": 8,
    "unroll_length": 8,
    "epochs": 2,
    "minibatches": 2,
    "learning_rate": 0.01,
}
FLAGS = [
    "--num-envs",
    8,
    "--unroll-length",
    16,
    "--no-dashboard",
    "--steps",
    1e9,
    "--checkpoint-seconds",
    600,
]


def test_a_seed_gives_the_same_weights_through_aggregators_as_in_one_process(train, monkeypatch):
    sizes = SMALL | {"steps": 4000, "actors": 4, "learners": 2, "batch_envs": 4, "dashboard": False}
    on_ray = train("envs:Matching-v0", serial=False, aggregate=True, **sizes)
    states, update = {}, Trainer._update

    def watched(self, *arguments):
        (learner,) = self._learners
        state = learner.save()
        parts = [state[name] for name in state if name.startswith("weights/")]
        states.setdefault(self._counters.updates, []).append(np.concatenate(parts))
        return update(self, *arguments)

    monkeypatch.setattr(Trainer, "_update", watched)
    serial = train("envs:Matching-v0", **sizes)
    np.testing.assert_array_equal(on_ray.policy.weights.vector, serial.policy.weights.vector)
    assert len(states) > 100 and all(np.array_equal(*pair) for pair in list(states.values())[:-1])
    assert serial.history[-1]["return_mean"] > 3.5


def test_replay_is_sharded_and_a_run_resumes_with_any_number_of_learners(train):
    sizes = {"algo": "dqn", "hidden": [16], "discount": 0.5, "learning_rate": 0.01, "replay_start": 500}
    result = train("envs:Matching-v0", learners=2, steps=6000, **sizes)
    assert greenroom.evaluate(result.run_dir, episodes=50)["return_mean"] >= 3.9
    for learners, shards in ((2, {"_0of2", "_1of2"}), (1, {""})):
        result = greenroom.resume(
            result.run_dir, learners=learners, steps=result.history[-1]["env_steps"] + 500
        )
        assert {path.name[8:].partition("-")[0] for path in (result.run_dir / "replay").iterdir()} == shards
        # A learner may have had a batch ready when the run ended.
        assert 0 <= result.history[-1]["replay_steps"] - result.history[-1]["env_steps"] < 500
    assert greenroom.evaluate(result.run_dir, episodes=50)["return_mean"] >= 3.9


def test_a_dealt_segment_keeps_the_links_within_it_and_cuts_the_others():
    segment = Segment(10, np.arange(8, 16), [np.arange(8)])
    first, second = (part.moved_to(100) for part in segment.split(2))
    assert first.previous.tolist() == second.previous.tolist() == [-1, -1, 100, 101]
    assert second.arrays[0].tolist() == [4, 5, 6, 7]


def test_only_finite_updates_are_averaged():
    def contribution(weight, metrics, scale):
        shared = [Shared(np.float32([weight, 0.1]), [np.array(scale, float)])]
        return Contribution(0, {0: metrics}, [], None, [], [], {}, shared)

    made = [contribution(1, [], [2, 4, 1]), contribution(9, None, [2, 4, 5]), contribution(2, [], [5, 7, 3])]
    ((vector, (scale,)),) = averaged(made)
    assert vector.tolist() == np.float32([1.5, 0.1]).tolist() and scale.tolist() == [3, 5, 5]


def test_a_learner_without_actors_borrows_one_and_gives_it_back():
    slots = [Slot(index, index % 2, stage="placing" if index % 2 else "working") for index in range(4)]
    lent, learner = to_rebalance(slots, 2)
    assert learner == 1 and lent.index % 2 == 0
    lent.learner = 1
    assert to_rebalance(slots, 2) is None
    slots = [dataclasses.replace(slot, stage="working") for slot in slots]
    assert to_rebalance(slots, 2) == (slots[lent.index], 0)


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"actors": 3, "learners": 2}, r"actors \(3\) must be a multiple of learners \(2\)"),
        ({"actors": 4, "num_envs": 8, "batch_envs": 3}, r"batch_envs \(3\) must be a multiple of .* \(2\)"),
        ({"num_envs": 8, "batch_envs": 16}, "cannot be more than num_envs"),
        ({"actors": 0, "grpc_port": 0, "learners": 2}, "learners must be 1"),
    ],
)
def test_shares_that_do_not_divide_are_refused(given, complaint):
    with pytest.raises(UsageError, match=complaint):
        jobs.new({"env": "CartPole-v1", "serial": True} | given)


@pytest.mark.long
def test_a_run_outlives_an_aggregator_and_a_second_learner_and_no_counter_falls(tmp_path):
    def learns_again(**restarts):
        expected = {"actor": 0, "server": 0, "aggregator": 0, "learner": 0} | restarts
        record = run.next_record(lambda record: record["restarts"] == expected and record["live_actors"] == 2)
        return run.next_record(lambda later: later["updates"] > record["updates"] + 5)

    def counters():
        with urllib.request.urlopen(run.endpoints()["metrics"]) as answer:
            return {
                name: float(value)
                for name, value in re.findall(r"(?m)^(\w+_total.*) (\S+)$", answer.read().decode())
            }

    flags = [*FLAGS, "--actors", 2, "--learners", 2, "--aggregate"]
    with training(tmp_path, "--env", "CartPole-v1", *flags) as run:
        learns_again()
        run.parts("Aggregator")[0].kill()
        learns_again(aggregator=1)
        run.parts("ParameterServer")[0].kill()
        learns_again(aggregator=1, server=1)
        before = counters()
        max(run.parts("Learner"), key=lambda process: process.pid).kill()
        run.next_record(lambda record: record["restarts"]["learner"])
        after = counters()
        assert len(before) > 10 and all(after[name] >= value for name, value in before.items())
        learns_again(aggregator=1, server=1, learner=1)
        assert "Going on from the checkpoint at 0 steps" in run.output and len(run.parts("Learner")) == 2
