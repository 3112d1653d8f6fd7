"""Times TD(λ), Retrace and V-trace, forward and backward, against trfl and rlax.

    python scripts/benchmark_losses.py [--peers VENV]

Prints the Markdown tables of docs/losses.md. The peers live in their own virtual environment, which
is made if it is missing. All contenders run there in one process and take turns, so that they share
the machine's noise, and their losses and gradients must agree before anything is timed.
"""

import argparse
import importlib
import importlib.metadata
import os
import statistics
import subprocess
import sys
import time
import types
import venv
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
# rlax brings the build of TensorFlow Probability that its JAX needs, which serves trfl too.
PEERS = ["trfl==1.2.0", "rlax==0.1.9"]
SIZES = [(32, 64), (128, 256), (1024, 64)]
LENGTHS, LONG_BATCH = [100, 1_000, 10_000], 16
ACTIONS = 18
LAMBDA = 0.9
CALLS_PER_TURN = 5

Inputs = dict[str, Any]
Call = Callable[[], Any]

# The inputs of each loss, and how many of the first ones are differentiated.
WORKLOADS = {
    "td_lambda": (["values", "rewards", "discounts", "bootstrap"], 1),
    "retrace": (["qs", "target_qs", "actions", "rewards", "discounts", "policy", "behaviour"], 1),
    "vtrace_from_logits": (
        ["logits", "values", "old_logits", "actions", "discounts", "rewards", "bootstrap"],
        2,
    ),
}


def make_inputs(loss: str, length: int, batch: int) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    steps = (length, batch)
    arrays: Inputs = {name: rng.normal(size=steps) for name in ("values", "rewards")}
    arrays |= {
        name: rng.normal(size=(*steps, ACTIONS)) for name in ("qs", "target_qs", "logits", "old_logits")
    }
    arrays["discounts"] = 0.99 * (rng.random(steps) > 0.02)
    arrays["bootstrap"] = rng.normal(size=batch)
    arrays["policy"] = rng.dirichlet(np.ones(ACTIONS), steps)
    arrays["behaviour"] = rng.uniform(0.02, 0.1, steps)
    arrays["actions"] = rng.integers(ACTIONS, size=steps)
    return [arrays[name].astype(np.int32 if name == "actions" else np.float32) for name in WORKLOADS[loss][0]]


def tensorflow_step(library: Any, loss: str) -> Callable[..., Any]:
    """Returns the summed loss and its gradients; `library` is trfl or greenroom.losses."""
    import tensorflow as tf

    def total(*inputs: Any) -> Any:
        if loss == "td_lambda":
            return tf.reduce_sum(library.td_lambda(*inputs, LAMBDA).loss)
        if loss == "retrace":
            return tf.reduce_sum(library.retrace(LAMBDA, *inputs).loss)
        logits, values, old_logits, actions, discounts, rewards, bootstrap = inputs
        out = library.vtrace_from_logits(old_logits, logits, actions, discounts, rewards, values, bootstrap)
        return tf.reduce_sum(
            0.5 * tf.square(out.vs - values) - out.target_action_log_probs * out.pg_advantages
        )

    def step(*inputs: Any) -> Any:
        trained = inputs[: WORKLOADS[loss][1]]
        with tf.GradientTape() as tape:
            tape.watch(trained)
            value = total(*inputs)
        return value, [tf.convert_to_tensor(gradient) for gradient in tape.gradient(value, trained)]

    return step


def rlax_step(loss: str) -> Callable[..., Any]:
    import jax
    import jax.numpy as jnp
    import rlax

    def td_lambda(values: Any, rewards: Any, discounts: Any, bootstrap: Any) -> Any:
        return rlax.l2_loss(
            rlax.td_lambda(values, rewards, discounts, jnp.append(values[1:], bootstrap), LAMBDA)
        )

    def retrace(qs: Any, target_qs: Any, actions: Any, *rest: Any) -> Any:
        rewards, discounts, policy, behaviour = rest
        steps = (actions[:-1], actions[1:], rewards[:-1], discounts[:-1], policy[1:], behaviour[1:])
        return rlax.l2_loss(rlax.retrace(qs[:-1], target_qs[1:], *steps, LAMBDA))

    def vtrace(logits: Any, values: Any, old_logits: Any, actions: Any, *rest: Any) -> Any:
        discounts, rewards, bootstrap = rest
        new, old = (rlax.batched_index(jax.nn.log_softmax(each), actions) for each in (logits, old_logits))
        next_values = jnp.append(values[1:], bootstrap)
        out = rlax.vtrace_td_error_and_advantage(values, next_values, rewards, discounts, jnp.exp(new - old))
        return rlax.l2_loss(out.errors) - new * jax.lax.stop_gradient(out.pg_advantage)

    names, trained = WORKLOADS[loss]
    column = {"td_lambda": td_lambda, "retrace": retrace, "vtrace_from_logits": vtrace}[loss]
    batched = jax.vmap(column, [0 if name == "bootstrap" else 1 for name in names])
    return jax.value_and_grad(lambda *inputs: batched(*inputs).sum(), tuple(range(trained)))


def tensorflow_call(step: Callable[..., Any], arrays: list[np.ndarray], jit: bool = True) -> Call:
    import tensorflow as tf

    inputs = [tf.constant(array) for array in arrays]
    function = tf.function(step, jit_compile=jit, autograph=False)
    return lambda: function(*inputs)


def jax_call(step: Callable[..., Any], arrays: list[np.ndarray]) -> Call:
    import jax

    inputs, function = jax.device_put(arrays), jax.jit(step)
    return lambda: jax.block_until_ready(function(*inputs))


def empty_step(*inputs: Any) -> Any:
    """Takes the arguments of a loss and does next to nothing with them."""
    return inputs[0][(0,) * len(inputs[0].shape)] + 1


