"""Prints docs/sizing.md's tables: the cost of a rollout and a broadcast, and what one learner can take in.

One process stands in for all the actors, and answers each request at once with a recorded rollout. It shares
the machine with the learner, so the limits come from each worker's own CPU time, not from the clock.
"""

import argparse
import contextlib
import functools
import itertools
import pickle
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from greenroom.actors.actor import Actor
from greenroom.core import rollout
from greenroom.core.messages import Deliver, Publish, SampleRequest, Weights
from greenroom.core.rollout import Fragment
from greenroom.job import Job
from greenroom.learner.sources import intake
from greenroom.learner.trainer import Trainer
from greenroom.parameter_server import ParameterServer
from greenroom.placement.base import Placement, Worker
from greenroom.placement.ray_placement import OnRay
from greenroom.run import jobs, workers

ACTORS_IN_A_SMALL_BATCH = 8
WARM_UP_UPDATES, FEWEST_UPDATES, FEWEST_SECONDS = 2, 3, 4.0


class Workload(NamedTuple):
    name: str
    env: str
    algo: str
    envs_per_actor: int
    unroll_length: int
    learns_at_scale: bool  # A CPU would need minutes for an update on the images of 1,000 actors.

    def job(self, actors: int) -> Job:
        given = {"env": self.env, "algo": self.algo, "unroll_length": self.unroll_length, "steps": 10**12}
        given |= {"actors": actors, "num_envs": actors * self.envs_per_actor, "dashboard": False}
        # As for a cluster, where this machine's memory sets no limit.
        job = jobs.new(given | {"address": "auto"})
        return job._replace(config=job.config.model_copy(update={"address": None}))


WORKLOADS = (
    Workload("CartPole", "CartPole-v1", "ppo", 16, 32, learns_at_scale=True),
    Workload("Pong", "ALE/Pong-v5", "impala", 4, 16, learns_at_scale=False),
)


class Recording(NamedTuple):
    fragment: Fragment
    weights: Weights
    actor_seconds: float
    learner_seconds: float


class Mark(NamedTuple):
    clock: float
    cpu: float

    @classmethod
    def now(cls) -> "Mark":
        return cls(time.perf_counter(), time.process_time())


class StandIn:
    def __init__(self, fragment: Fragment, deliver: Deliver) -> None:
        self._fragment, self._deliver = fragment, deliver

    def sample(self, actor: int, weights: Weights, generation: int, step_limit: float) -> None:
        self._deliver(self._fragment._replace(actor=actor, version=weights.version), generation)


class InstantTrainer:
    """Takes rollouts in, lays them into batches and hands out weights, as if an update took no time."""

    def __init__(self, job: Job, weights: Weights) -> None:
        self._intake, self._weights = intake.start(job.config), weights._replace(version=0)

    def join(self, actors: Sequence[int], publish: Publish) -> None:
        self._publish = publish
        for actor in actors:
            self._intake.join(actor)
        publish(self._weights, self._intake.take_requests(10**12, 0))

    def receive(self, fragment: Fragment, generation: int) -> None:
        self._intake.add(fragment, generation, self._weights.version)
        if batch := self._intake.take_batch():
            rollout.join([fragment.rollout for fragment in batch])
            self._weights = self._weights._replace(version=self._weights.version + 1)
        self._publish(self._weights if batch else None, self._intake.take_requests(10**12, 0))


class Marking:
    """Notes the time at each new version of the weights, and passes it on."""

    def __init__(self, publish: Publish) -> None:
        self._publish = publish
        self.noted: list[Mark] = []

    def __call__(self, weights: Weights | None, requests: Sequence[SampleRequest]) -> None:
        if weights is not None:
            self.noted.append(Mark.now())
        self._publish(weights, requests)


class MarkedServer(ParameterServer):
    def __init__(self, store: Callable[[Weights], Any]) -> None:
        super().__init__(store)
        self.publish = Marking(self.publish)

    def marks(self) -> list[Mark]:
        return self.publish.noted


class MarkedLearner:
    def __init__(self, build: Callable[..., Any], *arguments: Any) -> None:
        self._trainer = build(*arguments)
        self.receive = self._trainer.receive

    def join(self, actors: Sequence[int], publish: Publish) -> None:
        self._marking = Marking(publish)
        self._trainer.join(actors, self._marking)

    def marks(self) -> list[Mark]:
        return self._marking.noted


