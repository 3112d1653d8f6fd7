"""TensorFlow and the modules built on it, imported on first use.

An algorithm that takes them from here can be asked for its settings and presets without loading TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["distributions", "encoders", "keras", "losses", "networks", "normalisers", "pixel_control", "tf"]


class _Module:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(importlib.import_module(self._name), attribute)

    def __reduce__(self) -> tuple:
        return _Module, (self._name,)


if TYPE_CHECKING:
    import keras
    import tensorflow as tf

    from greenroom import losses
    from greenroom.learner import encoders, networks
    from greenroom.learner.layers import distributions, normalisers, pixel_control
else:
    keras, tf, losses = map(_Module, ("keras", "tensorflow", "greenroom.losses"))
    encoders, networks = (_Module(f"greenroom.learner.{name}") for name in ("encoders", "networks"))
    distributions, normalisers, pixel_control = (
        _Module(f"greenroom.learner.layers.{name}")
        for name in ("distributions", "normalisers", "pixel_control")
    )
