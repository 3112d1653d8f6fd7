"""The worker that outside simulators and actors connect to. To the learner it is one more actor."""

from collections.abc import Sequence

from greenroom.actors.inference import runtime
from greenroom.actors.randomness import streams
from greenroom.actors.rollouts.pool import Pool
from greenroom.core.messages import Deliver, Example, Graph, SendPulses, Weights
from greenroom.job import Job
from greenroom.rpc import server
from greenroom.rpc.access import Access
from greenroom.rpc.exchange import Exchange
from greenroom.rpc.games import Games
from greenroom.rpc.remote_actors import Actors
from greenroom.rpc.simulators import Simulators


class Gateway:
    def __init__(self, job: Job, index: int, spawn_key: Sequence[int]) -> None:
        self._job, self._pool = job, Pool(job.config, index, lambda *delivery: self._deliver(*delivery))
        _, self._random = streams(job.config.seed, spawn_key, index, width=0)
        self._server: server.Server | None = None

    def load(self, graphs: Sequence[Graph], examples: Sequence[Example]) -> str:
        """Starts to listen, and returns the address."""
        runtime.verify(graphs, examples)
        exchange = self._exchange = Exchange(self._job.spec, self._job.config, graphs, self._pool)
        games = Games(exchange, self._random, self._job.opponents)
        services = [Simulators(exchange, self._random), games, Actors(exchange)]
        self._server = server.Server(services, Access.of(self._job.config))
        return self._server.address

    def connect(self, deliver: Deliver, send_pulses: SendPulses) -> None:
        self._deliver = deliver

    def watch(self, weights: Weights) -> None:
        server.loop().call_soon_threadsafe(self._exchange.hear, weights, None)

    def sample(self, weights: Weights, generation: int, step_limit: float) -> None:
        server.loop().call_soon_threadsafe(self._exchange.hear, weights, generation)

    def close(self) -> None:
        if self._server:
            self._server.close()