def record(workload: Workload) -> Recording:
    """Times a real actor and a real learner, with nothing between them."""
    job = workload.job(ACTORS_IN_A_SMALL_BATCH)
    trainer, actor = workers.trainer(job, None), Actor(job.recipe, job.config, 0)
    actor.load(trainer.introduce()[0])
    weights = trainer.weights()
    collections = [(actor.collect(weights), time.process_time()) for _ in range(12)]
    actor.close()
    fragment = collections[-1][0]
    actor_seconds = statistics.median(b - a for (_, a), (_, b) in itertools.pairwise(collections))

    open_requests: list[SampleRequest] = []
    marking = Marking(lambda _, requests: open_requests.extend(requests))
    trainer.join(range(ACTORS_IN_A_SMALL_BATCH), marking)
    stand_in = StandIn(fragment, trainer.receive)
    while not is_enough(marking.noted):
        index, *request = open_requests.pop(0)
        stand_in.sample(index, Weights(len(marking.noted) - 1, weights.vector), *request)
    return Recording(
        fragment, weights, actor_seconds, per_update(marking.noted).cpu / ACTORS_IN_A_SMALL_BATCH
    )


def feed(placement: Placement, workload: Workload, recording: Recording, actors: int) -> list[Mark]:
    """The time of one update in the learner, and in the parameter server."""
    job = workload.job(actors)
    recipe = (
        (workers.trainer, job, None) if workload.learns_at_scale else (InstantTrainer, job, recording.weights)
    )
    with contextlib.ExitStack() as stack:

        def start(*arguments: Any) -> Worker:
            worker = placement.start(*arguments)
            stack.callback(worker.end)
            return worker

        learner = start("learner", 0, MarkedLearner, *recipe)
        server = start("server", 0, MarkedServer, placement.store)
        stand_in = start("actor", 0, StandIn, recording.fragment, learner.teller(Trainer.receive))
        for actor in range(actors):
            server.request(
                ParameterServer.connect,
                actor,
                functools.partial(stand_in.teller(StandIn.sample), actor),
                None,
            ).result()
        learner.request(MarkedLearner.join, range(actors), server.teller(ParameterServer.publish)).result()
        while not is_enough(server.request(MarkedServer.marks).result()):
            for worker in (learner, stand_in):
                worker.health().result()
            time.sleep(1)
        marks = learner.request(MarkedLearner.marks), server.request(MarkedServer.marks)
        return [per_update(answer.result()) for answer in marks]


def is_enough(marks: Sequence[Mark]) -> bool:
    timed = marks[WARM_UP_UPDATES:]
    return len(timed) > FEWEST_UPDATES and timed[-1].clock - timed[0].clock >= FEWEST_SECONDS


def per_update(marks: Sequence[Mark]) -> Mark:
    first, *later = marks[WARM_UP_UPDATES:]
    return Mark(*((end - start) / len(later) for start, end in zip(first, later[-1], strict=True)))


def print_table(title: str, rows: Sequence[dict[str, str]]) -> None:
    lines = [rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    print(f"## {title}\n", *(f"| {' | '.join(line)} |" for line in lines), "", sep="\n")


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.{2 if seconds < 0.01 else 0}f} ms"


def main(fleets: Sequence[int]) -> None:
    recordings = {workload: record(workload) for workload in WORKLOADS}
    rollouts, broadcasts, limits = [], [], []
    with contextlib.closing(OnRay(WORKLOADS[0].job(1).config, "sizing")) as placement:
        for workload, recording in recordings.items():
            steps, size = recording.fragment.rollout.weights.size, len(pickle.dumps(recording.fragment))
            rollouts.append(
                {
                    "Workload": f"{workload.name}, {workload.algo}",
                    "Steps": f"{workload.envs_per_actor} × {workload.unroll_length}",
                    "Size": f"{size / 1e3:,.0f} kB",
                    "Bytes a step": f"{size / steps:,.0f}",
                    "Actor CPU": milliseconds(recording.actor_seconds),
                    "Learner CPU": milliseconds(recording.learner_seconds),
                }
            )
            for actors in fleets:
                learner, server = feed(placement, workload, recording, actors)
                busiest = max(learner.cpu, server.cpu) / actors
                broadcasts.append(
                    {
                        "Workload": workload.name,
                        "Actors": f"{actors:,}",
                        "Weights": f"{recording.weights.vector.nbytes / 1e3:,.0f} kB",
                        "Server CPU for a version": milliseconds(server.cpu),
                        "For each actor": milliseconds(server.cpu / actors),
                    }
                )
                limits.append(
                    {
                        "Workload": workload.name + ", no update" * (not workload.learns_at_scale),
                        "Actors": f"{actors:,}",
                        "Rollouts/s, measured": f"{actors / learner.clock:,.0f}",
                        "Learner CPU for a rollout": milliseconds(learner.cpu / actors),
                        "Limit, steps/s": f"{round(steps / busiest, -3):,.0f}",
                        "Inflow at the limit": f"{size / busiest / 1e6:,.0f} MB/s",
                        "Limit for each actor": f"{steps / busiest / actors:,.0f} steps/s",
                    }
                )
    print_table("One rollout", rollouts)
    print_table("One broadcast", broadcasts)
    print_table("What one learner takes in", limits)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--actors", type=int, nargs="+", default=[100, 1000], help="how many to stand in for")
    main(parser.parse_args().actors)
