"""Bounds what all clients together can make a process hold. Used only on the event loop."""

import contextlib
from collections.abc import Iterator

from greenroom.core.errors import UsageError

MOST_CALLS = 8192
MOST_HELD_BYTES = 2 * 2**30
SLACK_BYTES = 2**16  # A stream's later requests add rewards and flags, which must not get it refused.


class TooLarge(UsageError):
    """A request is over a stated limit."""


class Budget:
    def __init__(self, limit: int, unit: str) -> None:
        self.limit, self.used, self._unit = limit, 0, unit

    @contextlib.contextmanager
    def holding(self, amount: int) -> Iterator[None]:
        if self.used + amount > self.limit:
            raise TooLarge(
                f"Clients may hold {self.limit:,} {self._unit} in all. They hold {self.used:,}, "
                f"and this call needs {amount:,} more."
            )
        self.used += amount
        try:
            yield
        finally:
            self.used -= amount


calls, memory = Budget(MOST_CALLS, "open calls"), Budget(MOST_HELD_BYTES, "bytes")


class Share(contextlib.ExitStack):
    """What one call holds until it ends: its place, and room for the largest of its messages."""

    _bytes = 0

    def __enter__(self) -> Share:
        self.enter_context(calls.holding(1))
        return self

    def cover(self, size: int) -> None:
        if size > self._bytes + SLACK_BYTES:
            self.enter_context(memory.holding(size - self._bytes))
            self._bytes = size
