"""A run's actors and its gateway, each from its start through all of its replacements."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, Literal, Protocol

from greenroom.core.errors import GreenroomError, RunError
from greenroom.core.messages import Deliver, EnvCall, Example, Graph, SendPulses, Weights
from greenroom.parameter_server import Watch
from greenroom.placement.base import Worker, WorkerDied

FIRST_BACKOFF_SECONDS = 0.25
MOST_FAULTS_WITHOUT_PROGRESS = 5
SECONDS_TO_CLOSE = 600.0  # For an environment's close().


class Closable(Protocol):
    def close(self) -> None: ...


class Sampler(Closable, Protocol):
    """An actor, or the gateway."""

    def load(self, graphs: Sequence[Graph], examples: Sequence[Example]) -> str | None: ...

    def connect(self, deliver: Deliver, send_pulses: SendPulses) -> None: ...

    def sample(self, weights: Weights, generation: int, step_limit: float) -> None: ...


Stage = Literal["empty", "placing", "loading", "connecting", "ready", "working", "closing"]


@dataclasses.dataclass
class Slot:
    index: int
    learner: int = 0  # the rank of the one that it feeds
    node: str | None = None  # that of its aggregator, if it has one
    worker: Worker[Sampler] | None = None
    watch: Watch | None = None
    call_env: Callable[[EnvCall], Future[list[Any] | GreenroomError]] | None = None
    stage: Stage = "empty"
    answer: Future[Any] = dataclasses.field(default_factory=Future)
    since: float = 0.0  # when it was last asked or heard from, or when an empty slot may be filled
    starts: int = 0
    faults_without_progress: int = 0

    @property
    def waited(self) -> float:
        return time.monotonic() - self.since

    def enter(self, stage: Stage, answer: Future[Any]) -> None:
        self.stage, self.answer, self.since = stage, answer, time.monotonic()

    def dismiss(self, fault: GreenroomError, has_delivered: bool) -> None:
        assert self.worker
        self.faults_without_progress = 1 if has_delivered else self.faults_without_progress + 1
        if isinstance(fault, WorkerDied):
            self.vacate()
        else:  # It has only raised, and its simulators may hold licences and ports that the next one needs.
            self.enter("closing", self.worker.request(Sampler.close))
        if self.faults_without_progress >= MOST_FAULTS_WITHOUT_PROGRESS:
            raise RunError(
                f"{fault}\nThat is {self.faults_without_progress} faults in a row without a rollout."
            )

    def vacate(self) -> None:
        assert self.worker
        self.worker.end()
        self.worker, self.node, self.stage = None, None, "empty"
        self.since = time.monotonic() + FIRST_BACKOFF_SECONDS * (2 ** (self.faults_without_progress - 1) - 1)


def to_rebalance(slots: Sequence[Slot], learners: int) -> tuple[Slot, int] | None:
    """An actor that should move, and to which learner. A learner without actors would stop them all."""
    if learners == 1 or any(slot.stage in ("loading", "connecting", "ready") for slot in slots):
        return None
    shares = [
        [slot for slot in slots if (slot.stage, slot.learner) == ("working", rank)]
        for rank in range(learners)
    ]
    poorest, richest = shares.index(min(shares, key=len)), max(shares, key=len)
    if len(richest) < len(shares[poorest]) + 2:
        return None
    return max(richest, key=lambda slot: slot.index % learners == poorest), poorest
