"""Plays greedy episodes with the newest weights now and then, beside training."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from greenroom.actors.evaluation import Evaluation
from greenroom.core.messages import Graph, Weights
from greenroom.job import Job
from greenroom.placement.base import Worker

EPISODES = 10
MOST_SHARE_OF_TIME = 0.1
SECONDS_IN_A_TURN = 0.5


class Evaluator:
    def __init__(self, job: Job, graph: Graph) -> None:
        self._job, self._graph = job, graph
        self._evaluation: Evaluation | None = None

    def play(self, weights: Weights) -> dict[str, Any] | None:
        """Takes one turn. Returns the scores, if that has ended the evaluation."""
        config, _, recipe, *_ = self._job
        assert recipe
        self._evaluation = self._evaluation or Evaluation(
            recipe, config, self._graph, EPISODES, None, config.num_envs
        )
        scores = self._evaluation.play(weights, seconds=SECONDS_IN_A_TURN)
        if scores:
            self.close()
        return scores

    def close(self) -> None:
        evaluation, self._evaluation = self._evaluation, None
        if evaluation:
            evaluation.close()


class Evaluations:
    """Starts the evaluator when the first evaluation is due, so a short run pays nothing for it."""

    def __init__(self, job: Job, start: Callable[[], Worker[Evaluator]], say: Callable[[str], None]) -> None:
        self._seconds, self._shares_thread = job.config.eval_seconds if job.recipe else 0, job.config.serial
        self._start, self._say = start, say
        self.evaluator: Worker[Evaluator] | None = None
        self._weights: Weights | None = None
        self._turn: Future[dict[str, Any] | None] | None = None
        self._due = time.monotonic() + self._seconds

    def poll(self, newest_weights: Callable[[], Weights]) -> float | None:
        """A score, if a new one has come in."""
        if not self._seconds or (now := time.monotonic()) < self._due:
            return None
        if self._weights is None:
            self._weights, self._began = newest_weights(), now
        try:
            self.evaluator = self.evaluator or self._start()
            self._turn = self._turn or self.evaluator.request(Evaluator.play, self._weights)
            if not self._turn.done():
                return None
            scores, self._turn = self._turn.result(), None
        except Exception as error:  # No fault of a spectator may end the training.
            self._seconds = 0
            self._say(f"Training goes on without evaluations, after this error in one: {error}")
            return None
        # Where it holds up the training, it rests after each turn, and otherwise after all of them.
        since = now if self._shares_thread else self._began
        if scores or self._shares_thread:
            self._due = since + (time.monotonic() - since) / MOST_SHARE_OF_TIME
        if scores:
            self._weights, self._due = None, max(self._due, self._began + self._seconds)
        return scores["return_mean"] if scores else None
