"""The one update loop: a pure function from the learner's state and a batch to its next state."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from greenroom.core.errors import UsageError
from greenroom.core.metric_names import RUN_METRICS
from greenroom.core.rollout import Rollout
from greenroom.learner.algorithm import Algorithm, Step, Tensors
from greenroom.learner.update import batches, contract
from greenroom.learner.update.adam import adam_step
from greenroom.learner.update.parameters import Layout


class State(NamedTuple):
    weights: Tensors  # The vectors of the `Layout`.
    target: Tensors  # Their slow copy, for an algorithm that has one.
    first_moments: Tensors  # Adam's, for each optimiser.
    second_moments: Tensors
    gradient_steps: tf.Tensor


class Numbers(NamedTuple):
    """All that changes between updates beside the state and the batch, as arrays or as tensors."""

    settings: dict[str, Any]  # after their schedules
    epsilon: Any
    warmth: Any
    seed: Any
    reward_limit: Any  # [K]
    reward_unit: Any
    value_unit: Any
    extra_units: Any


class Update:
    def __init__(self, algorithm: Algorithm, layout: Layout) -> None:
        self._algorithm, self._layout, self._config = algorithm, layout, algorithm.config
        self._batching = algorithm.batching(algorithm.config)
        # Filled by the trace: whether each has a value for each head.
        self.metric_names: dict[str, bool] = {}

    def initial_state(self) -> State:
        weights = tf.nest.map_structure(tf.constant, self._layout.initial())
        trained = {name: weights[name] for name in self._algorithm.optimisers}
        zeros = tf.nest.map_structure(tf.zeros_like, trained)
        return State(
            weights, trained if self._algorithm.has_target else {}, zeros, zeros, tf.constant(0, tf.int64)
        )

    def __call__(
        self, state: State, rollout: Rollout, targets: Tensors, order: tf.Tensor, numbers: Numbers
    ) -> tuple[State, tf.Tensor]:
        """Row i of `order` picks the minibatch of gradient step i.

        Also returns one vector: the metrics, any priorities, and 1 if the update was finite and so applied.
        """
        algorithm, layout = self._algorithm, self._layout
        rollout = batches.unpack(rollout, algorithm.spec, numbers.reward_limit)
        with self._tracing(state, numbers), layout.using(state.weights) as scope:
            prepared, statistics = algorithm.prepare(rollout)
        scope.refuse_assignments("`prepare`", layout.variables)
        contract.check_targets(prepared, rollout)
        updated = state._replace(weights=state.weights | layout.assigned(scope))
        self.metric_names, self._taken_names = {}, RUN_METRICS
        metrics = self._packed(statistics)
        self._taken_names |= {*statistics}

        batch = (rollout, targets | prepared)
        # A lone gradient step sees the batch as `prepare` did, so the compiler shares their forward pass.
        if not self._batching.by_sequence and order.shape[0] > 1:
            batch = batches.as_steps(*batch)
        updated, step_metrics, priorities = self._descend(updated, batch, order, numbers)

        # Only now, so that the gradient steps see inputs scaled as they were for the actors.
        with self._tracing(updated, numbers), layout.using(updated.weights) as scope:
            batches.observe(algorithm, rollout)
        updated = updated._replace(weights=updated.weights | layout.assigned(scope))

        report = tf.concat([metrics, step_metrics, priorities], 0)
        vectors = [vector for vector in tf.nest.flatten([updated, report]) if vector.dtype.is_floating]
        is_finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(vector)) for vector in vectors])
        return _either(is_finite, updated, state), tf.concat([report, [tf.cast(is_finite, tf.float32)]], 0)

    def _descend(
        self, state: State, batch: tuple[Rollout, Tensors], order: tf.Tensor, numbers: Numbers
    ) -> tuple[State, tf.Tensor, tf.Tensor]:
        count, steps_before = order.shape[0], state.gradient_steps

        def body(
            index: tf.Tensor, state: State, metrics: tf.TensorArray, priorities: tf.TensorArray
        ) -> tuple:
            rollout, targets = batch
            if self._batching.minibatches > 1:
                rollout, targets = tf.nest.map_structure(
                    lambda array: tf.gather(array, order[index], axis=1), batch
                )
            stepped, step_metrics, step_priorities, ends = self._gradient_step(
                state, rollout, targets, numbers
            )
            self._may_end_early = ends is not None
            going_on = (
                (index + 1, stepped) if ends is None else _either(ends, (count, state), (index + 1, stepped))
            )
            return *going_on, metrics.write(index, step_metrics), priorities.write(index, step_priorities)

        start = (0, state, tf.TensorArray(tf.float32, count), tf.TensorArray(tf.float32, count))
        _, state, metrics, priorities = (
            body(*start) if count == 1 else tf.while_loop(lambda i, *_: i < count, body, start)
        )
        means = tf.reduce_mean(metrics.stack(), 0)
        if self._may_end_early:  # The step that ended it has metrics too, and those after it have zeros.
            taken = tf.cast(state.gradient_steps - steps_before, tf.float32)
            means = tf.concat([means * count / tf.minimum(taken + 1, count), [taken]], 0)
            self.metric_names["gradient_steps"] = False
        return state, means, tf.reshape(priorities.stack(), [-1])

    def _gradient_step(
        self, state: State, rollout: Rollout, targets: Tensors, numbers: Numbers
    ) -> tuple[State, tf.Tensor, tf.Tensor, tf.Tensor | None]:
        algorithm, layout, settings = self._algorithm, self._layout, numbers.settings

        @contextlib.contextmanager
        def target_network() -> Iterator[None]:
            if not algorithm.has_target:
                raise UsageError("step.target_network needs has_target = True in the algorithm.")
            with layout.using(state.weights | state.target) as slow:
                yield
            slow.refuse_assignments("The target network")

        scheduled = {name: settings[name] for name in settings if name in algorithm.settings.schedules}
        scheduled |= {"epsilon": numbers.epsilon, "warmth": numbers.warmth}
        step = Step(
            targets, scheduled, target_network, numbers.reward_unit, numbers.value_unit, numbers.extra_units
        )
        trained = {name: state.weights[name] for name in algorithm.optimisers}
        with tf.GradientTape() as tape:
            tape.watch(trained)
            with self._tracing(state, numbers), layout.using(state.weights) as scope:
                loss = algorithm.loss(rollout, step)
            contract.check_loss(loss, rollout, replays=bool(self._config.replay_size))
            total = tf.add_n([tf.reduce_sum(term) for term in loss.terms.values()])
        scope.refuse_assignments("`loss`", layout.untrained)
        gradients = tape.gradient(total, trained)
        contract.check_gradients(gradients)

        steps, most = state.gradient_steps + 1, settings["max_gradient_norm"]
        weights, first, second, norms = state.weights | layout.assigned(scope), {}, {}, []
        for name, gradient in gradients.items():
            norms.append(tf.norm(gradient))
            _, own_rate, period = algorithm.optimisers[name]
            rate = settings["learning_rate"] * (
                1 if own_rate is None else own_rate / self._config.learning_rate
            )
            before = (weights[name], state.first_moments[name], state.second_moments[name])
            clipped = gradient * (most / tf.maximum(norms[-1], most))
            after = adam_step(
                *before, clipped, rate, steps if period == 1 else tf.maximum(steps // period, 1)
            )
            weights[name], first[name], second[name] = (
                after if period == 1 else _either(steps % period == 0, after, before)
            )
        pull = tf.where(steps % self._config.target_period == 0, settings[algorithm.target_rate_setting], 0.0)
        target = {name: (1 - pull) * slow + pull * weights[name] for name, slow in state.target.items()}

        metrics = {f"loss/{name}": term for name, term in loss.terms.items()} | loss.statistics
        packed = tf.concat([self._packed(metrics), [tf.norm(tf.stack(norms))]], 0)
        self.metric_names["gradient_norm"] = False
        priorities = loss.priorities if self._config.replay_size else tf.zeros(0)
        return State(weights, target, first, second, steps), packed, priorities, loss.ends_update

    @contextlib.contextmanager
    def _tracing(self, state: State, numbers: Numbers) -> Iterator[None]:
        algorithm = self._algorithm
        with (
            algorithm.settings.holding(numbers.settings),
            algorithm.noise.following(numbers.seed, state.gradient_steps),
        ):
            yield

    def _packed(self, metrics: Tensors) -> tf.Tensor:
        metrics = {name: tf.cast(metric, tf.float32) for name, metric in metrics.items()}
        contract.check_metrics(metrics, self._algorithm.heads.count, self._taken_names)
        self.metric_names |= {name: metric.shape.rank > 0 for name, metric in metrics.items()}
        return tf.concat([tf.zeros(0), *(tf.reshape(metric, [-1]) for metric in metrics.values())], 0)


def _either(condition: tf.Tensor, chosen: Any, otherwise: Any) -> Any:
    return tf.nest.map_structure(lambda first, second: tf.where(condition, first, second), chosen, otherwise)
