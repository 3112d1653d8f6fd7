"""Holds the weights and the optimiser on the device, and makes one compiled call for each update."""

import random
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tree

from greenroom.core.batching import Batching
from greenroom.core.config import Config
from greenroom.core.errors import UsageError
from greenroom.core.rollout import Rollout
from greenroom.core.spec import Spec
from greenroom.learner import algorithm, schedules
from greenroom.learner.parameters import Layout
from greenroom.learner.update import Update


class Result(NamedTuple):
    figures: np.ndarray  # for `name_figures`
    priorities: np.ndarray  # of each replayed unroll


class Learner:
    def __init__(self, spec: Spec, config: Config) -> None:
        self._config, self.batching = config, Batching.of(config)
        self.device = _choose_device(config)
        self.algorithm = _build_seeded(spec, config)
        self.layout = Layout(self.algorithm)
        self._update = Update(self.algorithm, self.layout)
        with tf.device(self.device):
            self._state = tf.nest.map_structure(tf.Variable, self._update.initial_state())
        self._compiled: Any = None
        self.vector = np.concatenate(list(self.layout.initial().values()))

    def describe_device(self) -> str:
        if self.device == "CPU":
            return "the CPU"
        details = tf.config.experimental.get_device_details(tf.config.list_physical_devices("GPU")[0])
        return f"a GPU ({details.get('device_name', 'unnamed')})"

    def update(
        self, rollout: Rollout, version: int, env_steps: int, importance: np.ndarray | None = None
    ) -> Result | None:
        """Returns None if the update was not finite, and was left out."""
        scheduled = schedules.scheduled(self._config, env_steps)
        targets = {} if importance is None else {"importance": importance[None]}
        order = self._order(version)
        arguments = (rollout, targets, order, np.array([*scheduled.values()], np.float32))
        arrays = tree.flatten(arguments)
        with tf.device(self.device):
            if self._compiled is None:
                self._compiled = self._compile(arguments, list(scheduled))
            results = self._compiled(*map(tf.constant, arrays)).numpy()
        figures_start, figures_end = (
            len(self.vector),
            len(results) - 1 - (0 if importance is None else len(importance)),
        )
        if not results[-1]:
            return None
        self.vector = results[:figures_start]
        return Result(results[figures_start:figures_end], results[figures_end:-1])

    def name_figures(self, figures: np.ndarray) -> dict[str, Any]:
        """As metrics.jsonl has them: a figure of each head is a dict, and so is the loss."""
        values, heads = iter(figures.tolist()), self.algorithm.heads.names
        named: dict[str, Any] = {"loss": {}}
        for name, is_for_each_head in self._update.figure_names.items():
            if (term := name.removeprefix("loss/")) != name:
                labels = [f"{term}/{head}" for head in heads] if is_for_each_head else [term]
                named["loss"] |= {label: next(values) for label in labels}
            else:
                named[name] = {head: next(values) for head in heads} if is_for_each_head else next(values)
        return named

    def save(self) -> dict[str, np.ndarray]:
        return {name: variable.numpy() for name, variable in self._named_variables().items()}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        for name, variable in self._named_variables().items():
            if name not in arrays or arrays[name].shape != variable.shape:
                raise UsageError(
                    f"The checkpoint's {name} does not fit the network that these settings build."
                )
            variable.assign(arrays[name])
        self.vector = np.concatenate([arrays[f"weights/{name}"] for name in self.layout.groups])

    def _named_variables(self) -> dict[str, tf.Variable]:
        return {"/".join(path): variable for path, variable in tree.flatten_with_path(self._state)}

    def _order(self, version: int) -> np.ndarray:
        """Shuffles on the host, from the seed and the version alone, so there is no random state to save."""
        _, items, epochs, minibatches = self.batching
        if minibatches == 1:
            return np.zeros((epochs, 0), np.int32)
        order = np.tile(np.arange(items, dtype=np.int32), (epochs, 1))
        if not self._config.replay_size:  # Replay's draws are in random order already.
            order = np.random.default_rng([self._config.seed, version]).permuted(order, axis=1)
        return order.reshape(epochs * minibatches, -1)

    def _compile(self, arguments: tuple, scheduled_names: list[str]) -> Any:
        def run(*tensors: tf.Tensor) -> tf.Tensor:
            rollout, targets, order, scheduled = tree.unflatten_as(arguments, tensors)
            state, report = self._update(
                tf.nest.map_structure(tf.convert_to_tensor, self._state),
                rollout,
                targets,
                order,
                dict(zip(scheduled_names, tf.unstack(scheduled), strict=True)),
            )
            tf.nest.map_structure(lambda variable, value: variable.assign(value), self._state, state)
            # One array comes back from the device.
            return tf.concat([*(state.weights[name] for name in self.layout.groups), report], 0)

        # On the CPU, oneDNN convolves twice as fast as XLA.
        use_xla = self.device != "CPU" or not self.algorithm.spec.has_images
        self.function = tf.function(run, jit_compile=use_xla, autograph=False)
        return self.function.get_concrete_function(
            *(tf.TensorSpec(a.shape, a.dtype) for a in tree.flatten(arguments))
        )


def _choose_device(config: Config) -> str:
    gpus = [] if config.device == "cpu" else tf.config.list_logical_devices("GPU")
    if config.device == "gpu" and not gpus:
        raise UsageError(
            "device is gpu, but TensorFlow finds no GPU. If the machine has one, check its driver, "
            "and in Greenroom's folder run: pip install '.[gpu]'"
        )
    return "GPU:0" if gpus else "CPU"


def _build_seeded(spec: Spec, config: Config) -> algorithm.Algorithm:
    """Keras seeds each initialiser from Python's global generator, which is the caller's in a serial run."""
    callers_state = random.getstate()
    random.seed(config.seed)
    try:
        with tf.device("CPU"):
            return algorithm.build(spec, config)
    finally:
        random.setstate(callers_state)
