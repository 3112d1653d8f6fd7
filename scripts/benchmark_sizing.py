"""Prints docs/sizing.md's tables: what each worker spends on a rollout, and what one learner can take in.

One process stands in for all the nodes, and answers each request at once with a recorded rollout. It shares
the machine with the learner, so the limits come from each worker's own CPU time, not from the clock.
"""

import argparse
import contextlib
import functools
import itertools
import operator
import pickle
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tree

from greenroom.actors.actor import Actor
from greenroom.aggregator import Aggregator
from greenroom.core.bundle import Bundle
from greenroom.core.messages import Deliver, Weights
from greenroom.core.rollout import Fragment
from greenroom.job import Job
from greenroom.learner.consensus import Contribution, Peers
from greenroom.learner.trainer import Trainer
from greenroom.parameter_server import ParameterServer, Relay, Requests
from greenroom.placement.base import Placement, Worker
from greenroom.placement.ray_placement import OnRay
from greenroom.run import jobs, workers

ACTORS_ON_A_NODE, LEARNERS, LARGEST_FLEET = 32, 8, 10_000
WARM_UP_UPDATES, FEWEST_UPDATES, FEWEST_SECONDS = 3, 4, 3.0


class Workload(NamedTuple):
    name: str
    env: str
    algo: str
    envs_per_actor: int
    unroll_length: int

    def job(self, actors: int, **settings: Any) -> Job:
        given = {"env": self.env, "algo": self.algo, "unroll_length": self.unroll_length, "steps": 10**12}
        given |= {"actors": actors, "num_envs": actors * self.envs_per_actor, "dashboard": False}
        # As for a cluster, where this machine's memory sets no limit.
        job = jobs.new(given | settings | {"address": "auto"})
        return job._replace(config=job.config.model_copy(update={"address": None}))


WORKLOADS = (
    Workload("CartPole", "CartPole-v1", "ppo", 16, 32),
    Workload("Pong", "ALE/Pong-v5", "impala", 4, 16),
)


class Mark(NamedTuple):
    clock: float
    cpu: float
    version: int


class Clocked:
    """A worker that tells its CPU time."""

    def __init__(self, build: Callable[..., Any], *arguments: Any) -> None:
        self._worker = build(*arguments)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._worker, name)

    def mark(self) -> Mark:
        version = self._worker.weights().version if isinstance(self._worker, Trainer) else 0
        return Mark(time.perf_counter(), time.process_time(), version)


def instant_trainer(job: Job, rank: int = 0) -> Trainer:
    """The real one, but for the compiled update."""
    trainer = workers.trainer(job, None, rank)
    from greenroom.learner.learner import Result

    trainer._learners[0].update = lambda *_: Result(np.zeros(1), np.zeros(0))
    return trainer


class StandIn:
    """For actors, and for whole nodes."""

    def __init__(self, fragment: Fragment, deliver: Callable[..., None]) -> None:
        self._fragment, self._deliver = fragment, deliver
        self._full, self._versions = Bundle.of([(fragment, 0)] * ACTORS_ON_A_NODE), dict[int, int]()

    def sample(self, actor: int, weights: Weights, generation: int, step_limit: float) -> None:
        self._deliver(self._fragment._replace(actor=actor, version=weights.version), generation)

    def serve(self, *_: Any) -> None:
        pass

    def publish(self, node: int, weights: Weights | None, requests: Requests) -> None:
        version = self._versions[node] = weights.version if weights else self._versions.get(node, 0)
        by_actor = [list(own) for _, own in itertools.groupby(requests, lambda request: request[0])]
        for turn in itertools.zip_longest(*by_actor):
            light = [
                (
                    pickle.loads(pickle.dumps(self._full.deliveries[0][0]))._replace(
                        actor=actor, version=version
                    ),
                    generation,
                )
                for actor, generation, _ in filter(None, turn)
            ]
            rollouts = tree.map_structure(operator.itemgetter(slice(len(light))), self._full.rollouts)
            self._deliver(Bundle(rollouts, light))


def record(workload: Workload) -> tuple[Fragment, Weights, float]:
    """A real actor's fragment, the weights that it is sent, and its CPU time."""
    job, sent = workload.job(8), []
    trainer, actor = workers.trainer(job, None), Actor(job.recipe, job.config, 0)
    actor.load(trainer.introduce().graphs)
    trainer.join([], lambda weights, _: sent.append(weights))
    collected = [(actor.collect(sent[0]), time.process_time()) for _ in range(12)]
    actor.close()
    seconds = statistics.median(b - a for (_, a), (_, b) in itertools.pairwise(collected))
    return collected[-1][0], sent[0], seconds


@contextlib.contextmanager
def starting(placement: Placement) -> Iterator[Callable[..., Worker]]:
    with contextlib.ExitStack() as stack:

        def start(role: Any, *recipe: Any) -> Worker:
            worker = placement.start(role, 0, Clocked, *recipe)
            stack.callback(worker.end)
            return worker

        yield start


def for_each_update(learner: Worker, other: Worker, *watched: Worker) -> tuple[Mark, Mark]:
    """Two workers' time, between two moments that are whole updates apart."""

    def at(version: int, clock: float = 0) -> list[Mark]:
        while (mark := learner.request(Clocked.mark).result()).version < version or mark.clock < clock:
            for worker in (learner, other, *watched):
                worker.health().result()
            time.sleep(0.5)
        return [mark, other.request(Clocked.mark).result()]

    first = at(WARM_UP_UPDATES)
    last = at(first[0].version + 3 * FEWEST_UPDATES, first[0].clock + FEWEST_SECONDS)
    updates = last[0].version - first[0].version
    return tuple(
        Mark((b.clock - a.clock) / updates, (b.cpu - a.cpu) / updates, updates)
        for a, b in zip(first, last, strict=True)
    )


