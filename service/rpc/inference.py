"""Batches inference across clients, without making any wait for another."""

import asyncio
from collections.abc import Sequence

import numpy as np

from greenroom.actors.inference.batched import BatchedPolicy, Decision


class Batcher:
    """A batch is the requests that arrived in one turn of the event loop, so it grows with the load."""

    def __init__(self, policy: BatchedPolicy) -> None:
        self.policy = policy
        self._pending: dict[asyncio.Future, Sequence[np.ndarray]] = {}

    def decide(self, *inputs: np.ndarray) -> asyncio.Future[Decision]:
        loop = asyncio.get_running_loop()
        if not self._pending:
            loop.call_soon(self._flush)
        answer = loop.create_future()
        self._pending[answer] = inputs
        return answer

    def _flush(self) -> None:
        wanted = {answer: inputs for answer, inputs in self._pending.items() if not answer.cancelled()}
        self._pending = {}
        if not wanted:
            return
        try:
            decisions = self.policy.decide(list(wanted.values()))
        except Exception as error:  # The loop would only log it, and leave the clients waiting.
            for answer in wanted:
                answer.set_exception(error)
        else:
            for answer, decision in zip(wanted, decisions, strict=True):
                answer.set_result(decision)
