"""What an algorithm reads in the compiled update beside the batch: its settings, and seeded noise."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import PrivateAttr

from greenroom.core.config import Common, Config
from greenroom.core.errors import UsageError
from greenroom.core.heads import Heads
from greenroom.core.settings import Group, TargetNetwork, Traits
from greenroom.core.spec import Spec
from greenroom.learner.deferred import tf

LEARNING_GROUPS = ("returns", "cost limits", "curiosity", "optimiser")
GENERATOR = "philox"  # On a CPU, XLA would choose one that takes twice as long.


def learning_settings(schema: type[Group]) -> dict[str, Traits]:
    """Those that only the learner reads, for an algorithm that declares these."""
    return schema.traits() | {
        name: trait for name, trait in Common.traits().items() if trait.group in LEARNING_GROUPS
    }


class WatchedConfig(Config):
    """Notes each setting that is read. The compiled programs hold those as constants."""

    _read: set[str] = PrivateAttr(default_factory=set)

    @classmethod
    def of(cls, config: Config) -> WatchedConfig:
        return cls.model_construct(**dict(config))

    def __getattribute__(self, name: str) -> Any:
        if not name.startswith(("_", "model_")):
            self._read.add(name.removesuffix("_"))
        return super().__getattribute__(name)


class LiveSettings:
    """The config's settings as attributes. Those with a value for each head have the shape [K]."""

    def __init__(self, spec: Spec, config: Config, schema: type[Group]) -> None:
        self._config, self._tensors = config, dict[str, Any]()
        self.heads = Heads(Config.model_construct(**config.__dict__), spec)  # Unwatched: it only counts them.
        self.traits = TargetNetwork.traits() | learning_settings(schema)
        self.schedules = {name: trait.schedule for name, trait in self.traits.items() if trait.schedule}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        name = name.removesuffix("_")
        return self._tensors[name] if name in self._tensors else self._value(name, self._config)

    def numbers(self, config: Config) -> dict[str, np.ndarray]:
        """The real numbers among the settings, which are inputs of the update."""
        values = {
            name: np.asarray(self._value(name, config), object)
            for name in config.to_dict()
            if name in self.traits
        }
        values.setdefault("target_rate", np.asarray(config.target_rate, object))
        return {
            name: value.astype(float)
            for name, value in values.items()
            if value.size and all(isinstance(number, float) for number in value.flat)
        }

    @contextlib.contextmanager
    def holding(self, tensors: Mapping[str, tf.Tensor]) -> Iterator[None]:
        self._tensors = dict(tensors)
        try:
            yield
        finally:
            self._tensors = {}

    def _value(self, name: str, config: Config) -> Any:
        value = getattr(config, "lambda_" if name == "lambda" else name)
        return (
            self.heads.for_each(name, value) if name in self.traits and self.traits[name].per_head else value
        )


class Noise:
    """Each draw differs from every other, and follows from the run's seed and the gradient steps so far."""

    def __init__(self) -> None:
        self._key: tuple[tf.Tensor, tf.Tensor] | None = None
        self._draws = 0

    def normal(self, shape: Sequence[int]) -> tf.Tensor:
        return tf.random.stateless_normal(shape, self.seed(), alg=GENERATOR)

    def uniform(self, shape: Sequence[int]) -> tf.Tensor:
        return tf.random.stateless_uniform(shape, self.seed(), alg=GENERATOR)

    def seed(self) -> tf.Tensor:
        """For any other of TensorFlow's stateless random functions."""
        if self._key is None:
            raise UsageError("self.noise is for `prepare` and `loss`. `act` gets its noise as an argument.")
        run_seed, gradient_steps = self._key
        self._draws += 1
        mixed = (tf.cast(run_seed, tf.int64) + self._draws * 2**24 + self._draws // 2**7) % 2**31
        return tf.cast(tf.stack([mixed, gradient_steps % 2**31]), tf.int32)

    @contextlib.contextmanager
    def following(self, run_seed: tf.Tensor, gradient_steps: tf.Tensor) -> Iterator[None]:
        """`run_seed` is below 2²⁴, which leaves the upper bits to count the draws."""
        self._key = run_seed, gradient_steps
        try:
            yield
        finally:
            self._key = None
