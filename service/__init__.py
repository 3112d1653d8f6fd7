"""Distributed actor-learner reinforcement learning on Ray and TensorFlow."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from greenroom.api import Result, evaluate, load_policy, resume, train
    from greenroom.core.errors import GreenroomError, RunError, UsageError

__all__ = ["GreenroomError", "Result", "RunError", "UsageError", "evaluate", "load_policy", "resume", "train"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that greenroom.losses and the workers import only what they need.
    if name not in __all__:
        raise AttributeError(f"module 'greenroom' has no attribute {name!r}")
    return getattr(
        importlib.import_module("greenroom.core.errors" if "Error" in name else "greenroom.api"), name
    )
