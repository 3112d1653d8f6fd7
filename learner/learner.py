"""Holds the weights and the optimiser on the device, and makes one compiled call for each update."""

import ctypes
import random
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tree

from greenroom.core.batching import Batching
from greenroom.core.config import Config
from greenroom.core.errors import UsageError
from greenroom.core.rollout import Rollout, join
from greenroom.core.spec import Spec
from greenroom.learner import algorithm, schedules
from greenroom.learner.update.function import Update
from greenroom.learner.update.parameters import Layout


class Result(NamedTuple):
    metrics: np.ndarray  # for `name_metrics`
    priorities: np.ndarray  # of each replayed unroll


class Learner:
    def __init__(self, spec: Spec, config: Config) -> None:
        self._config, self.batching = config, Batching.of(config)
        self.device = _choose_device(config)
        # Acting is always in float32. A twin with the same layout computes the update in a lower precision.
        self.algorithm = _build_seeded(spec, config.model_copy(update={"precision": "float32"}))
        self.layout = Layout(self.algorithm)
        twin = self.algorithm if config.precision == "float32" else _build_seeded(spec, config)
        self._update = Update(twin, Layout(twin))
        self.compile_seconds = 0.0
        with tf.device(self.device):
            self._state = tf.nest.map_structure(tf.Variable, self._update.initial_state())
        self._compiled: Any = None
        self.vector = np.concatenate(list(self.layout.initial().values()))

    def describe_device(self) -> str:
        if self.device.startswith("CPU"):
            return "the CPU"
        details = tf.config.experimental.get_device_details(tf.config.list_physical_devices("GPU")[0])
        return f"a GPU ({details.get('device_name', 'unnamed')})"

    def stage(self, rollout: Rollout) -> Rollout:
        """Copies the large arrays to the device."""
        with tf.device(self.device):
            states, frames = tree.map_structure(tf.identity, (rollout.states, rollout.frames))
        return rollout._replace(states=states, frames=frames)

    def join(self, rollouts: Sequence[Rollout]) -> Rollout:
        """Lays rollouts side by side. What is staged stays on the device."""

        def concatenate(arrays: Sequence[Any], axis: int) -> Any:
            with tf.device(self.device):
                return (tf.concat if tf.is_tensor(arrays[0]) else np.concatenate)(arrays, axis)

        return join(rollouts, np.concatenate if self.device == "CPU" else concatenate)

    def update(
        self, rollout: Rollout, version: int, env_steps: int, importance: np.ndarray | None = None
    ) -> Result | None:
        """Returns None if the update was not finite, and was left out."""
        tensors, run = self.traceable(rollout, version, env_steps, importance)
        with tf.device(self.device):
            results = (self._call(tensors) if self._compiled else self._compile(run, tensors)).numpy()
        metrics_start, metrics_end = (
            len(self.vector),
            len(results) - 1 - (0 if importance is None else len(importance)),
        )
        if not results[-1]:
            return None
        self.vector = results[:metrics_start]
        return Result(results[metrics_start:metrics_end], results[metrics_end:-1])

    def traceable(
        self, rollout: Rollout, version: int, env_steps: int, importance: np.ndarray | None
    ) -> tuple[list[tf.Tensor], Callable[..., tf.Tensor]]:
        """An update's arguments on the device, and the function of them that is compiled."""
        scheduled = schedules.scheduled(self._config, env_steps)
        targets = {} if importance is None else {"importance": importance[None]}
        arguments = (rollout, targets, self._order(version), np.array([*scheduled.values()], np.float32))

        def run(*tensors: tf.Tensor) -> tf.Tensor:
            unrolls, extras, order, values = tree.unflatten_as(arguments, tensors)
            before = tf.nest.map_structure(tf.convert_to_tensor, self._state)
            state, report = self._update(
                before, unrolls, extras, order, dict(zip(scheduled, tf.unstack(values), strict=True))
            )
            tf.nest.map_structure(lambda variable, value: variable.assign(value), self._state, state)
            # One array comes back from the device.
            return tf.concat([*(state.weights[name] for name in self.layout.groups), report], 0)

        with tf.device(self.device):
            return [tf.constant(array) for array in tree.flatten(arguments)], run

    def name_metrics(self, metrics: np.ndarray) -> dict[str, Any]:
        """As metrics.jsonl has them: a metric of each head is a dict, and so is the loss."""
        values, heads = iter(metrics.tolist()), self.algorithm.heads.names
        named: dict[str, Any] = {"loss": {}}
        for name, is_for_each_head in self._update.metric_names.items():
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

    def start_from(self, weights: Mapping[str, np.ndarray]) -> None:
        """Takes another run's weights, for the target network too, and leaves the optimiser new."""
        own = self.save()
        if weights.keys() != {name for name in own if name.startswith("weights/")}:
            raise UsageError(f"The networks of the run in init_from are not those of {self._config.algo}.")
        self.restore(
            own | dict(weights) | {name.replace("weights/", "target/"): weights[name] for name in weights}
        )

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

    def _call(self, tensors: list[tf.Tensor]) -> tf.Tensor:
        """Skips the matching of arguments to the signature, which is a tenth of a small update's time."""
        return self._compiled.inference_fn.call_flat(*tensors, *self._compiled.captured_inputs)[0]

    def _compile(self, run: Callable[..., tf.Tensor], first: list[tf.Tensor]) -> tf.Tensor:
        """Compiles by making the first call, and returns its result."""

        def call(use_xla: bool) -> tf.Tensor:
            self.function = tf.function(run, jit_compile=use_xla, autograph=False)
            self._compiled = self.function.get_concrete_function(*first)
            return self._compiled(*first)

        began = time.perf_counter()
        try:
            # On the CPU, oneDNN convolves twice as fast as XLA.
            results = call(use_xla=self.device != "CPU" or not self.algorithm.spec.has_images)
        except tf.errors.InvalidArgumentError as error:
            if "unsupported operations" not in error.message:
                raise
            results = call(use_xla=False)  # The user's own code has an operation that XLA lacks.
        _return_free_memory()
        self.compile_seconds = time.perf_counter() - began
        return results


def _return_free_memory() -> None:
    """glibc would keep all that the compiler has used."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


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