def feed(
    placement: Placement, workload: Workload, fragment: Fragment, actors: int, nodes: int
) -> tuple[Mark, Mark]:
    """The time of the learner and of the parameter server. With 0 nodes there are no aggregators."""
    with starting(placement) as start:
        learner, server = (
            start("learner", instant_trainer, workload.job(actors)),
            start("server", ParameterServer, placement.store),
        )
        deliver = learner.teller(Trainer.receive_bundle if nodes else Trainer.receive)
        stand_in = start("actor", StandIn, fragment, deliver)
        for actor in range(actors):
            if nodes:
                publish = functools.partial(stand_in.teller(StandIn.publish), actor % nodes)
                relay = Relay(str(actor % nodes), stand_in.teller(StandIn.serve), publish)
                server.tell(ParameterServer.connect_through, relay, actor, None, 0)
            else:
                server.tell(
                    ParameterServer.connect, actor, functools.partial(stand_in.teller(StandIn.sample), actor)
                )
        server.health().result()
        learner.tell(Trainer.join, range(actors), server.teller(ParameterServer.publish))
        return for_each_update(learner, server, stand_in)


def aggregator_seconds(placement: Placement, workload: Workload, fragment: Fragment) -> float:
    """A real one's CPU time for a rollout."""
    with starting(placement) as start:
        learner = start("learner", instant_trainer, workload.job(ACTORS_ON_A_NODE))
        aggregator = start(
            "aggregator", Aggregator, placement.store, [learner.teller(Trainer.receive_bundle)], None
        )
        deliver: Deliver = aggregator.teller(Aggregator.receive)
        stand_in = start("actor", StandIn, fragment, deliver)
        for actor in range(ACTORS_ON_A_NODE):
            aggregator.tell(
                Aggregator.serve, actor, functools.partial(stand_in.teller(StandIn.sample), actor), 0
            )
        aggregator.health().result()
        learner.tell(Trainer.join, range(ACTORS_ON_A_NODE), aggregator.teller(Aggregator.publish))
        return for_each_update(learner, aggregator, stand_in)[1].cpu / ACTORS_ON_A_NODE


def consensus_seconds(workload: Workload, fragment: Fragment) -> float:
    """What the first learner spends on all contributions to an update of the largest fleet."""
    job, made, requests = workload.job(LARGEST_FLEET, learners=LEARNERS), list[Contribution](), []
    other, first = instant_trainer(job, 1), instant_trainer(job)
    other.meet(Peers(made.append, ()))
    other.join(range(LARGEST_FLEET // LEARNERS), lambda _, asked: requests.extend(asked))
    stand_in = StandIn(fragment, other.receive_bundle)
    once = list({request.actor: request for request in requests}.values())
    for start in range(0, len(once), ACTORS_ON_A_NODE):
        stand_in.publish(0, None, once[start : start + ACTORS_ON_A_NODE])
    messages, seconds = [pickle.dumps(made[0]._replace(rank=rank)) for rank in range(LEARNERS)], []
    first.join([], lambda *published: pickle.dumps(published))
    for _ in range(FEWEST_UPDATES):
        began = time.process_time()
        for message in messages:
            first.gather(pickle.loads(message))
        seconds.append(time.process_time() - began)
    return statistics.median(seconds)


def print_table(rows: Sequence[dict[str, str]]) -> None:
    lines = [rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    print(*(f"| {' | '.join(line)} |" for line in lines), "", sep="\n", flush=True)


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.{2 if seconds < 0.01 else 0}f} ms"


def main(actors: int, node_counts: Sequence[int]) -> None:
    recordings = {workload: record(workload) for workload in WORKLOADS}
    costs, limits = [], []
    with contextlib.closing(OnRay(WORKLOADS[0].job(1).config, "sizing")) as placement:
        for workload, (fragment, weights, actor_seconds) in recordings.items():
            steps, size = fragment.rollout.weights.size, len(pickle.dumps(fragment))
            costs.append(
                {
                    "Workload": f"{workload.name}, {workload.algo}",
                    "Steps": f"{workload.envs_per_actor} × {workload.unroll_length}",
                    "Size": f"{size / 1e3:,.0f} kB",
                    "Acting weights": f"{weights.vector.nbytes / 1e3:,.0f} kB",
                    "Actor": milliseconds(actor_seconds),
                    "Aggregator": milliseconds(aggregator_seconds(placement, workload, fragment)),
                    "Consensus": milliseconds(consensus_seconds(workload, fragment) / LARGEST_FLEET),
                }
            )
            for nodes in node_counts:
                learner, server = feed(placement, workload, fragment, actors, nodes)
                busiest = max(learner.cpu, server.cpu) / actors
                limits.append(
                    {
                        "Workload": workload.name,
                        "Aggregators": f"{nodes or 'none'}",
                        "Server, for a version": milliseconds(server.cpu),
                        "Learner, for a rollout": f"{1e3 * learner.cpu / actors:.3f} ms",
                        "Limit, steps/s": f"{round(steps / busiest, -3):,.0f}",
                        "Inflow at the limit": f"{size / busiest / 1e6:,.0f} MB/s",
                        "Steps/s by the clock": f"{round(steps * actors / learner.clock, -3):,.0f}",
                    }
                )
    print_table(costs)
    print_table(limits)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--actors", type=int, default=1000, help="How many to stand in for.")
    parser.add_argument("--nodes", type=int, nargs="+", default=[32, 0], help="0 is without aggregators.")
    options = parser.parse_args()
    main(options.actors, options.nodes)
