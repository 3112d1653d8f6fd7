"""The learner's side of the loop: trains on a source's batches, and hands out weights and requests."""

from __future__ import annotations

import collections
import functools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import numpy as np

from greenroom.core.config import Config
from greenroom.core.errors import UsageError
from greenroom.core.messages import Example, Graph, Publish, Weights
from greenroom.core.rollout import Fragment
from greenroom.learner import schedules
from greenroom.learner.checkpoints import Checkpoint
from greenroom.learner.progress import Evidence, Outcome, Progress, Snapshot
from greenroom.learner.sources.base import Batch, Source
from greenroom.learner.sources.intake import Intake
from greenroom.learner.sources.replay_segments import Increment, Segment
from greenroom.learner.tally import Pace, Tally

if TYPE_CHECKING:  # The driver names this class's methods, and loads no TensorFlow.
    from greenroom.learner.learner import Learner

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")


class Introduction(NamedTuple):
    """What actors need before their first sample request, and what the learner runs on."""

    graph: Graph
    example: Example
    device: str


def _in_turn(
    method: Callable[Concatenate[Trainer, Arguments], Answer],
) -> Callable[Concatenate[Trainer, Arguments], Answer]:
    """Where updates have a thread of their own, the method runs there, after those that are due."""

    @functools.wraps(method)
    def call(self: Trainer, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Answer:
        if self._thread is None:
            return method(self, *args, **kwargs)
        return self._thread.submit(method, self, *args, **kwargs).result()

    return call


class Trainer:
    def __init__(
        self,
        learner: Learner,
        intake: Intake,
        source: Source,
        progress: Progress,
        exported: tuple[dict[str, Graph], Example],
    ) -> None:
        self._learner, self._intake, self._source, self._progress = learner, intake, source, progress
        self._counters, self._tally = progress.counters, Tally()
        self._graphs, self._example = exported
        # Off the host, copies take long enough to be worth hiding behind the update.
        self._thread = None if learner.device == "CPU" else ThreadPoolExecutor(1)
        self._receipts: collections.deque[Future] = collections.deque()
        progress.best.remember(self._counters.updates, learner.vector)

    def introduce(self) -> Introduction:
        device = self._learner.describe_device() + self._source.description
        return Introduction(self._graphs["act"], self._example, device)

    @_in_turn
    def join(self, actors: Sequence[int], publish: Publish) -> None:
        """Sets actors to work."""
        self._publish = publish
        for actor in actors:
            self._intake.join(actor)
        self._advance(has_new_weights=True)

    @_in_turn
    def leave(self, actor: int) -> int:
        """Returns how many fragments the actor delivered."""
        delivered = self._intake.leave(actor)
        self._advance()
        return delivered

    @_in_turn
    def disconnect(self) -> None:
        """Gives up every sample request, after the parameter server's death."""
        self._intake.members.clear()

    def receive(self, fragment: Fragment, generation: int) -> None:
        if self._thread is None:
            return self._take_in(fragment, generation)
        self._receipts.append(self._thread.submit(self._take_in, self._source.stage(fragment), generation))

    @_in_turn
    def note_collecting(self, actor: int, steps: int, silence: float) -> bool:
        """A slow actor's sign of life in the middle of a fragment. Returns whether it is still wanted."""
        self._tally.note_collecting(actor, steps, silence)
        return not self._progress.outcome

    @_in_turn
    def stop(self, outcome: Outcome = "stopped") -> None:
        self._progress.outcome = self._progress.outcome or outcome

    def outcome(self) -> Outcome | None:
        """Why training is over, if it is. It is asked often, so it waits for no update on another thread."""
        while self._receipts and self._receipts[0].done():
            self._receipts.popleft().result()
        return self._progress.outcome

    @_in_turn
    def configure(self, config: Config) -> str | None:
        """Returns why it cannot, if so, which is no fault of the learner's."""
        try:
            self._learner.configure(config)
        except UsageError as refusal:
            return str(refusal)
        self._progress.configure(config)
        return None

    @_in_turn
    def take_snapshot(self, or_newest: bool) -> Snapshot | None:
        """The next weights that are due for evaluation by steps."""
        if self._progress.snapshots:
            return self._progress.snapshots.popleft()
        return Snapshot(self.weights(), self._counters.env_steps) if or_newest else None

    @_in_turn
    def note_evaluation(self, score: float, weights: Weights) -> None:
        self._progress.note_evaluation(score, weights)

    @_in_turn
    def report(self) -> tuple[dict[str, Any], Pace]:
        """The counters, and the means of the metrics since the last report."""
        config, steps = self._learner.config, self._counters.env_steps
        noted, metrics, pace = self._tally.take()
        record = self._progress.metrics() | {
            "steps_collected": steps + self._intake.waiting_steps + sum(pace.collecting.values()),
            "weights_version": self._counters.updates,
            "learning_rate": config.learning_rate * schedules.factor(config, "learning_rate_schedule", steps),
            "dropped_steps": self._intake.dropped_steps,
            "lag_limit": config.lag,
            **noted,
            **self._source.metrics(),
        }
        if "epsilon_end" in config.model_fields_set:
            record["epsilon"] = schedules.epsilon(config, steps)
        return record | ({} if metrics is None else self._learner.name_metrics(metrics)), pace

    @_in_turn
    def checkpoint(self) -> Checkpoint:
        learner, best = self._learner, self._progress.best.vector
        best = learner.vector if best is None else np.concatenate([*learner.layout.split(best).values()])
        return Checkpoint(
            config=learner.config.to_dict("json"),
            spec=learner.spec.to_json(),
            progress=self._progress.to_json(),
            learner=learner.save(),
            policies={"latest": learner.vector, "best": best},
            graphs=self._graphs if all(graph.runtime == "litert" for graph in self._graphs.values()) else {},
        )

    @_in_turn
    def replay_increment(self) -> Increment | None:
        return self._source.increment()

    @_in_turn
    def restore_replay(self, segment: Segment) -> bool:
        return self._source.restore(segment)

    @_in_turn
    def evidence(self) -> Evidence:
        return self._progress.evidence(self._learner.reward_scale.has_seen_reward)

    def _take_in(self, fragment: Fragment, generation: int) -> None:
        began, compiling = time.perf_counter(), self._learner.compile_seconds
        self._tally.note_arrival(fragment)
        self._intake.add(fragment, generation, self._counters.updates)
        self._advance()
        self._tally.note_work(began, self._learner.compile_seconds - compiling)

    def _advance(self, has_new_weights: bool = False) -> None:
        counters, progress = self._counters, self._progress
        while not progress.outcome and (batch := self._source.next_batch(counters.updates)):
            self._train(batch)
            has_new_weights = True
        requests = self._intake.take_requests(self._learner.config.steps, counters.env_steps)
        if not progress.outcome and (requests or has_new_weights):
            self._publish(self.weights() if has_new_weights else None, requests)

    def _train(self, batch: Batch) -> None:
        counters, learner = self._counters, self._learner
        for fragment in batch.arrivals:
            self._tally.note_use(fragment, counters.updates)
        outliers = learner.observe_rewards([fragment.rollout for fragment in batch.arrivals])
        if batch.rollout:
            result = learner.update(batch.rollout, counters.updates, counters.env_steps, batch.importance)
            self._source.finish_batch(result.priorities if result else None)
            counters.updates += 1
            counters.skipped_updates += result is None
            self._tally.note_update(result.metrics if result else None)
        self._progress.add(batch.arrivals, outliers)
        self._progress.note_weights(self.weights())

    def weights(self) -> Weights:
        config, steps = self._learner.config, self._counters.env_steps
        correlation = schedules.noise_correlation(config, steps, self._progress.is_stuck)
        return Weights(
            self._counters.updates, self._learner.vector, schedules.epsilon(config, steps), correlation
        )
