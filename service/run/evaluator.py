"""Plays greedy episodes with the newest weights now and then, beside training."""

import time
from collections.abc import Callable
from concurrent.futures import Future

from greenroom.actors.evaluation import evaluate
from greenroom.core.messages import Graph, Weights
from greenroom.placement.base import Part
from greenroom.run.workers import Job

EPISODES = 10
MOST_SHARE_OF_TIME = 0.1


class Evaluator:
    def __init__(self, job: Job, graph: Graph) -> None:
        self._job, self._graph = job, graph

    def score(self, weights: Weights) -> float:
        assert self._job.registration
        result = evaluate(
            self._job.registration, self._job.config, self._graph, weights, EPISODES, greedy=True
        )
        return result["return_mean"]


class Evaluations:
    """Starts the evaluator when the first evaluation is due, so a short run pays nothing for it."""

    def __init__(self, job: Job, start: Callable[[], Part], say: Callable[[str], None]) -> None:
        self._seconds = job.config.eval_seconds if job.registration else 0
        self._start, self._say = start, say
        self._evaluator: Part | None = None
        self._answer: Future | None = None
        self._began = time.monotonic()
        self._due = self._began + self._seconds

    def poll(self, learner: Part) -> float | None:
        """A score, if a new one has come in."""
        if not self._seconds or time.monotonic() < self._due:
            return None
        weights = None if self._answer else learner.ask("weights")
        try:
            if self._answer is None:
                self._evaluator, self._began = self._evaluator or self._start(), time.monotonic()
                self._answer = self._evaluator.request("score", weights)
            if not self._answer.done():
                return None
            score, self._answer = self._answer.result(), None
        except Exception as error:  # No fault of a spectator may end the training.
            self._seconds = 0
            self._say(f"Training goes on without evaluations, after this error in one: {error}")
            return None
        self._due = self._began + max(self._seconds, (time.monotonic() - self._began) / MOST_SHARE_OF_TIME)
        return score
