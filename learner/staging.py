"""Copies the next batch to the learner's device while an update runs there."""

import collections
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from greenroom.core.rollout import Fragment
from greenroom.learner.trainer import Trainer


class StagingTrainer:
    """Stands in for a trainer, and stages each fragment as it arrives; all else runs on one thread."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._thread = ThreadPoolExecutor(1)
        self._receipts: collections.deque[Future] = collections.deque()

    def receive(self, fragment: Fragment, generation: int) -> None:
        self._receipts.append(
            self._thread.submit(self._trainer.receive, self._trainer.stage(fragment), generation)
        )

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            # Waiting here would hold up the fragments behind this message, and the supervisor polls often.
            answer = self._trainer.outcome() if method == "outcome" else self._in_turn(method, arguments)
            while self._receipts and self._receipts[0].done():
                self._receipts.popleft().result()
            return answer

        return call

    def _in_turn(self, method: str, arguments: tuple) -> Any:
        return self._thread.submit(getattr(self._trainer, method), *arguments).result()
