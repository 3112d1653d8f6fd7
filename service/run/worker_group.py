"""The learner, parameter server and actors of a run: starts them, and replaces those that fail."""

import concurrent.futures
import dataclasses
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from greenroom.core.errors import GreenroomError, RunError, UsageError
from greenroom.learner.checkpoints import Checkpoint
from greenroom.parameter_server import ParameterServer
from greenroom.placement.base import Part, Placement, WorkerDied
from greenroom.run import workers as parts
from greenroom.run.evaluator import Evaluations, Evaluator
from greenroom.run.workers import Job

SECONDS_BETWEEN_CHECKS = 0.5
SECONDS_FOR_LATECOMERS = 10.0
SECONDS_TO_CLOSE = 3.0
FIRST_BACKOFF_SECONDS = 0.25
MOST_FAULTS_WITHOUT_PROGRESS = 5
# With no actor_timeout, an actor hangs after this many times the slowest rollout, within these bounds.
HANG_FACTOR, SHORTEST_HANG_SECONDS, FIRST_HANG_SECONDS = 20, 60.0, 600.0


@dataclasses.dataclass
class Seat:
    """One of the run's actors, or its gateway, through all of its replacements."""

    index: int
    part: Part | None = None
    stage: str = "empty"  # then "placing", "loading", "ready" and "working"
    answer: Future = dataclasses.field(default_factory=Future)
    since: float = 0.0  # when the answer was asked for, or when an empty seat may be filled
    starts: int = 0
    faults_without_progress: int = 0