def median_microseconds(calls: dict[str, Call], seconds: float) -> dict[str, float]:
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for call in calls.values():
        call()
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        for name, call in calls.items():
            call()  # Refills the caches that the contender before has emptied.
            for _ in range(CALLS_PER_TURN):
                start = time.perf_counter()
                call()
                samples[name].append(time.perf_counter() - start)
    return {name: 1e6 * statistics.median(times) for name, times in samples.items()}


def assert_agreement(calls: dict[str, Call]) -> None:
    (value, gradients), *others = (call() for call in calls.values())
    for name, (other_value, other_gradients) in zip(list(calls)[1:], others, strict=True):
        for ours, theirs in zip([value, *gradients], [other_value, *other_gradients], strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3, err_msg=name)


def print_row(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{cell:,.0f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |",
        flush=True,
    )


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|" + "---|" * len(titles))


def compare(losses: Any, seconds: float) -> None:
    import trfl

    print_header(
        *("Loss", "T×B", "Greenroom", "trfl", "trfl, XLA", "rlax", "Empty call: TF / JAX"),
        *("× trfl", "Net × trfl, XLA", "Net × rlax"),
    )
    for loss in WORKLOADS:
        for length, batch in SIZES:
            arrays = make_inputs(loss, length, batch)
            calls = {
                "ours": tensorflow_call(tensorflow_step(losses, loss), arrays),
                "trfl": tensorflow_call(tensorflow_step(trfl, loss), arrays, jit=False),
                "trfl_xla": tensorflow_call(tensorflow_step(trfl, loss), arrays),
                "rlax": jax_call(rlax_step(loss), arrays),
            }
            assert_agreement(calls)
            calls |= {
                "empty_tf": tensorflow_call(empty_step, arrays),
                "empty_jax": jax_call(empty_step, arrays),
            }
            ours, plain, xla, rlax, empty_tf, empty_jax = median_microseconds(calls, seconds).values()
            net = ours - empty_tf
            net_ratios = [
                f"{peer / net:.1f}" if net >= 1 else "in the noise"
                for peer in (xla - empty_tf, rlax - empty_jax)
            ]
            empty = f"{empty_tf:.0f} / {empty_jax:.0f}"
            print_row(
                f"`{loss}`",
                f"{length}×{batch}",
                ours,
                plain,
                xla,
                rlax,
                empty,
                f"{plain / ours:.1f}",
                *net_ratios,
            )


def scale(losses: Any, seconds: float) -> None:
    import tensorflow as tf

    print_header(
        "Loss", f"T (B = {LONG_BATCH})", "Net µs", "ns a step", "Memory, kB", "Bytes a step", "First call, s"
    )
    for loss in WORKLOADS:
        for length in LENGTHS:
            arrays, step = make_inputs(loss, length, LONG_BATCH), tensorflow_step(losses, loss)
            calls = {"ours": tensorflow_call(step, arrays), "empty": tensorflow_call(empty_step, arrays)}
            start = time.perf_counter()
            calls["ours"]()
            first_call = f"{time.perf_counter() - start:.2f}"
            ours, empty = median_microseconds(calls, seconds).values()
            memory = float(compiled_bytes(tf.function(step, jit_compile=True, autograph=False), arrays))
            steps, net = length * LONG_BATCH, ours - empty
            print_row(
                f"`{loss}`",
                f"{length:,}",
                net,
                f"{1e3 * net / steps:.1f}",
                memory / 1e3,
                memory / steps,
                first_call,
            )


def compiled_bytes(function: Any, arrays: list[np.ndarray]) -> int:
    """The size of all the buffers that XLA assigns to the function: inputs, outputs and scratch."""
    import tensorflow as tf
    from tensorflow.compiler.xla.service import hlo_pb2

    compiler_ir = function.experimental_get_compiler_ir(*map(tf.constant, arrays))
    program = hlo_pb2.HloProto.FromString(compiler_ir(stage="optimized_hlo_proto_serialized"))
    return sum(buffer.size for buffer in program.buffer_assignment.buffer_allocations)


def import_losses() -> Any:
    """Imports this checkout's losses without the rest of Greenroom, which the peers' environment lacks."""
    package = types.ModuleType("greenroom")
    package.__path__ = [str(ROOT)]
    sys.modules["greenroom"] = package
    return importlib.import_module("greenroom.losses")


def peers_python(folder: Path) -> Path:
    python = folder / "bin" / "python"
    if not python.exists():
        venv.create(folder, with_pip=True)
    if subprocess.run(
        [python, "-c", "import importlib.metadata as m; m.version('trfl')"], capture_output=True
    ).returncode:
        version = importlib.metadata.version("tensorflow")
        keras = f"tf-keras=={version.rpartition('.')[0]}.*"
        subprocess.run(
            [python, "-m", "pip", "install", "-q", f"tensorflow=={version}", keras, *PEERS], check=True
        )
    return python


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    parser.add_argument("--peers", type=Path, default=cache / "greenroom" / "loss-peers", metavar="VENV")
    parser.add_argument("--seconds", type=float, default=5, help="time spent measuring each comparison")
    args = parser.parse_args()
    if Path(sys.prefix).resolve() != args.peers.resolve():
        sys.exit(subprocess.run([peers_python(args.peers), __file__, *sys.argv[1:]]).returncode)

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    losses = import_losses()
    versions = ", ".join(
        f"{name} {importlib.metadata.version(name)}" for name in ("tensorflow", "trfl", "jax", "rlax")
    )
    print(f"Median µs on {os.cpu_count()} cores; {versions}.")
    compare(losses, args.seconds)
    scale(losses, args.seconds / 5)


if __name__ == "__main__":
    main()
