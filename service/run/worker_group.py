"""The learners, routes and actors of a run: starts them, and replaces those that fail."""

import concurrent.futures
import contextlib
import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Concatenate

from greenroom.core.errors import GreenroomError, RunError, UsageError
from greenroom.core.messages import EnvCall
from greenroom.core.metric_names import Record
from greenroom.job import Job
from greenroom.learner.checkpoints import Checkpoint
from greenroom.learner.consensus import Peers
from greenroom.learner.tally import Pace
from greenroom.learner.trainer import Trainer
from greenroom.placement.base import Placement, Worker, WorkerDied
from greenroom.rpc.gateway import Gateway
from greenroom.run import workers
from greenroom.run.evaluator import Evaluations, Evaluator
from greenroom.run.routes import Routes
from greenroom.run.slots import SECONDS_TO_CLOSE, Closable, Sampler, Slot, to_rebalance
from greenroom.run.watching import SECONDS_BETWEEN_CHECKS, SHORTEST_HANG_SECONDS, Watched, hang_seconds

SECONDS_FOR_LATECOMERS = 10.0
MOST_ACTOR_CHECKS_A_SECOND = 200
# A run that is ending waits for a worker this many times its longest silence so far, and at least this long.
ENDING_FACTOR, SHORTEST_ENDING_SECONDS = 4, 10.0


