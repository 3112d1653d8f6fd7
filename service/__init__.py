"""Distributed actor-learner reinforcement learning on Ray and TensorFlow."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from greenroom.api import Result as Result
    from greenroom.api import resolve_config as resolve_config
    from greenroom.api import resume as resume
    from greenroom.api import train as train
    from greenroom.core.errors import GreenroomError as GreenroomError
    from greenroom.core.errors import RunError as RunError
    from greenroom.core.errors import UsageError as UsageError
    from greenroom.monitoring.comparison import compare as compare
    from greenroom.monitoring.plots import plot as plot
    from greenroom.recording import record as record
    from greenroom.run.callbacks import Run as Run
    from greenroom.trained import evaluate as evaluate
    from greenroom.trained import export as export
    from greenroom.trained import load_policy as load_policy
    from greenroom.trained import trust as trust
    from greenroom.tuning.api import tune as tune

# Each name is loaded on first use, so that greenroom.losses and the workers import only what they need.
_MODULES = {
    "api": ("train", "resume", "resolve_config", "Result"),
    "trained": ("load_policy", "evaluate", "export", "trust"),
    "recording": ("record",),
    "monitoring.plots": ("plot",),
    "monitoring.comparison": ("compare",),
    "run.callbacks": ("Run",),
    "tuning.api": ("tune",),
    "core.errors": ("GreenroomError", "UsageError", "RunError"),
}
__all__ = [name for names in _MODULES.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"greenroom.{module}"), name)
    raise AttributeError(f"module 'greenroom' has no attribute {name!r}")
