"""Compiles the update, and keeps what is compiled for the later runs of this process.

TensorFlow never frees an XLA program, so each run of a sweep would otherwise add 40 MB, and wait for it too.
"""

import collections
import contextlib
import ctypes
import dataclasses
import platform
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from greenroom.core.messages import Example, Graph
from greenroom.learner.update import compile_cache, contract


@dataclasses.dataclass
class Program:
    """It holds no weights: the learner's variables are among its arguments."""

    # The settings that are built into it.
    constants: dict[str, Any] = dataclasses.field(default_factory=dict)
    metric_names: dict[str, bool] = dataclasses.field(default_factory=dict)
    exported: tuple[dict[str, Graph], Example] | None = None
    update: tf.types.experimental.ConcreteFunction | None = None

    def compile(
        self,
        run: Callable[..., tf.Tensor],
        state: Sequence[tf.Variable],
        first: Sequence[tf.Tensor],
        use_xla: bool,
    ) -> tf.Tensor:
        """Compiles by making the first call, and returns its result."""
        update = tf.function(run, jit_compile=use_xla, autograph=False).get_concrete_function(*state, *first)
        contract.check_pure(update, state)
        try:
            with compile_cache.offering(update) if use_xla else contextlib.nullcontext():
                result = update(*state, *first)
        except compile_cache.Refused:
            return self.compile(run, state, first, use_xla)
        except tf.errors.InvalidArgumentError as error:
            if not use_xla or "unsupported operations" not in error.message:
                raise
            return self.compile(run, state, first, use_xla=False)  # The user's code has one that XLA lacks.
        self.update = update
        if platform.libc_ver()[0] == "glibc":  # It would keep all that XLA has used.
            ctypes.CDLL(None).malloc_trim(0)
        return result

    def __call__(self, handles: Sequence[tf.Tensor], tensors: Sequence[tf.Tensor]) -> tf.Tensor:
        """Skips the matching of arguments to the signature, which is a tenth of a small update's time."""
        assert self.update is not None
        return self.update.inference_fn.call_flat(*handles, *tensors, *self.update.captured_inputs)[0]


_by_shapes: dict[Hashable, list[Program]] = collections.defaultdict(list)


def find(shapes: Hashable, settings: Mapping[str, Any]) -> Program | None:
    for program in _by_shapes[shapes]:
        if all(settings.get(name) == value for name, value in program.constants.items()):
            return program
    return None


def keep(shapes: Hashable, program: Program) -> None:
    _by_shapes[shapes].append(program)