class WorkerGroup:
    """Lives as long as its learner. A new one starts from a checkpoint, so no actor keeps lost weights."""

    _server_health: Future

    def __init__(self, placement: Placement, job: Job, say: Callable[[str], None]) -> None:
        self._placement, self._job, self._config, self._say = placement, job, job.config, say
        self._seats = [
            Seat(index) for index in range(self._config.actors + (self._config.grpc_port is not None))
        ]
        self._parts: list[Part] = []
        self._last_staffed = self._next_check = time.monotonic()
        self.slowest_rollout_seconds = 0.0
        self.restarts = {"actor": 0, "server": 0}
        self.gateway_address: str | None = None
        self.evaluations = Evaluations(job, self._start_evaluator, say)

    @property
    def live_actors(self) -> int:
        return sum(seat.stage == "working" for seat in self._seats[: self._config.actors])

    def assemble(self, checkpoint: Checkpoint | None) -> str:
        """Returns, with what the learner runs on, when enough actors are ready to begin."""
        self._spawn_key = checkpoint.progress["starts"] if checkpoint else 0
        self._start_server()
        self.learner = self._start("learner", 0, parts.trainer, self._job, checkpoint)
        self._learner_health = self.learner.health()
        for seat in self._seats:
            self._fill(seat)
        if not concurrent.futures.wait([self.learner.placing], self._config.cluster_timeout).done:
            raise RunError(
                f"The cluster had no GPU or no room for the learner in {self._config.cluster_timeout:g} s."
            )
        self._graph, self._example, device = self.learner.ask("introduce")

        # On one machine all actors begin together, so that a seed fixes the run. A cluster may lack room.
        self._last_staffed = deadline = time.monotonic()
        deadline += SECONDS_FOR_LATECOMERS
        while True:
            self._tend_seats()
            stages = [seat.stage for seat in self._seats]
            is_overdue = self._config.address and time.monotonic() > deadline
            if set(stages) == {"ready"} or (is_overdue and "ready" in stages):
                break
            time.sleep(0.01)
        if missing := len(stages) - stages.count("ready"):
            self._say(
                f"Starting without {missing} of {len(stages)} actors; they join when the cluster has room."
            )
        return device

    def tend(self) -> None:
        """Replaces what has failed and sets new actors to work. Raises the learner's error, or its death."""
        is_check_due = time.monotonic() >= self._next_check
        if is_check_due:
            self._next_check = time.monotonic() + SECONDS_BETWEEN_CHECKS
        if is_check_due and self._learner_health.done():
            self._learner_health.result()
            self._learner_health = self.learner.health()
        self._tend_seats()
        try:
            if is_check_due and self._server_health.done():
                self._server_health.result()
                self._server_health = self._server.health()
            joining = [seat for seat in self._seats if seat.stage == "ready"]
            concurrent.futures.wait(connections := [self._connect(seat) for seat in joining])
            for connection in connections:
                connection.result()
        except WorkerDied as death:
            self._say(f"{death} Starting another.")
            self.restarts["server"] += 1
            self._start_server()
            for seat in self._seats:  # Their orders may have died with it.
                seat.stage = "ready" if seat.stage == "working" else seat.stage
            self.learner.ask("disconnect")
            return
        if joining:
            self.learner.tell("join", [seat.index for seat in joining], self._server.teller("publish"))
            for seat in joining:
                seat.stage = "working"

    def close(self) -> None:
        closing = [
            seat.part.request("close") for seat in self._seats if seat.part and seat.stage != "placing"
        ]
        concurrent.futures.wait(closing, SECONDS_TO_CLOSE)
        for part in self._parts:
            part.end()

    def _start(self, *arguments: Any) -> Part:
        self._parts.append(self._placement.start(*arguments))
        return self._parts[-1]

    def _start_server(self) -> None:
        self._server = self._start("server", 0, ParameterServer, self._placement.store)
        self._server_health = self._server.health()

    def _start_evaluator(self) -> Part:
        return self._start("evaluator", 0, Evaluator, self._job.for_actors(), self._graph)

    def _is_gateway(self, seat: Seat) -> bool:
        return seat.index == self._config.actors

    def _connect(self, seat: Seat) -> Future:
        assert seat.part
        watch = seat.part.teller("watch") if self._is_gateway(seat) else None
        return self._server.request("connect", seat.index, seat.part.teller("sample"), watch)

    def _fill(self, seat: Seat) -> None:
        role, build = (
            ("gateway", parts.gateway) if self._is_gateway(seat) else ("actor", parts.DeliveringActor)
        )
        spawn_key = (self._spawn_key, seat.starts)
        seat.part = self._start(
            role,
            seat.index,
            build,
            self._job.for_actors(),
            seat.index,
            spawn_key,
            self.learner.teller("receive"),
        )
        seat.stage, seat.answer = "placing", seat.part.placing
        seat.starts += 1

    def _tend_seats(self) -> None:
        for seat in self._seats:
            if seat.part is None:
                if time.monotonic() >= seat.since:
                    self._fill(seat)
                continue
            try:
                self._advance(seat, seat.part)
            except UsageError:
                raise
            except GreenroomError as fault:
                self._vacate(seat, seat.part, fault)
        if any(seat.stage != "placing" for seat in self._seats):
            self._last_staffed = time.monotonic()
        elif time.monotonic() > self._last_staffed + self._config.cluster_timeout:
            raise RunError(
                f"The cluster had no free CPU for any actor in {self._config.cluster_timeout:g} s."
            )

    def _advance(self, seat: Seat, part: Part) -> None:
        waited = time.monotonic() - seat.since
        if not seat.answer.done():
            if seat.stage != "placing" and waited > (limit := self._hang_seconds(seat)):
                raise RunError(
                    f"{part.name} gave no answer in {limit:.0f} s. If it is only slow, raise actor_timeout."
                )
            return
        result = seat.answer.result()
        if seat.stage == "placing":
            seat.stage, seat.answer = "loading", part.request("load", self._graph, self._example)
        elif seat.stage == "loading":
            seat.stage = "ready"
            self.gateway_address = result if self._is_gateway(seat) else self.gateway_address
        elif waited >= SECONDS_BETWEEN_CHECKS:
            seat.answer = part.health()
        else:
            return
        seat.since = time.monotonic()

    def _hang_seconds(self, seat: Seat) -> float:
        configured = self._config.actor_timeout
        if seat.stage == "loading":  # A simulator may take long to start.
            return max(configured or 0, FIRST_HANG_SECONDS)
        if not self.slowest_rollout_seconds:
            return configured or FIRST_HANG_SECONDS
        return configured or max(SHORTEST_HANG_SECONDS, HANG_FACTOR * self.slowest_rollout_seconds)

    def _vacate(self, seat: Seat, part: Part, fault: GreenroomError) -> None:
        part.end()
        self._parts.remove(part)
        seat.part, seat.stage = None, "empty"
        delivered = self.learner.ask("leave", seat.index)
        seat.faults_without_progress = 1 if delivered else seat.faults_without_progress + 1
        if seat.faults_without_progress >= MOST_FAULTS_WITHOUT_PROGRESS:
            raise RunError(
                f"{fault}\nThat is {seat.faults_without_progress} faults in a row without a rollout."
            )
        seat.since = time.monotonic() + FIRST_BACKOFF_SECONDS * (2 ** (seat.faults_without_progress - 1) - 1)
        self.restarts["actor"] += 1
        self._say(f"{fault}\nStarting another.")
