"""Runs an XLA function of TensorFlow's on a GPU host that has JAX but no TensorFlow.

That checks the arithmetic and the speed on the card, though not TensorFlow's own placement and copies.
"""

import re
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np


def save(function: Any, arguments: Sequence[Any], expected: np.ndarray, folder: Path) -> None:
    """Needs TensorFlow. `expected` is what the function's first output should be."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "program.mlir").write_text(function.experimental_get_compiler_ir(*arguments)(stage="stablehlo"))
    # XLA leaves out empty arguments.
    inputs = [array for array in (argument.numpy() for argument in arguments) if array.size]
    np.savez_compressed(folder / "inputs.npz", *inputs)
    np.save(folder / "expected.npy", expected)


def measure(folder: Path, calls: int = 10) -> dict[str, Any]:
    """Needs JAX. Compiles the program for its first device, compares its output, and times it."""
    import jax
    from jax.extend import backend

    client = backend.get_backend()
    device = client.devices()[0]
    # Outputs that overwrite their inputs would spoil the inputs for the next call.
    text = re.sub(
        r"(tf\.aliasing_output|mhlo\.input_output_alias)", r"\1_off", (folder / "program.mlir").read_text()
    )
    text = text.replace("mhlo.copy", "stablehlo.convert")  # JAX does not read TensorFlow's dialect.
    program = client.compile_and_load(text, [device], backend.get_compile_options(1, 1))
    with jax.enable_x64():  # For the count of gradient steps.
        inputs = jax.device_put(list(np.load(folder / "inputs.npz").values()), device)
    expected = np.load(folder / "expected.npy")
    error = np.linalg.norm(np.asarray(program.execute(inputs)[0], float) - expected) / np.linalg.norm(
        expected
    )

    seconds = []
    for _ in range(5):
        began = time.perf_counter()
        jax.block_until_ready([program.execute(inputs) for _ in range(calls)])
        seconds.append((time.perf_counter() - began) / calls)
    return {
        "device": device.device_kind,
        "relative_error": float(error),
        "ms_per_call": 1e3 * statistics.median(seconds),
    }
