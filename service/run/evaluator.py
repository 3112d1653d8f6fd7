"""Plays greedy episodes beside training, every so many steps or seconds."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from greenroom.actors.evaluation import LONGEST_EPISODE, Evaluation
from greenroom.core.messages import Graph, Weights
from greenroom.core.metric_names import Record
from greenroom.job import Job
from greenroom.learner.progress import Snapshot
from greenroom.placement.base import Worker

MOST_SHARE_OF_TIME = 0.1
SECONDS_IN_A_TURN = 0.5
# After the run's end and these seconds, an episode so many times as long as those of training is given up.
LAST_SECONDS, LONGEST_BESIDE_TRAINING = 10.0, 10


class Evaluator:
    def __init__(self, job: Job, graphs: Sequence[Graph]) -> None:
        self._job, self._graphs = job, graphs
        self._evaluation: Evaluation | None = None

    def play(self, weights: Weights, longest_episode: float) -> dict[str, Any] | None:
        """Takes one turn. Returns the scores, if that has ended the evaluation."""
        config, recipe = self._job.config.for_evaluation(), self._job.recipe
        assert recipe
        self._evaluation = self._evaluation or Evaluation(
            recipe, config, self._graphs, config.eval_episodes, None, config.num_envs, self._job.opponents
        )
        scores = self._evaluation.play(weights, seconds=SECONDS_IN_A_TURN, longest_episode=longest_episode)
        if scores:
            self.close()
        return scores

    def close(self) -> None:
        evaluation, self._evaluation = self._evaluation, None
        if evaluation:
            evaluation.close()


class Evaluations:
    """Starts the evaluator when the first evaluation is due, so a short run pays nothing for it."""

    def __init__(
        self,
        job: Job,
        start: Callable[[], Worker[Evaluator]],
        take_snapshot: Callable[[bool], Snapshot | None],
        say: Callable[[str], None],
    ) -> None:
        """`take_snapshot` gives the next weights that are due by steps, or if told to, the newest."""
        self._config, self._start, self._take_snapshot, self._say = job.config, start, take_snapshot, say
        self.evaluator: Worker[Evaluator] | None = None
        self.is_over = not (
            job.recipe
            and (job.config.eval_seconds or job.config.eval_steps or job.config.best_by == "evaluation")
        )
        self.snapshot: Snapshot | None = None  # Being evaluated, or evaluated last.
        self._is_playing = False
        self._turn: Future[dict[str, Any] | None] | None = None
        self._due, self._rested = time.monotonic() + (job.config.eval_seconds or math.inf), 0.0
        self._ended_at, self._longest_at_the_end = math.inf, 0.0

    def wind_up(self, training_episode_length: float | None) -> None:
        """From now on it plays what is due without a rest, and then the run's last weights."""
        self._ended_at, self._due, self._rested = time.monotonic(), 0.0, 0.0
        self._longest_at_the_end = LONGEST_BESIDE_TRAINING * (training_episode_length or 0)

    def poll(self) -> Record | None:
        """The metrics of an evaluation, if one has just ended."""
        if (
            self.is_over
            or (now := time.monotonic()) < self._rested
            or not (self._is_playing or self._begin(now))
        ):
            return None
        assert self.snapshot
        longest = self._longest_at_the_end if now > self._ended_at + LAST_SECONDS else LONGEST_EPISODE
        try:
            self.evaluator = self.evaluator or self._start()
            self._turn = self._turn or self.evaluator.request(Evaluator.play, self.snapshot.weights, longest)
            if not self._turn.done():
                return None
            scores, self._turn = self._turn.result(), None
        except Exception as error:  # No fault of a spectator may end the training.
            self.is_over = True
            self._say(f"The run goes on without evaluations, after this error in one: {error}")
            return None
        if self._ended_at == math.inf and not self._config.eval_steps:
            # Where it holds up the training, it rests after each turn, and otherwise after all of them.
            since = now if self._config.serial else self._began
            if scores or self._config.serial:
                self._rested = since + (time.monotonic() - since) / MOST_SHARE_OF_TIME
        if not scores:
            return None
        self._is_playing = False
        names = {
            "return_mean": "return",
            "return_std": "return_std",
            "returns": "returns",
            "episode_info": "episode_info",
            "episode_cost": "episode_cost",
        }
        return {f"eval_{ours}": scores[theirs] for theirs, ours in names.items() if theirs in scores} | {
            "eval_env_steps": self.snapshot.env_steps
        }

    def _begin(self, now: float) -> bool:
        is_due, has_ended = now >= self._due, self._ended_at < math.inf
        snapshot = self._take_snapshot(is_due) if is_due or self._config.eval_steps else None
        if not snapshot or (self.snapshot and snapshot.env_steps == self.snapshot.env_steps):
            self.is_over = has_ended
            return False
        self.snapshot, self._is_playing, self._began = snapshot, True, now
        if not has_ended:
            self._due = now + (self._config.eval_seconds or math.inf)
        return True
