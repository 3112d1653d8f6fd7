"""The learner, parameter server and actors of a run: starts them, and replaces those that fail."""

import concurrent.futures
import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, Concatenate, Literal, Protocol

from greenroom.core.errors import GreenroomError, RunError, UsageError
from greenroom.core.messages import EnvCall, Example, Graph, Weights
from greenroom.core.metric_names import Record
from greenroom.job import Job
from greenroom.learner.checkpoints import Checkpoint
from greenroom.learner.tally import Pace
from greenroom.learner.trainer import Trainer
from greenroom.parameter_server import ParameterServer, Watch
from greenroom.placement.base import Answer, P, Placement, Worker, WorkerDied
from greenroom.rpc.gateway import Gateway
from greenroom.run import workers
from greenroom.run.evaluator import Evaluations, Evaluator

SECONDS_BETWEEN_CHECKS = 0.5
SECONDS_FOR_LATECOMERS = 10.0
FIRST_BACKOFF_SECONDS = 0.25
MOST_FAULTS_WITHOUT_PROGRESS = 5
# With no timeout given, a worker hangs after this many times its longest silence so far, within these bounds.
HANG_FACTOR, SHORTEST_HANG_SECONDS, FIRST_HANG_SECONDS = 20, 60.0, 600.0
# The same for a run that is ending, and how long an environment's close() may then take.
ENDING_FACTOR, SHORTEST_ENDING_SECONDS, SECONDS_TO_CLOSE = 4, 10.0, 600.0


class Closable(Protocol):
    def close(self) -> None: ...


class Sampler(Closable, Protocol):
    """An actor, or the gateway."""

    def load(self, graphs: Sequence[Graph], examples: Sequence[Example]) -> str | None: ...

    def sample(self, weights: Weights, generation: int, step_limit: float) -> None: ...


@dataclasses.dataclass
class Slot:
    """One of the run's actors, or its gateway, through all of its replacements."""

    index: int
    worker: Worker[Sampler] | None = None
    watch: Watch | None = None
    call_env: Callable[[EnvCall], Future[list[Any] | GreenroomError]] | None = None
    stage: Literal["empty", "placing", "loading", "ready", "working", "closing"] = "empty"
    answer: Future[Any] = dataclasses.field(default_factory=Future)
    since: float = 0.0  # when it was last asked or heard from, or when an empty slot may be filled
    starts: int = 0
    faults_without_progress: int = 0


