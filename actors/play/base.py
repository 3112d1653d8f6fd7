"""What an actor needs of those who play its environments."""

from typing import Any, Protocol

from greenroom.core.messages import Weights
from greenroom.core.rollout import Recorded


class Play(Protocol):
    """After `begin`, `decide` and `observe` take turns, at most until it is full."""

    @property
    def is_full(self) -> bool: ...

    def begin(self, weights: Weights, greedy: bool) -> None: ...

    def decide(self) -> Any:
        """The actions, as the environments take them."""

    def observe(self, shown: Any) -> None:
        """Takes what the environments then give."""

    def finish(self) -> Recorded: ...
