"""Broadcasts versioned weights."""

from collections.abc import Callable, Sequence

from greenroom.core.messages import SampleRequest, Weights

Sample = Callable[[Weights, int, float], None]  # A request's fields are quicker to send than the request.
Watch = Callable[[Weights], None]


class ParameterServer:
    """Sends the newest weights with each sample request, and every version to those that watch."""

    _newest: Weights

    def __init__(self, store: Callable[[Weights], Weights]) -> None:
        """`store` keeps one version as one object, owned by this process, and returns what stands for it."""
        self._store = store
        self._actors: dict[int, Sample] = {}
        self._watchers: dict[int, Watch] = {}

    def connect(self, actor: int, sample: Sample, watch: Watch | None) -> None:
        self._actors[actor] = sample
        if watch:
            self._watchers[actor] = watch

    def publish(self, weights: Weights | None, requests: Sequence[SampleRequest]) -> None:
        if weights is not None:
            self._newest = self._store(weights)
            for watch in self._watchers.values():
                watch(self._newest)
        for actor, generation, step_limit in requests:
            self._actors[actor](self._newest, generation, step_limit)
