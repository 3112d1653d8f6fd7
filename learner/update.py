"""The one update loop: a pure function from the learner's state and a batch to its next state."""

from typing import NamedTuple

import tensorflow as tf

from greenroom.core.rollout import Rollout
from greenroom.core.settings import trains_on_sequences
from greenroom.learner import batches
from greenroom.learner.algorithm import Algorithm, Tensors
from greenroom.learner.parameters import Layout

ADAM_DECAYS = (0.9, 0.999)
ADAM_EPSILON = 1e-5


class State(NamedTuple):
    weights: Tensors  # The vectors of the `Layout`.
    first_moments: Tensors  # Adam's, for each optimiser.
    second_moments: Tensors
    gradient_steps: tf.Tensor


class Update:
    def __init__(self, algorithm: Algorithm, layout: Layout) -> None:
        self._algorithm, self._layout, self._config = algorithm, layout, algorithm.config
        self.figure_names: dict[
            str, bool
        ] = {}  # Filled by the trace: whether each has a value for each head.

    def initial_state(self) -> State:
        weights = self._layout.initial()
        zeros = {name: tf.zeros_like(weights[name]) for name in self._algorithm.optimisers}
        return State(tf.nest.map_structure(tf.constant, weights), zeros, zeros, tf.constant(0, tf.int64))

    def __call__(
        self, state: State, rollout: Rollout, order: tf.Tensor, scheduled: Tensors
    ) -> tuple[State, tf.Tensor]:
        """Row i of `order` picks the minibatch of gradient step i. Also returns the figures, as one vector."""
        algorithm, layout = self._algorithm, self._layout
        rollout = batches.unpack(rollout, algorithm.spec)
        with layout.using(state.weights) as scope:
            targets, figures = algorithm.prepare(rollout)
        updated = state._replace(weights=layout.vectors(scope))

        batch = (
            (rollout, targets) if trains_on_sequences(self._config) else batches.as_steps(rollout, targets)
        )
        updated, step_figures = self._descend(updated, batch, order, scheduled)

        # Only now, so that the gradient steps see inputs scaled as they were for the actors.
        with layout.using(updated.weights) as scope:
            algorithm.preprocessor.observe([states[:-1] for states in rollout.states], rollout.weights)
        updated = updated._replace(weights=layout.vectors(scope))

        vectors = [vector for vector in tf.nest.flatten(updated) if vector.dtype.is_floating]
        is_finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(vector)) for vector in vectors])
        figures = tf.concat([step_figures, self._packed(figures), [tf.cast(is_finite, tf.float32)]], 0)
        return tf.nest.map_structure(lambda new, old: tf.where(is_finite, new, old), updated, state), figures

    def _descend(
        self, state: State, batch: tuple[Rollout, Tensors], order: tf.Tensor, scheduled: Tensors
    ) -> tuple[State, tf.Tensor]:
        count = order.shape[0]
        if count == 1:
            return self._gradient_step(state, *batch, scheduled)

        def body(index: tf.Tensor, state: State, figures: tf.TensorArray) -> tuple:
            minibatch = batch
            if self._config.minibatches > 1:
                minibatch = tf.nest.map_structure(lambda array: tf.gather(array, order[index], axis=1), batch)
            state, step_figures = self._gradient_step(state, minibatch[0], minibatch[1], scheduled)
            return index + 1, state, figures.write(index, step_figures)

        start = (0, state, tf.TensorArray(tf.float32, count))
        _, state, figures = tf.while_loop(
            lambda index, *_: index < count, body, start, maximum_iterations=count
        )
        return state, tf.reduce_mean(figures.stack(), 0)

    def _gradient_step(
        self, state: State, rollout: Rollout, targets: Tensors, scheduled: Tensors
    ) -> tuple[State, tf.Tensor]:
        trained = {name: state.weights[name] for name in self._algorithm.optimisers}
        with tf.GradientTape() as tape:
            tape.watch(trained)
            with self._layout.using(state.weights):
                loss = self._algorithm.loss(rollout, targets, scheduled)
            total = tf.add_n([tf.reduce_sum(term) for term in loss.terms.values()])
        gradients = tape.gradient(total, trained)

        steps = state.gradient_steps + 1
        first_decay, second_decay = ADAM_DECAYS
        first_bias, second_bias = (1 - decay ** tf.cast(steps, tf.float32) for decay in ADAM_DECAYS)
        weights, first, second, norms = dict(state.weights), {}, {}, []
        for name, gradient in gradients.items():
            norms.append(tf.norm(gradient))
            gradient *= self._config.max_gradient_norm / tf.maximum(norms[-1], self._config.max_gradient_norm)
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

        figures = {f"loss/{name}": term for name, term in loss.terms.items()} | loss.statistics
        figures["gradient_norm"] = tf.norm(tf.stack(norms))
        return State(weights, first, second, steps), self._packed(figures)

    def _packed(self, figures: Tensors) -> tf.Tensor:
        self.figure_names |= {name: figure.shape.rank > 0 for name, figure in figures.items()}
        return tf.concat([tf.zeros(0), *(tf.reshape(figure, [-1]) for figure in figures.values())], 0)
