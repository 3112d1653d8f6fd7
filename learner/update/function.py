"""The one update loop: a pure function from the learner's state and a batch to its next state."""

from typing import NamedTuple

import tensorflow as tf

from greenroom.core.batching import Batching
from greenroom.core.rollout import Rollout
from greenroom.learner.algorithm import Algorithm, Step, Tensors
from greenroom.learner.update import batches
from greenroom.learner.update.parameters import Layout

ADAM_DECAYS = (0.9, 0.999)
ADAM_EPSILON = 1e-5


class State(NamedTuple):
    weights: Tensors  # The vectors of the `Layout`.
    target: Tensors  # Their slow copy, for an algorithm that has one.
    first_moments: Tensors  # Adam's, for each optimiser.
    second_moments: Tensors
    gradient_steps: tf.Tensor


class Update:
    def __init__(self, algorithm: Algorithm, layout: Layout) -> None:
        self._algorithm, self._layout, self._config = algorithm, layout, algorithm.config
        self._batching = Batching.of(algorithm.config)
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
        self, state: State, rollout: Rollout, targets: Tensors, order: tf.Tensor, scheduled: Tensors
    ) -> tuple[State, tf.Tensor]:
        """Row i of `order` picks the minibatch of gradient step i.

        Also returns one vector: the metrics, any priorities, and 1 if the update was finite and so applied.
        """
        algorithm, layout = self._algorithm, self._layout
        rollout = batches.unpack(rollout, algorithm.spec)
        with layout.using(state.weights) as scope:
            prepared, statistics = algorithm.prepare(rollout)
        updated = state._replace(weights=layout.vectors(scope))
        metrics = self._packed(statistics)

        batch = (rollout, targets | prepared)
        # A lone gradient step sees the batch as `prepare` did, so the compiler shares their forward pass.
        if not self._batching.by_sequence and order.shape[0] > 1:
            batch = batches.as_steps(*batch)
        updated, step_metrics, priorities = self._descend(updated, batch, order, scheduled)

        # Only now, so that the gradient steps see inputs scaled as they were for the actors.
        with layout.using(updated.weights) as scope:
            algorithm.preprocessor.observe([states[:-1] for states in rollout.states], rollout.weights)
        updated = updated._replace(weights=layout.vectors(scope))

        report = tf.concat([metrics, step_metrics, priorities], 0)
        vectors = [vector for vector in tf.nest.flatten([updated, report]) if vector.dtype.is_floating]
        is_finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(vector)) for vector in vectors])
        state = tf.nest.map_structure(lambda new, old: tf.where(is_finite, new, old), updated, state)
        return state, tf.concat([report, [tf.cast(is_finite, tf.float32)]], 0)

    def _descend(
        self, state: State, batch: tuple[Rollout, Tensors], order: tf.Tensor, scheduled: Tensors
    ) -> tuple[State, tf.Tensor, tf.Tensor]:
        count = order.shape[0]
        if count == 1:
            return self._gradient_step(state, *batch, scheduled)

        def body(
            index: tf.Tensor, state: State, metrics: tf.TensorArray, priorities: tf.TensorArray
        ) -> tuple:
            rollout, targets = batch
            if self._batching.minibatches > 1:
                rollout, targets = tf.nest.map_structure(
                    lambda array: tf.gather(array, order[index], axis=1), batch
                )
            state, step_metrics, step_priorities = self._gradient_step(state, rollout, targets, scheduled)
            return (
                index + 1,
                state,
                metrics.write(index, step_metrics),
                priorities.write(index, step_priorities),
            )

        start = (0, state, tf.TensorArray(tf.float32, count), tf.TensorArray(tf.float32, count))
        _, state, metrics, priorities = tf.while_loop(
            lambda i, *_: i < count, body, start, maximum_iterations=count
        )
        return state, tf.reduce_mean(metrics.stack(), 0), tf.reshape(priorities.stack(), [-1])

    def _gradient_step(
        self, state: State, rollout: Rollout, targets: Tensors, scheduled: Tensors
    ) -> tuple[State, tf.Tensor, tf.Tensor]:
        config, layout = self._config, self._layout
        trained = {name: state.weights[name] for name in self._algorithm.optimisers}
        step = Step(targets, scheduled, lambda: layout.using(state.weights | state.target))
        with tf.GradientTape() as tape:
            tape.watch(trained)
            with layout.using(state.weights):
                loss = self._algorithm.loss(rollout, step)
            total = tf.add_n([tf.reduce_sum(term) for term in loss.terms.values()])
        gradients = tape.gradient(total, trained)

        steps = state.gradient_steps + 1
        first_decay, second_decay = ADAM_DECAYS
        first_bias, second_bias = (1 - decay ** tf.cast(steps, tf.float32) for decay in ADAM_DECAYS)
        weights, first, second, norms = dict(state.weights), {}, {}, []
        for name, gradient in gradients.items():
            norms.append(tf.norm(gradient))
            gradient *= config.max_gradient_norm / tf.maximum(norms[-1], config.max_gradient_norm)
            first[name] = first_decay * state.first_moments[name] + (1 - first_decay) * gradient
            second[name] = second_decay * state.second_moments[name] + (1 - second_decay) * tf.square(
                gradient
            )
            rate = (
                self._algorithm.optimisers[name].learning_rate
                * scheduled["learning_rate_factor"]
                / first_bias
            )
            weights[name] -= rate * first[name] / (tf.sqrt(second[name] / second_bias) + ADAM_EPSILON)
        pull = tf.where(steps % config.target_period == 0, config.target_rate, 0.0)
        target = {name: (1 - pull) * slow + pull * weights[name] for name, slow in state.target.items()}

        metrics = {f"loss/{name}": term for name, term in loss.terms.items()} | loss.statistics
        metrics["gradient_norm"] = tf.norm(tf.stack(norms))
        priorities = tf.zeros(0) if loss.priorities is None else loss.priorities
        return State(weights, target, first, second, steps), self._packed(metrics), priorities

    def _packed(self, metrics: Tensors) -> tf.Tensor:
        self.metric_names |= {name: metric.shape.rank > 0 for name, metric in metrics.items()}
        return tf.concat([tf.zeros(0), *(tf.reshape(metric, [-1]) for metric in metrics.values())], 0)