class WorkerGroup:
    """Lives as long as its learner. A new one starts from a checkpoint, so no actor keeps lost weights."""

    def __init__(
        self, placement: Placement, job: Job, say: Callable[[str], None], is_ending: Callable[[], object]
    ) -> None:
        self._placement, self.job, self._config = placement, job, job.config
        self._say, self._is_ending = say, is_ending
        self._slots = [
            Slot(index) for index in range(self._config.actors + (self._config.grpc_port is not None))
        ]
        self._hub: list[Worker[object]] = []  # The learner and the parameter server.
        self._last_staffed = self._next_check = time.monotonic()
        self._pace = Pace()
        self.restarts = {"actor": 0, "server": 0}
        self.gateway_address: str | None = None
        self.evaluations = Evaluations(
            job, self._start_evaluator, lambda or_newest: self.ask(Trainer.take_snapshot, or_newest), say
        )

    @property
    def live_actors(self) -> int:
        return sum(slot.stage == "working" for slot in self._slots[: self._config.actors])

    def assemble(self, checkpoint: Checkpoint | None) -> str:
        """Returns, with what the learner runs on, when enough actors are ready to begin."""
        self._learner_starts = checkpoint.progress["starts"] if checkpoint else 0
        self._start_server()
        self._learner = self._placement.start("learner", 0, workers.trainer, self.job, checkpoint)
        self._hub.append(self._learner)
        self._learner_health = self._learner.health()
        for slot in self._slots:
            self._fill(slot)
        if not concurrent.futures.wait([self._learner.placing], self._config.cluster_timeout).done:
            raise RunError(
                f"The cluster had no GPU or no room for the learner in {self._config.cluster_timeout:g} s."
            )
        self._graphs, self._examples, device = self.ask(Trainer.introduce)

        # On one machine all actors begin together, so that a seed fixes the run. A cluster may lack room.
        self._last_staffed = deadline = time.monotonic()
        deadline += SECONDS_FOR_LATECOMERS
        while True:
            self._tend_slots()
            stages = [slot.stage for slot in self._slots]
            is_overdue = self._config.address and time.monotonic() > deadline
            if set(stages) <= {"ready"} or (is_overdue and "ready" in stages):
                break
            time.sleep(0.01)
        if missing := len(stages) - stages.count("ready"):
            self._say(
                f"Starting without {missing} of {len(stages)} actors; they join when the cluster has room."
            )
        return device

    def begin(self) -> None:
        """A run with actors begins as they join."""
        if self._config.is_offline:
            self._learner.tell(Trainer.work_alone, self._learner.teller(Trainer.work_alone))

    def ask(
        self, method: Callable[Concatenate[Trainer, P], Answer], *args: P.args, **kwargs: P.kwargs
    ) -> Answer:
        """The learner's answer. Raises WorkerDied if it has died, or hangs."""
        return self._await(self._learner, self._learner.request(method, *args, **kwargs))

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
        """Replaces what has failed and sets new actors to work. Raises the learner's error, or its death."""
        is_check_due = time.monotonic() >= self._next_check
        if is_check_due:
            self._next_check = time.monotonic() + SECONDS_BETWEEN_CHECKS
        if is_check_due and self._learner_health.done():
            self._learner_health.result()
            self._learner_health = self._learner.health()
        self._tend_slots()
        joining = [slot for slot in self._slots if slot.stage == "ready"]
        try:
            if is_check_due:
                self._check_server()
            for connection in [self._connect(slot) for slot in joining]:
                self._await(self._server, connection)
        except WorkerDied as death:
            self._say(f"{death} Starting another.")
            self.restarts["server"] += 1
            self._server.end()
            self._start_server()
            for slot in self._slots:  # Their sample requests may have died with it.
                slot.stage = "ready" if slot.stage == "working" else slot.stage
            self.ask(Trainer.disconnect)
            return
        if joining:
            publish = self._server.teller(ParameterServer.publish)
            self._learner.tell(Trainer.join, [slot.index for slot in joining], publish)
            for slot in joining:
                slot.stage = "working"

    def close(self) -> None:
        """Lets each environment finish its close(), unless its worker hangs in something else."""
        with contextlib.ExitStack() as stack:
            for worker in self._hub:  # That is how slow actors learn to give up their fragments.
                worker.end()
            holders: list[Worker[Closable] | None] = [slot.worker for slot in self._slots]
            closing = {}
            for holder in filter(None, [*holders, self.evaluations.evaluator]):
                stack.callback(holder.end)
                if holder.placing.done():
                    is_idle = holder.health()
                    closing[is_idle] = holder.request(Closable.close)
            idle = concurrent.futures.wait(closing, self._ending_seconds(self._pace.longest_silence)).done
            concurrent.futures.wait([closing[health] for health in idle], SECONDS_TO_CLOSE)

    def _await(self, worker: Worker[object], answer: Future[Answer]) -> Answer:
        began, ending_since = time.monotonic(), math.inf
        limit = _hang_seconds(
            self._config.learner_timeout, self._pace.slowest_update, is_starting=not self._pace.slowest_update
        )
        while not concurrent.futures.wait([answer], 0.1).done:
            now = time.monotonic()
            ending_since = min(ending_since, now) if self._is_ending() else ending_since
            if now > min(began + limit, ending_since + self._ending_seconds(self._pace.slowest_update)):
                raise WorkerDied(f"{worker.name} gave no answer in {now - began:.0f} s.")
        return answer.result()

    def _ending_seconds(self, longest_silence: float) -> float:
        return max(SHORTEST_ENDING_SECONDS, ENDING_FACTOR * longest_silence)

    def _start_server(self) -> None:
        self._server = self._placement.start("server", 0, ParameterServer, self._placement.store)
        self._hub.append(self._server)
        self._server_health, self._server_asked = self._server.health(), time.monotonic()

    def _check_server(self) -> None:
        if self._server_health.done():
            self._server_health.result()
            self._server_health, self._server_asked = self._server.health(), time.monotonic()
        elif self._server.placing.done() and time.monotonic() > self._server_asked + SHORTEST_HANG_SECONDS:
            raise WorkerDied(f"{self._server.name} gave no answer in {SHORTEST_HANG_SECONDS:.0f} s.")

    def _start_evaluator(self) -> Worker[Evaluator]:
        return self._placement.start("evaluator", 0, Evaluator, self.job.for_actors(), self._graphs)

    def _connect(self, slot: Slot) -> Future[None]:
        assert slot.worker
        return self._server.request(
            ParameterServer.connect, slot.index, slot.worker.teller(Sampler.sample), slot.watch
        )

    def _fill(self, slot: Slot) -> None:
        job, index, spawn_key = self.job.for_actors(), slot.index, (self._learner_starts, slot.starts)
        deliver = self._learner.teller(Trainer.receive)
        if index == self._config.actors:
            gateway = self._placement.start("gateway", index, Gateway, job, index, spawn_key, deliver)
            slot.worker, slot.watch = gateway, gateway.teller(Gateway.watch)
        else:
            pulse = self._learner.requester(Trainer.note_collecting)
            actor = self._placement.start(
                "actor", index, workers.DeliveringActor, job, index, spawn_key, deliver, pulse
            )
            slot.worker, slot.call_env = actor, actor.requester(workers.DeliveringActor.call_env)
        slot.stage, slot.answer = "placing", slot.worker.placing
        slot.starts += 1

    def _tend_slots(self) -> None:
        for slot in self._slots:
            if slot.worker is None:
                if time.monotonic() >= slot.since:
                    self._fill(slot)
            elif slot.stage == "closing":
                if slot.answer.done() or time.monotonic() > slot.since + SECONDS_TO_CLOSE:
                    self._vacate(slot, slot.worker)
            else:
                try:
                    self._advance(slot, slot.worker)
                except UsageError:
                    raise
                except GreenroomError as fault:
                    self._dismiss(slot, slot.worker, fault)
        if {slot.stage for slot in self._slots} != {"placing"}:
            self._last_staffed = time.monotonic()
        elif time.monotonic() > self._last_staffed + self._config.cluster_timeout:
            raise RunError(
                f"The cluster had no free CPU for any actor in {self._config.cluster_timeout:g} s."
            )

    def _advance(self, slot: Slot, worker: Worker[Sampler]) -> None:
        waited = time.monotonic() - slot.since
        if not slot.answer.done():
            limit = _hang_seconds(
                self._config.actor_timeout, self._pace.longest_silence, slot.stage == "loading"
            )
            if slot.stage != "placing" and waited > limit:
                raise WorkerDied(
                    f"{worker.name} gave no answer in {limit:.0f} s. If it is only slow, raise actor_timeout."
                )
            return
        result = slot.answer.result()
        if slot.stage == "placing":
            slot.stage, slot.answer = "loading", worker.request(Sampler.load, self._graphs, self._examples)
        elif slot.stage == "loading":
            slot.stage, self.gateway_address = "ready", result or self.gateway_address
        elif waited >= SECONDS_BETWEEN_CHECKS:
            slot.answer = worker.health()
        else:
            return
        slot.since = time.monotonic()

    def _dismiss(self, slot: Slot, worker: Worker[Sampler], fault: GreenroomError) -> None:
        delivered = self.ask(Trainer.leave, slot.index)
        slot.faults_without_progress = 1 if delivered else slot.faults_without_progress + 1
        if isinstance(fault, WorkerDied):
            self._vacate(slot, worker)
        else:  # It has only raised, and its simulators may hold licences and ports that the next one needs.
            slot.stage, slot.answer, slot.since = "closing", worker.request(Sampler.close), time.monotonic()
        if slot.faults_without_progress >= MOST_FAULTS_WITHOUT_PROGRESS:
            raise RunError(
                f"{fault}\nThat is {slot.faults_without_progress} faults in a row without a rollout."
            )
        self.restarts["actor"] += 1
        self._say(f"{fault}\nStarting another.")

    def _vacate(self, slot: Slot, worker: Worker[Sampler]) -> None:
        worker.end()
        slot.worker, slot.stage = None, "empty"
        slot.since = time.monotonic() + FIRST_BACKOFF_SECONDS * (2 ** (slot.faults_without_progress - 1) - 1)


def _hang_seconds(configured: float | None, longest_silence: float, is_starting: bool) -> float:
    if is_starting:  # A simulator may take long to start, and an update to compile.
        return max(configured or 0, FIRST_HANG_SECONDS)
    if not longest_silence:
        return configured or FIRST_HANG_SECONDS
    return configured or max(SHORTEST_HANG_SECONDS, HANG_FACTOR * longest_silence)
