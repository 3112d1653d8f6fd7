"""Runs an XLA function of TensorFlow's on a GPU host that has JAX but no TensorFlow.

That checks the arithmetic and the speed on the card, though not TensorFlow's own placement and copies.
"""

import re
import statistics
import timeit
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np


def save(function: Any, state: Sequence[Any], batch: Sequence[Any], folder: Path) -> None:
    """Needs TensorFlow. The function takes the state, which stays on the card, and then the batch."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "program.mlir").write_text(
        function.experimental_get_compiler_ir(*state, *batch)(stage="stablehlo")
    )
    np.savez_compressed(folder / "state", *(variable.numpy() for variable in state))
    np.savez_compressed(
        folder / "batch", *(one for one in batch if all(one.shape))
    )  # XLA drops empty tensors.


def measure(folder: Path, calls: int = 10) -> dict[str, Any]:
    """Needs JAX. Compiles the program for its first device, compares it with any result, and times it."""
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
    state, batch = (list(np.load(folder / f"{name}.npz").values()) for name in ("state", "batch"))
    with jax.enable_x64():  # For the count of gradient steps.
        state = jax.device_put(state, device)

    def copied() -> list[Any]:
        return jax.block_until_ready(jax.device_put(batch, device))

    def update(on_card: list[Any]) -> np.ndarray:
        return np.asarray(program.execute(state + on_card)[0])

    def staged() -> None:
        upcoming = stager.submit(copied)
        update(resident)
        upcoming.result()

    def milliseconds(call: Callable[[], Any]) -> float:
        return round(1e3 * statistics.median(timeit.repeat(call, number=calls, repeat=5)) / calls, 2)

    resident, stager = copied(), ThreadPoolExecutor(1)
    output, compiled = update(resident), program.hlo_modules()[0].to_string()
    loops = [line for line in compiled.splitlines() if " while(" in line]
    result = {
        "device": device.device_kind,
        "batch_mb": round(sum(array.nbytes for array in batch) / 1e6, 2),
        "ms_on_the_card": milliseconds(lambda: update(resident)),
        "ms_after_a_copy": milliseconds(lambda: update(copied())),
        "ms_beside_the_next_copy": milliseconds(staged),
        "loops_of_unknown_length": sum("known_trip_count" not in line for line in loops),
        "repeats": all(np.array_equal(output, update(resident)) for _ in range(calls)),
        "checksum": zlib.crc32(output.tobytes()),
    }
    if (expected := folder / "expected.npy").exists():
        result["error"] = float(np.linalg.norm(output.astype(float) - np.load(expected)))
    return result
