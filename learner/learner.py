"""Holds the weights and the optimiser on the device, and makes one compiled call for each update."""

import random
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tree

from greenroom.core.config import Config
from greenroom.core.errors import UsageError
from greenroom.core.heads import Heads
from greenroom.core.rollout import Rollout
from greenroom.core.spec import Spec
from greenroom.learner import devices, schedules, staging
from greenroom.learner.algorithm import Algorithm
from greenroom.learner.algorithms import registry
from greenroom.learner.head_rewards import HeadRewards
from greenroom.learner.update import programs
from greenroom.learner.update.function import Numbers, Update
from greenroom.learner.update.inputs import WatchedConfig
from greenroom.learner.update.parameters import STATE, Layout


class Result(NamedTuple):
    metrics: np.ndarray  # for `name_metrics`
    priorities: np.ndarray  # of each replayed unroll


class Learner:
    def __init__(self, spec: Spec, config: Config, code_is_fixed: bool = False) -> None:
        """The user's own code may change between runs, so its program is reused only if `code_is_fixed`."""
        self.spec, self.device = spec, devices.choose(config)
        self.precision = devices.precision(spec, config, self.device)
        self._watched = watched = WatchedConfig.of(config)
        # Acting is always in float32. A twin with the same layout computes the update in a lower precision.
        self.algorithm = _build(spec, watched, config.seed)
        self.layout, self.batching = Layout(self.algorithm), self.algorithm.batching(config)
        twin = self.algorithm
        if self.precision != "float32":
            twin = _build(spec, watched, config.seed, self.precision)
        self._update = Update(twin, Layout(twin))
        with tf.device(self.device):
            self._state = tf.nest.map_structure(tf.Variable, self._update.initial_state())
        self.variables = tree.flatten(self._state)
        self._handles = [variable.handle for variable in self.variables]
        self.vector = np.concatenate(list(self.layout.initial().values()))
        self.rewards = HeadRewards(spec, config)
        self.config, self._settings = config, self.algorithm.settings.numbers(config)
        self._seed = np.random.SeedSequence(config.seed).generate_state(1)[0] >> 8
        self._as_built, self.compile_seconds = config.to_dict("json"), 0.0

        sizes = (
            config.num_envs,
            config.unroll_length,
            config.burn_in,
            self.algorithm.heads.extra,
            self.batching,
            _shapes(self._settings),
        )
        is_reusable = code_is_fixed or (config.algo in registry.BUILT_IN and not config.encoder)
        self.shapes = is_reusable and repr((config.algo, self.precision, self.device, spec.to_json(), sizes))
        self.program = programs.find(self.shapes, self._as_built) or programs.Program()

    def configure(self, config: Config) -> None:
        """Takes other numbers for the updates that follow."""
        after = config.to_dict("json")
        if (config.cost_limits.keys(), config.curiosity) != (
            self.config.cost_limits.keys(),
            self.config.curiosity,
        ):
            raise UsageError("Neither curiosity nor the keys of cost_limits can change in a live run.")
        settings = self.algorithm.settings.numbers(config)
        reshaped = {name for name, _ in _shapes(settings).items() ^ _shapes(self._settings).items()}
        for name in sorted(self.constants | reshaped):
            if self._as_built.get(name) != after.get(name):
                raise UsageError(
                    f"{name} cannot change so in a live run: it is built into the compiled update."
                )
        self.config, self._settings = config, settings

    @property
    def constants(self) -> set[str]:
        """The settings that the algorithm has read as plain values. Its learning rates are only ratios."""
        return (self._watched._read | self.program.constants.keys()) - {"learning_rate"}

    def describe_device(self) -> str:
        notes = {
            ("bfloat16", "float32"): " (in float32, which is faster there)",
            ("auto", "bfloat16"): " (in bfloat16)",
        }
        return devices.describe(self.device) + notes.get((self.config.precision, self.precision), "")

    def stage(self, rollout: Rollout) -> Rollout:
        """Copies the large arrays to the device, unless curiosity has yet to read them."""
        if self.config.curiosity and not self.config.replay_size:
            return rollout
        states, frames = (
            tuple(staging.to_device(part, self.device)) for part in (rollout.states, rollout.frames)
        )
        return rollout._replace(states=states, frames=frames)

    def observe_rewards(self, rollouts: Sequence[Rollout]) -> np.ndarray:
        """Takes a batch of new experience. Returns how many outliers each of its columns has."""
        return self.rewards.observe(rollouts, self._settings)

    def update(
        self, rollout: Rollout, version: int, env_steps: int, importance: np.ndarray | None = None
    ) -> Result | None:
        """Returns None if the update was not finite, and was left out."""
        tensors, run = self.traceable(rollout, version, env_steps, importance)
        with tf.device(self.device):
            results = (
                self.program(self._handles, tensors) if self.program.update else self._compile(run, tensors)
            ).numpy()
        if not results[-1]:
            return None
        start, end = len(self.vector), len(results) - 1 - (0 if importance is None else len(importance))
        self.vector = results[:start]
        return Result(results[start:end], results[end:-1])

    def assess(self, rollout: Rollout) -> dict[str, Any]:
        """The metrics of an update with a learning rate of 0, of which nothing is kept."""
        values, vector, settings = list(map(tf.identity, self.variables)), self.vector, self._settings
        self._settings = settings | {"learning_rate": np.zeros(())}
        result = self.update(rollout, 0, 0)
        self.vector, self._settings = vector, settings
        for variable, value in zip(self.variables, values, strict=True):
            variable.assign(value)
        return self.name_metrics(result.metrics) if result else {}

    def traceable(
        self, rollout: Rollout, version: int, env_steps: int, importance: np.ndarray | None
    ) -> tuple[list[tf.Tensor], Callable[..., tf.Tensor]]:
        """An update's arguments on the device, and the compiled function of its variables and them."""
        numbers = self._numbers(env_steps)
        flat = [*numbers.settings.values(), *numbers[1:]]
        targets = {} if importance is None else {"importance": importance[None]}
        arguments = (rollout, targets, self._order(version), np.concatenate(flat, None, dtype=np.float32))

        def run(*tensors: tf.Tensor) -> tf.Tensor:
            variables, (unrolls, extras, order, vector) = tree.unflatten_as((self._state, arguments), tensors)
            parts = map(
                tf.reshape,
                tf.split(vector, [np.size(part) for part in flat]),
                map(np.shape, flat),
                strict=False,
            )
            inputs = Numbers(dict(zip(numbers.settings, parts, strict=False)), *parts)
            before = tf.nest.map_structure(tf.convert_to_tensor, variables)
            state, report = self._update(before, unrolls, extras, order, inputs)
            tf.nest.map_structure(lambda variable, value: variable.assign(value), variables, state)
            # One array comes back from the device.
            return tf.concat([*(state.weights[name] for name in self.layout.groups), report], 0)

        return staging.to_device(tree.flatten(arguments), self.device), run

    def name_metrics(self, metrics: np.ndarray) -> dict[str, Any]:
        """As metrics.jsonl has them: a metric of each head is a dict, and so is the loss."""
        values, heads = iter(metrics.tolist()), Heads(self.config, self.spec).names
        named: dict[str, Any] = {"loss": {}}
        for name, is_for_each_head in self.program.metric_names.items():
            if (term := name.removeprefix("loss/")) != name:
                labels = [f"{term}/{head}" for head in heads] if is_for_each_head else [term]
                named["loss"] |= {label: next(values) for label in labels}
            else:
                named[name] = {head: next(values) for head in heads} if is_for_each_head else next(values)
        return named

    def save(self) -> dict[str, np.ndarray]:
        arrays = {name: variable.numpy() for name, variable in self._named_variables().items()}
        return arrays | self.rewards.save()

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """What format 1, a new task or the start of self-play lacks is as it starts."""
        copies = {name.replace("weights/", "target/", 1): array for name, array in arrays.items()}
        arrays = {f"weights/{STATE}": self.layout.initial()[STATE], **copies, **arrays}
        for name, variable in self._named_variables().items():
            if name not in arrays or arrays[name].shape != variable.shape:
                raise UsageError(
                    f"The checkpoint's {name} does not fit the network that these settings build."
                )
            variable.assign(arrays[name])
        self.rewards.restore(arrays)
        self.vector = np.concatenate([arrays[f"weights/{name}"] for name in self.layout.groups])

    def adopt(self, vector: np.ndarray) -> None:
        """Takes the weights that all learners have agreed on. The optimiser and the target stay its own."""
        for name, part in self.layout.split(vector).items():
            self._state.weights[name].assign(part)
        self.vector = vector

    def start_from(self, vector: np.ndarray) -> None:
        """Takes another run's weights, for the target network too, and leaves the optimiser new."""
        vectors = self.layout.split(vector)
        copies = {f"{part}/{name}": vectors[name] for part in ("weights", "target") for name in vectors}
        self.restore(self.save() | copies)

    def start_from_clone(self, spec: Spec, config: Config, vector: np.ndarray) -> None:
        """Takes the policy and the inputs' statistics of an offline run with that spec and config."""
        clone: Any = _build(spec, config, 0)
        layout = Layout(clone)
        for variable, values in zip(layout.variables, np.split(vector, layout.offsets()[1:]), strict=True):
            variable.assign(values.reshape(variable.shape))
        self.algorithm.preprocessor.set_weights(clone.preprocessor.get_weights())
        self.algorithm.adopt(clone.torso, clone.policy)
        self.start_from(np.concatenate(list(self.layout.initial().values())))

    def _named_variables(self) -> dict[str, tf.Variable]:
        return {"/".join(path): variable for path, variable in tree.flatten_with_path(self._state)}

    def _numbers(self, env_steps: int) -> Numbers:
        config, rewards, settings = self.config, self.rewards, dict(self._settings)
        settings["learning_rate"] = np.float32(settings["learning_rate"])  # Adam scales it in float32.
        for name, schedule in self.algorithm.settings.schedules.items():
            if name in settings:
                settings[name] = settings[name] * schedules.factor(config, schedule, env_steps)
        epsilon = schedules.epsilon(config, env_steps)
        warmth = env_steps / (config.warm_up_steps or 1)
        return Numbers(rewards.weighed(settings), epsilon, warmth, self._seed, rewards.limit, *rewards.units)

    def _order(self, version: int) -> np.ndarray:
        """Shuffles on the host, from the seed and the version alone, so there is no random state to save."""
        _, items, epochs, minibatches = self.batching
        if minibatches == 1:
            return np.zeros((epochs, 0), np.int32)
        order = np.tile(np.arange(items, dtype=np.int32), (epochs, 1))
        if not self.config.replay_size:  # Replay's draws are in random order already.
            order = np.random.default_rng([self.config.seed, version]).permuted(order, axis=1)
        return order.reshape(epochs * minibatches, -1)

    def _compile(self, run: Callable[..., tf.Tensor], first: list[tf.Tensor]) -> tf.Tensor:
        began, program = time.perf_counter(), self.program
        results = program.compile(run, self.variables, first, devices.suits_xla(self.spec, self.device))
        program.constants = {name: self._as_built.get(name) for name in self.constants}
        program.metric_names = self._update.metric_names
        if self.shapes:
            programs.keep(self.shapes, program)
        self.configure(self.config)  # Only the trace shows all that is constant.
        self.compile_seconds = time.perf_counter() - began
        return results


def _shapes(numbers: Mapping[str, np.ndarray]) -> dict[str, tuple[int, ...]]:
    return {name: value.shape for name, value in numbers.items()}


def _build(spec: Spec, config: Config, seed: int, precision: str = "float32") -> Algorithm:
    """Keras seeds each initialiser from Python's global generator, which is the caller's in a serial run."""
    callers_state = random.getstate()
    random.seed(seed)
    try:
        with tf.device("CPU"):
            return registry.find(config.algo)(spec, config.model_copy(update={"precision": precision}))
    finally:
        random.setstate(callers_state)
