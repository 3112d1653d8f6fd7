"""Stands between one node's actors and the rest of the run, which so gets a message for each node."""

import collections
import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from greenroom.core.bundle import Bundle, Delivery
from greenroom.core.messages import Pulse, SendPulses, Weights
from greenroom.core.rollout import Fragment
from greenroom.parameter_server import ParameterServer, Requests, Sample

# A fragment waits for those of the node's other actors, but only for a share of the time that it took.
PATIENCE, SHORTEST_WAIT_SECONDS = 0.25, 0.02
SECONDS_BETWEEN_PULSES = 1.0


class Collector:
    """Bundles the fragments that go to one learner."""

    def __init__(self, deliver: Callable[[Bundle], None]) -> None:
        self._deliver = deliver
        self.open_requests = collections.Counter[int]()
        self._held: list[Delivery] = []
        self._timer: threading.Timer | None = None
        self._lock = threading.RLock()

    def add(self, fragment: Fragment, generation: int) -> None:
        self.open_requests -= collections.Counter([fragment.actor])
        with self._lock:
            self._held.append((fragment, generation))
            if self.open_requests.keys() <= {held.actor for held, _ in self._held}:
                self._send()
            elif not self._timer:
                self._timer = threading.Timer(
                    max(PATIENCE * fragment.working_seconds, SHORTEST_WAIT_SECONDS), self._send
                )
                self._timer.start()

    def _send(self) -> None:
        with self._lock:
            if self._timer:
                self._timer.cancel()
            held, self._held, self._timer = self._held, [], None
            if held:
                self._deliver(Bundle.of(held))


class Aggregator(ParameterServer):
    def __init__(
        self,
        store: Callable[[Weights], Weights],
        learners: Sequence[Callable[[Bundle], None]],
        send_pulses: SendPulses,
    ) -> None:
        super().__init__(store)
        self._collectors, self._collector_of = list(map(Collector, learners)), dict[int, Collector]()
        self._send_pulses, self._pulses, self._pulsed_at = send_pulses, dict[int, Pulse](), -math.inf
        self._answer: Future[bool] | None = None
        self._is_wanted = True

    def serve(self, actor: int, sample: Sample, learner: int) -> None:
        self.connect(actor, sample)
        self._collector_of[actor] = self._collectors[learner]
        for collector in self._collectors:
            del collector.open_requests[actor]

    def publish(self, weights: Weights | None, requests: Requests) -> None:
        for actor, *_ in requests:
            self._collector_of[actor].open_requests[actor] += 1
        super().publish(weights, requests)

    def receive(self, fragment: Fragment, generation: int) -> None:
        self._pulses.pop(fragment.actor, None)
        if collector := self._collector_of.get(fragment.actor):  # Else it answers a request that is given up.
            collector.add(fragment, generation)

    def note_collecting(self, pulses: Sequence[Pulse]) -> bool:
        """Passes on all the node's pulses together, and gives the learner's last answer."""
        self._pulses |= {pulse.actor: pulse for pulse in pulses}
        if self._answer and self._answer.done():
            self._is_wanted, self._answer = not self._answer.exception() and self._answer.result(), None
        if not self._answer and time.monotonic() >= self._pulsed_at + SECONDS_BETWEEN_PULSES:
            self._answer = self._send_pulses(list(self._pulses.values()))
            self._pulses, self._pulsed_at = {}, time.monotonic()
        return self._is_wanted
