"""Between learners and actors: the parameter server, and in a large run each node's aggregator."""

from collections.abc import Collection, Sequence
from concurrent.futures import Future

from greenroom.aggregator import Aggregator
from greenroom.core.messages import Deliver, Publish, SendPulses
from greenroom.learner.trainer import Trainer
from greenroom.parameter_server import ParameterServer, Relay
from greenroom.placement.base import Placement, Worker, WorkerDied
from greenroom.run.slots import Sampler, Slot
from greenroom.run.watching import SHORTEST_HANG_SECONDS, Watched


class Routes:
    def __init__(self, placement: Placement, learners: Sequence[Worker[Trainer]]) -> None:
        self._placement, self._learners = placement, learners
        self._aggregators: dict[str, Watched[Aggregator]] = {}
        self.start_server()

    @property
    def workers(self) -> list[Worker[object]]:
        return [watched.worker for watched in (self.server, *self._aggregators.values())]

    @property
    def publish(self) -> Publish:
        return self.server.worker.teller(ParameterServer.publish)

    def start_server(self) -> None:
        self.server = Watched(self._placement.start("server", 0, ParameterServer, self._placement.store))

    def aggregator(self, node: str) -> Watched[Aggregator]:
        """Starts it, if the node has none."""
        if node not in self._aggregators:
            learners = self._learners
            deliveries = [learner.teller(Trainer.receive_bundle) for learner in learners]
            recipe = self._placement.store, deliveries, learners[0].requester(Trainer.note_collecting)
            self._aggregators[node] = Watched(self._placement.start("aggregator", node, Aggregator, *recipe))
        return self._aggregators[node]

    def is_open(self, slot: Slot) -> bool:
        return slot.node is None or self.aggregator(slot.node).is_up

    def way_up(self, slot: Slot) -> tuple[Deliver, SendPulses]:
        if slot.node is None:
            learners = self._learners
            return learners[slot.learner].teller(Trainer.receive), learners[0].requester(
                Trainer.note_collecting
            )
        aggregator = self.aggregator(slot.node).worker
        return aggregator.teller(Aggregator.receive), aggregator.requester(Aggregator.note_collecting)

    def open_way_down(self, slot: Slot) -> Future[None]:
        assert slot.worker
        sample, server = slot.worker.teller(Sampler.sample), self.server.worker
        if slot.node is None:
            return server.request(ParameterServer.connect, slot.index, sample, slot.watch)
        aggregator = self.aggregator(slot.node).worker
        relay = Relay(slot.node, aggregator.teller(Aggregator.serve), aggregator.teller(Aggregator.publish))
        return server.request(ParameterServer.connect_through, relay, slot.index, sample, slot.learner)

    def remove_lost_aggregators(self, needed: Collection[str | None]) -> dict[str, WorkerDied]:
        """Returns their faults. It also ends those that no actor needs, which would keep their nodes up."""
        faults = {}
        for node in self._aggregators.keys() & needed:
            try:
                self._aggregators[node].check(SHORTEST_HANG_SECONDS)
            except WorkerDied as fault:
                faults[node] = fault
        for node in (self._aggregators.keys() - needed) | faults.keys():
            self._aggregators.pop(node).worker.end()
        return faults
