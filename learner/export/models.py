"""Writes a trained policy as a model that runs without Greenroom, from raw observations to actions."""

import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from greenroom.core.errors import UsageError, missing_extra, suggest
from greenroom.core.messages import ActingOutputs
from greenroom.core.quiet import native_logs_hidden
from greenroom.core.spaces import Leaf
from greenroom.learner.export.graphs import Graphs, to_litert
from greenroom.learner.learner import Learner

ONNX_OPSET = 17
LACKS_OPERATION = "lacks an operation of this network; --format savedmodel has them all."


def write(
    learner: Learner, vector: np.ndarray, format: str, out: Path, mask: bool = True, seat: int = 0
) -> str:
    """Returns the model's inputs and outputs, in words. It leaves nothing at `out` unless it is whole."""
    if format not in WRITERS:
        raise UsageError(f"Unknown format {format!r}.{suggest(format, WRITERS)} Known: {', '.join(WRITERS)}.")
    if out.exists():
        raise UsageError(f"{out} exists. Remove it, or choose another --out.")
    function = _greedy_policy(learner, vector, mask, seat)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=out.parent) as scratch:
            WRITERS[format](function, Path(scratch, "model"))
            Path(scratch, "model").rename(out)
    except OSError as error:
        raise UsageError(f"Cannot write {out}: {error.strerror}.") from None
    inputs = {tensor.name: tensor for tensor in function.input_signature}
    outputs = function.get_concrete_function().structured_outputs
    return "\n".join([f"Wrote {out}", *_listed("input ", inputs), *_listed("output", outputs)])


def _greedy_policy(learner: Learner, vector: np.ndarray, mask: bool, seat: int) -> Any:
    """The acting graph with its weights as constants, and without noise."""
    spec, layout, memory_size = learner.spec, learner.layout, learner.algorithm.memory_size
    graphs, vectors = Graphs(learner.algorithm, layout), layout.split(vector)
    observations, actions = _names("observation", spec.deployed.observations), _names("action", spec.actions)

    signature = [tf.TensorSpec((None, *leaf.shape), leaf.dtype, name) for name, leaf in observations.items()]
    if mask and spec.mask_size:
        signature.append(tf.TensorSpec((None, spec.mask_size), tf.bool, "action_mask"))
    if memory_size:
        signature.append(tf.TensorSpec((None, memory_size), tf.float32, "memory"))

    def policy(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        given = {entry.name: tensor for entry, tensor in zip(signature, tensors, strict=True)}

        def zeros(size: int) -> tf.Tensor:
            return tf.zeros([tf.shape(tensors[0])[0], size])

        seats = tf.fill(tf.shape(tensors[0])[:1], seat) if spec.seats > 1 else None
        with layout.using(tf.nest.map_structure(tf.constant, vectors)):
            flat = graphs.act(
                *spec.completed(tensors[: len(observations)], seats, None),
                given["memory"] if memory_size else zeros(0),
                given["action_mask"] if "action_mask" in given else zeros(spec.mask_size) < 1,
                zeros(spec.mask_size + spec.continuous_size),
                zeros(1),
            )
        decided = ActingOutputs.of(flat)
        outputs = dict(zip(actions, decided.env_actions, strict=True))
        return outputs | ({"next_memory": decided.memory} if memory_size else {})

    return tf.function(policy, input_signature=signature, autograph=False)


def _names(role: str, leaves: tuple[Leaf, ...]) -> dict[str, Leaf]:
    """Names that every format keeps as they are, as in observation_sensors_0."""
    named: dict[str, Leaf] = {}
    for leaf in leaves:
        name = re.sub(r"[^a-z0-9]", "_", "_".join([role, *map(str, leaf.path)]).lower())
        while name in named or name == "action_mask":
            name += "_"
        named[name] = leaf
    return named


def _listed(side: str, tensors: dict[str, Any]) -> list[str]:
    return [
        f"  {side} {name}: {tensor.dtype.name} [{', '.join(map(str, ['N', *tensor.shape[1:]]))}]"
        for name, tensor in tensors.items()
    ]


def _saved_model(function: Any, path: Path) -> None:
    with native_logs_hidden():
        tf.saved_model.save(tf.Module(), str(path), signatures=function.get_concrete_function())


def _litert(function: Any, path: Path) -> None:
    if not (program := to_litert(function.get_concrete_function())):
        raise UsageError(f"LiteRT {LACKS_OPERATION}")
    path.write_bytes(program)


def _onnx(function: Any, path: Path) -> None:
    try:
        import onnx
        import tf2onnx
    except ImportError:
        raise missing_extra("Export to ONNX", "onnx") from None
    with native_logs_hidden():
        model, _ = tf2onnx.convert.from_function(function, function.input_signature, opset=ONNX_OPSET)
    try:
        onnx.checker.check_model(model)  # tf2onnx copies what it cannot convert, and only logs that.
    except onnx.checker.ValidationError as error:
        raise UsageError(f"ONNX {LACKS_OPERATION} {str(error).splitlines()[0]}") from None
    path.write_bytes(model.SerializeToString())


WRITERS: dict[str, Callable[[Any, Path], None]] = {
    "savedmodel": _saved_model,
    "litert": _litert,
    "onnx": _onnx,
}
