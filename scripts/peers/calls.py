"""The cases of benchmark_calls.py, which both sides import."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.vector.utils import batch_space

# By name: the environment, and the sizes of batches for `act`.
POLICIES = {
    "vectors": ("Pendulum-v1", (1, 64, 4096)),
    "a Dict": ("python_envs:nested", (1, 4096)),
    "pictures": ("python_envs:Camera", (1, 64)),
}
EPISODES = (10, 300)  # Of Pendulum, whose episodes all have 200 steps.
REPLAY_STEPS = {"vectors": 1_000_000, "pictures": 20_000}


def observations(space: gymnasium.Space, count: int) -> Any:
    return (space if count == 1 else batch_space(space, count)).sample()


def seconds(call: Callable[..., object], *arguments: Any, repeat_for: float = 0.3, **keywords: Any) -> float:
    """The median of as many calls as fit, and of at least one."""
    durations: list[float] = []
    while not durations or sum(durations) < repeat_for:
        began = time.perf_counter()
        call(*arguments, **keywords)
        durations.append(time.perf_counter() - began)
    return statistics.median(durations)