class WorkerGroup:
    """Lives as long as every learner. A new one starts from a checkpoint, so no actor keeps lost weights."""

    def __init__(
        self, placement: Placement, job: Job, say: Callable[[str], None], is_ending: Callable[[], object]
    ) -> None:
        self._placement, self.job, self._config = placement, job, job.config
        self._say, self._is_ending = say, is_ending
        self._slots = [
            Slot(index) for index in range(self._config.actors + (self._config.grpc_port is not None))
        ]
        self._learners: list[Worker[Trainer]] = []
        self._routes = Routes(placement, self._learners)
        self._last_staffed = self._next_check = time.monotonic()
        self._seconds_between_actor_checks = max(
            SECONDS_BETWEEN_CHECKS, len(self._slots) / MOST_ACTOR_CHECKS_A_SECOND
        )
        self._latecomers_due = math.inf
        self._pace = Pace()
        self.restarts = {"actor": 0, "server": 0} | (
            {"aggregator": 0} if self._config.has_aggregators else {}
        )
        self.gateway_address: str | None = None
        self.evaluations = Evaluations(
            job, self._start_evaluator, lambda or_newest: self.ask(Trainer.take_snapshot, or_newest), say
        )

    @property
    def live_actors(self) -> int:
        return sum(slot.stage == "working" for slot in self._slots[: self._config.actors])

    def assemble(self, checkpoint: Checkpoint | None) -> str:
        """Returns, with what the learner runs on, when enough actors are ready to begin."""
        config, self._learner_starts = self._config, checkpoint.progress["starts"] if checkpoint else 0
        for rank in range(config.learners):
            self._learners.append(
                self._placement.start("learner", rank, workers.trainer, self.job, checkpoint, rank)
            )
        self._watched = list(map(Watched, self._learners))
        for slot in self._slots:
            self._fill(slot)
        if concurrent.futures.wait([one.placing for one in self._learners], config.cluster_timeout).not_done:
            raise RunError(
                f"The cluster had no GPU or no room for a learner in {config.cluster_timeout:g} s."
            )
        self._introduction = self.ask(Trainer.introduce)
        leader, *others = self._learners
        peers = Peers(leader.teller(Trainer.gather), [other.teller(Trainer.agree) for other in others])
        for rank in range(config.learners) if others else ():
            self.ask_learner(rank, Trainer.meet, peers)

        self._last_staffed = time.monotonic()
        self._latecomers_due = self._last_staffed + SECONDS_FOR_LATECOMERS if config.address else math.inf
        self._tend_slots()
        while not self._may_begin():
            time.sleep(0.01)
            self._tend_slots()
        return self._introduction.device

    def begin(self) -> None:
        """A run with actors begins as they join."""
        if self._config.is_offline:
            self._learners[0].tell(Trainer.work_alone, self._learners[0].teller(Trainer.work_alone))

    def ask[**P, Answer](
        self, method: Callable[Concatenate[Trainer, P], Answer], *args: P.args, **kwargs: P.kwargs
    ) -> Answer:
        """The first learner's answer. Raises WorkerDied if it has died, or hangs."""
        return self.ask_learner(0, method, *args, **kwargs)

    def ask_learner[**P, Answer](
        self, rank: int, method: Callable[Concatenate[Trainer, P], Answer], *args: P.args, **kwargs: P.kwargs
    ) -> Answer:
        return self._await(self._learners[rank], self._learners[rank].request(method, *args, **kwargs))

    def evaluate(self) -> Record | None:
        """Gives the evaluator its turn. Returns the metrics of an evaluation that has ended."""
        if (scores := self.evaluations.poll()) and self.evaluations.snapshot:
            self.ask(Trainer.note_evaluation, scores, self.evaluations.snapshot.weights)
        return scores

    def call_env(self, call: EnvCall) -> list[Future[list[Any] | GreenroomError]]:
        """The answers of the actors that have a process. The others will get the call when they do."""
        calls = [
            (slot, slot.call_env(call))
            for slot in self._slots
            if slot.call_env and slot.stage not in ("empty", "closing")
        ]
        return [answer for slot, answer in calls if slot.stage != "placing"]

    def note_pace(self, pace: Pace) -> None:
        self._pace = pace
        for index in pace.heard:
            self._slots[index].since = time.monotonic()

    def tend(self) -> None:
        """Replaces what has failed and sets new actors to work. Raises a learner's error, or its death."""
        is_check_due = time.monotonic() >= self._next_check
        if is_check_due:
            self._next_check = time.monotonic() + SECONDS_BETWEEN_CHECKS
            self._check_learners_and_aggregators()
        self._tend_slots()
        joining = [slot for slot in self._slots if self._is_ready(slot)]
        try:
            if is_check_due:
                self._routes.server.check(SHORTEST_HANG_SECONDS)
            for connection in list(map(self._routes.open_way_down, joining)):
                self._await(self._routes.server.worker, connection)
        except WorkerDied as death:
            return self._replace_server(death)
        for rank, learner in enumerate(self._learners if joining else ()):
            learner.tell(
                Trainer.join, [slot.index for slot in joining if slot.learner == rank], self._routes.publish
            )
        for slot in joining:
            slot.stage = "working"
        if time.monotonic() > self._latecomers_due:
            self._latecomers_due = math.inf
            if missing := sum(slot.stage == "placing" for slot in self._slots):
                self._say(
                    f"Going on without {missing} of {len(self._slots)} actors, until the cluster has room."
                )

    def close(self) -> None:
        """Lets each environment finish its close(), unless its worker hangs in something else."""
        with contextlib.ExitStack() as stack:
            # That is how slow actors learn to give up their fragments.
            for worker in (*self._learners, *self._routes.workers):
                worker.end()
            holders: list[Worker[Closable] | None] = [slot.worker for slot in self._slots]
            closing = {}
            for holder in filter(None, [*holders, self.evaluations.evaluator]):
                stack.callback(holder.end)
                if holder.placing.done():
                    is_idle = holder.health()
                    closing[is_idle] = holder.request(Closable.close)
            idle = concurrent.futures.wait(closing, _ending_seconds(self._pace.longest_silence)).done
            concurrent.futures.wait([closing[health] for health in idle], SECONDS_TO_CLOSE)

    def _may_begin(self) -> bool:
        """In lockstep all actors begin together, so that a seed fixes the run, if there is room."""
        ready = list(map(self._is_ready, self._slots))
        is_patient = self._config.mode == "lockstep" and time.monotonic() < self._latecomers_due
        return all(ready) or (not is_patient and any(ready) and all(ready[self._config.actors :]))

    def _is_ready(self, slot: Slot) -> bool:
        return slot.stage == "ready" and self._routes.is_open(slot)

    @property
    def _learner_patience(self) -> float:
        slowest = self._pace.slowest_update
        return hang_seconds(self._config.learner_timeout, slowest, is_starting=not slowest)

    def _await[Answer](self, worker: Worker[object], answer: Future[Answer]) -> Answer:
        began, ending_since = time.monotonic(), math.inf
        while not concurrent.futures.wait([answer], 0.1).done:
            now = time.monotonic()
            ending_since = min(ending_since, now) if self._is_ending() else ending_since
            if now > min(
                began + self._learner_patience, ending_since + _ending_seconds(self._pace.slowest_update)
            ):
                raise WorkerDied(f"{worker.name} gave no answer in {now - began:.0f} s.")
        return answer.result()

    def _check_learners_and_aggregators(self) -> None:
        for watched in self._watched:
            watched.check(self._learner_patience)
        for other in self._learners[1:]:  # It raises any error from the thread of its updates.
            other.tell(Trainer.outcome)
        for node, fault in self._routes.remove_lost_aggregators({slot.node for slot in self._slots}).items():
            self._say(f"{fault} Starting another.")
            self.restarts["aggregator"] += 1
            for slot in self._slots:
                if slot.node == node and slot.stage in ("connecting", "ready", "working"):
                    self._reconnect(slot, slot.learner)
        if move := to_rebalance(self._slots[: self._config.actors], len(self._learners)):
            self._reconnect(*move)

    def _replace_server(self, death: WorkerDied) -> None:
        self._say(f"{death} Starting another.")
        self.restarts["server"] += 1
        self._routes.server.worker.end()
        self._routes.start_server()
        for slot in self._slots:  # Their sample requests may have died with it.
            slot.stage = "ready" if slot.stage == "working" else slot.stage
        for rank in range(len(self._learners)):
            self.ask_learner(rank, Trainer.disconnect)

    def _start_evaluator(self) -> Worker[Evaluator]:
        graphs = self._introduction.whole_graphs
        return self._placement.start("evaluator", 0, Evaluator, self.job.for_actors(), graphs)

    def _fill(self, slot: Slot) -> None:
        job, index, spawn_key = self.job.for_actors(), slot.index, (self._learner_starts, slot.starts)
        if index == self._config.actors:
            gateway = self._placement.start("gateway", index, Gateway, job, index, spawn_key)
            slot.worker, slot.watch = gateway, gateway.teller(Gateway.watch)
        else:
            actor = self._placement.start("actor", index, workers.DeliveringActor, job, index, spawn_key)
            slot.worker, slot.call_env = actor, actor.requester(workers.DeliveringActor.call_env)
        slot.enter("placing", slot.worker.placing)
        slot.learner = index % self._config.learners
        slot.starts += 1

    def _connect(self, slot: Slot) -> None:
        assert slot.worker
        slot.enter("connecting", slot.worker.request(Sampler.connect, *self._routes.way_up(slot)))

    def _reconnect(self, slot: Slot, learner: int) -> None:
        self.ask_learner(slot.learner, Trainer.leave, slot.index)
        slot.learner = learner
        self._connect(slot)

    def _tend_slots(self) -> None:
        for slot in self._slots:
            if slot.worker is None:
                if slot.waited >= 0:
                    self._fill(slot)
            elif slot.stage == "closing":
                if slot.answer.done() or slot.waited > SECONDS_TO_CLOSE:
                    slot.vacate()
            else:
                try:
                    self._advance(slot, slot.worker)
                except UsageError:
                    raise
                except GreenroomError as fault:
                    slot.dismiss(fault, self.ask_learner(slot.learner, Trainer.leave, slot.index) > 0)
                    self.restarts["actor"] += 1
                    self._say(f"{fault}\nStarting another.")
        placed, timeout = sum(slot.stage != "placing" for slot in self._slots), self._config.cluster_timeout
        if placed >= min(len(self._learners), len(self._slots)):
            self._last_staffed = time.monotonic()
        elif time.monotonic() > self._last_staffed + timeout:
            whom = "an actor of each learner" if placed else "any actor"
            raise RunError(f"The cluster had no free CPU for {whom} in {timeout:g} s.")

    def _advance(self, slot: Slot, worker: Worker[Sampler]) -> None:
        if not slot.answer.done():
            limit = hang_seconds(
                self._config.actor_timeout, self._pace.longest_silence, slot.stage == "loading"
            )
            if slot.stage != "placing" and slot.waited > limit:
                raise WorkerDied(
                    f"{worker.name} gave no answer in {limit:.0f} s. If it is only slow, raise actor_timeout."
                )
            return
        result = slot.answer.result()
        if slot.stage == "placing":
            slot.enter("loading", worker.request(Sampler.load, *self._introduction[:2]))
            if self._config.has_aggregators and slot.index < self._config.actors:
                slot.node = result
                self._routes.aggregator(result)
        elif slot.stage == "loading":
            self.gateway_address = result or self.gateway_address
            self._connect(slot)
        elif slot.stage == "connecting":
            slot.enter("ready", slot.answer)
        elif slot.waited >= self._seconds_between_actor_checks:
            slot.enter(slot.stage, worker.health())


def _ending_seconds(longest_silence: float) -> float:
    return max(SHORTEST_ENDING_SECONDS, ENDING_FACTOR * longest_silence)
