"""Refuses, while it is traced, what an algorithm returns or does that the update could not honour."""

from collections.abc import Collection

import tensorflow as tf

from greenroom.core.errors import UsageError
from greenroom.core.rollout import Rollout
from greenroom.learner.algorithm import Algorithm, Decision, Loss, Tensors


def check_metrics(metrics: Tensors, heads: int, earlier: Collection[str]) -> None:
    for name, metric in metrics.items():
        if metric.shape not in ([], [heads]):
            raise UsageError(
                f"The term or statistic {name!r} has shape {metric.shape}. It must be a scalar, or have one "
                f"entry for each value head: ({heads},). Average it, as with losses.masked_mean."
            )
        if name in earlier:
            raise UsageError(f"The name {name!r} is taken by another metric. Call the statistic otherwise.")


def check_targets(targets: Tensors, rollout: Rollout) -> None:
    steps, width = rollout.weights.shape
    for name, target in targets.items():
        if target.shape[:2] not in ([steps, width], [steps + 1, width], [1, width]):
            raise UsageError(
                f"The target {name!r} has shape {target.shape}. It must start with the batch's time and "
                f"environments, ({steps}, {width}), so that it can be cut into minibatches."
            )


def check_loss(loss: Loss, rollout: Rollout, replays: bool) -> None:
    if not (isinstance(loss, Loss) and loss.terms):
        raise UsageError("`loss` must return a Loss with at least one term.")
    if replays and loss.ends_update is not None:
        raise UsageError("With replay, every unroll needs its priority, so `ends_update` cannot be used.")
    width = rollout.weights.shape[1]
    if replays and (loss.priorities is None or loss.priorities.shape != [width]):
        raise UsageError(f"With replay, `loss` must return a priority for each unroll, of shape ({width},).")


def check_gradients(gradients: Tensors) -> None:
    for name, gradient in gradients.items():
        if gradient is None:
            raise UsageError(
                f"No term of the loss depends on what the optimiser {name!r} trains. "
                "Its layers must be built in __init__."
            )


def check_decision(algorithm: Algorithm, decision: Decision) -> None:
    shapes = [leaf.shape for leaf in algorithm.spec.actions] + [(), (algorithm.memory_size,)]
    dtypes = [leaf.action_dtype.name for leaf in algorithm.spec.actions] + ["float32"] * 2
    given = [*decision.actions, decision.log_probs, decision.memory]
    if len(given) != len(shapes) or not all(
        tensor.dtype.name == dtype and tensor.shape.is_compatible_with([None, *shape])
        for tensor, shape, dtype in zip(given, shapes, dtypes, strict=True)
    ):
        wanted = ", ".join(f"{dtype} {[None, *shape]}" for dtype, shape in zip(dtypes, shapes, strict=True))
        got = ", ".join(f"{tensor.dtype.name} {tensor.shape}" for tensor in given)
        raise UsageError(f"`act` must give its actions, log-probabilities and memory as {wanted}, not {got}.")


def check_pure(function: tf.types.experimental.ConcreteFunction, own: Collection[tf.Variable] = ()) -> None:
    """Anything else that changes between calls would be missing from checkpoints, and from the actors."""
    for variable in function.variables:
        if not any(variable is known for known in own):
            raise UsageError(
                f"The algorithm uses the variable {variable.name}, which is no Keras variable of its own. "
                "Make it in __init__, as a keras.Variable or in a built layer, and keep it in an attribute."
            )
    definition = function.graph.as_graph_def()
    for nodes in (definition.node, *(body.node_def for body in definition.library.function)):
        for operation in {node.op for node in nodes}:
            if operation.startswith(("Random", "TruncatedNormal", "Multinomial")):
                raise UsageError(
                    f"The algorithm draws from tf.random ({operation}), which the run's seed does not reach. "
                    "Use self.noise, or in `act` the argument noise."
                )
