"""Converts the arguments of a loss to tensors and checks their shapes against each other.

A shape pattern has one letter for each axis, such as "TBA", and a letter means one size throughout
a call. "" is a scalar, "1" an axis of size one and "*" any number of axes. "~" repeats the axes of
"*", each of which may also be 1.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any, NamedTuple

import tensorflow as tf

type TensorLike = Any  # A tensor, a variable, an array, a list or a number.
type Nest = Any  # One value, or lists, tuples and dicts of them.


class _Axes(NamedTuple):
    """The axes of an argument that one letter of its pattern stands for."""

    argument: str
    tensor: tf.Tensor
    span: slice

    @property
    def static(self) -> tf.TensorShape:
        return self.tensor.shape[self.span]

    @property
    def dynamic(self) -> tf.Tensor:
        return tf.shape(self.tensor)[self.span]


class Arguments:
    """Checks the arguments of one call. The first float argument sets the dtype of the others."""

    def __init__(self, function: str) -> None:
        self.function = function
        self._dtype: tf.DType | None = None
        self._axes: dict[str, _Axes] = {}

    def floats(self, argument: str, value: TensorLike, *patterns: str) -> tf.Tensor:
        """Returns `value` as a float tensor whose shape fits one of `patterns`."""
        tensor = tf.convert_to_tensor(value, dtype_hint=self._dtype)
        if self._dtype is None:
            self._dtype = tensor.dtype if tensor.dtype.is_floating else tf.float32
        if tensor.dtype != self._dtype:
            if tf.is_tensor(value) and tensor.dtype.is_floating and tensor.shape.rank != 0:
                raise TypeError(
                    f"{self.function}: {argument} is {tensor.dtype.name}, "
                    f"but the arguments before it are {self._dtype.name}"
                )
            tensor = tf.cast(tensor, self._dtype)
        return self.tensor(argument, tensor, *patterns)

    def integers(self, argument: str, value: TensorLike, *patterns: str) -> tf.Tensor:
        """Returns `value` as an int32 tensor whose shape fits one of `patterns`."""
        tensor = self.tensor(argument, value, *patterns)
        if not tensor.dtype.is_integer:
            raise TypeError(f"{self.function}: {argument} must hold integers, not {tensor.dtype.name}")
        return tf.cast(tensor, tf.int32)

    def mask(self, argument: str, value: TensorLike | None, *patterns: str) -> tf.Tensor | None:
        """Returns where `value` is not zero, or None for None."""
        return None if value is None else tf.cast(self.tensor(argument, value, *patterns), tf.bool)

    def tensor(self, argument: str, value: TensorLike, *patterns: str) -> tf.Tensor:
        """Returns `value` as a tensor of its own dtype whose shape fits one of `patterns`."""
        tensor = tf.convert_to_tensor(value)
        if tensor.shape.rank is None:
            if len(patterns) > 1 or _has_free_rank(patterns[0]):
                raise ValueError(f"{self.function}: the rank of {argument} must be known when tracing")
            tensor = tf.ensure_shape(tensor, [None] * len(patterns[0]))
        for pattern in patterns:
            spans = _spans(pattern, tensor.shape.rank)
            if spans is not None and all(self._fits(letter, tensor.shape[span]) for letter, span in spans):
                for letter, span in spans:
                    tensor = self._bind(letter, _Axes(argument, tensor, span))
                return tensor
        raise ValueError(self._mismatch(argument, tensor, patterns))

    def require(self, condition: bool, message: str) -> None:
        if not condition:
            raise ValueError(f"{self.function}: {message}")

    def require_between(self, argument: str, value: TensorLike, low: float, high: float) -> None:
        """Checks the range of a plain number. A tensor passes, since it may have no value yet."""
        if isinstance(value, Real):
            self.require(low <= float(value) <= high, f"{argument} must be in [{low}, {high}], not {value}")

    def forget(self, letters: str) -> None:
        """Frees `letters` to take new sizes, as the next head of a nested policy needs."""
        for letter in letters:
            self._axes.pop(letter, None)

    def _fits(self, letter: str, shape: tf.TensorShape) -> bool:
        if letter == "1":
            return shape.is_compatible_with([1])
        if letter == "~":
            full = self._axes["*"].static
            return full.rank == shape.rank and all(
                size in (1, None) or full_size in (size, None)
                for size, full_size in zip(shape, full, strict=True)
            )
        return letter not in self._axes or shape.is_compatible_with(self._axes[letter].static)

    def _bind(self, letter: str, axes: _Axes) -> tf.Tensor:
        """Records the first use of a letter, and defers to run time what tracing cannot compare."""
        if letter in "1~":
            return axes.tensor
        first = self._axes.setdefault(letter, axes)
        if first is axes or (first.static.is_fully_defined() and axes.static.is_fully_defined()):
            return axes.tensor
        if tracing_for_xla():
            # XLA drops assertions, but it refuses to compile a reshape to another size.
            shape = tf.shape(axes.tensor)
            expected = tf.concat([shape[: axes.span.start], first.dynamic, shape[axes.span.stop :]], 0)
            name = self.function + "." + re.sub(r"\W", "_", axes.argument, flags=re.ASCII)
            checked = tf.reshape(axes.tensor, expected, name=name)
            checked.set_shape(axes.tensor.shape)
            return checked
        report = [f"{self.function}: {axes.argument} has shape", tf.shape(axes.tensor)]
        report += [f"but {first.argument} has shape", tf.shape(first.tensor)]
        with tf.control_dependencies([tf.Assert(tf.reduce_all(axes.dynamic == first.dynamic), report, 8)]):
            return tf.identity(axes.tensor)

    def _mismatch(self, argument: str, tensor: tf.Tensor, patterns: tuple[str, ...]) -> str:
        expected = " or ".join(f"[{', '.join(map(self._describe, pattern))}]" for pattern in patterns)
        letters = "".join(patterns).replace("~", "*")
        sources = {axes.argument: axes.tensor for letter, axes in self._axes.items() if letter in letters}
        return (
            f"{self.function}: {argument} has shape {tensor.shape.as_list()}, expected {expected}"
            + "".join(f"; {name} has shape {source.shape.as_list()}" for name, source in sources.items())
        )

    def _describe(self, letter: str) -> str:
        if letter in "*~":
            return "..."
        size = self._axes[letter].static[0] if letter in self._axes else None
        return letter if size is None else f"{letter}={size}"


def no_autograph[Function: Callable[..., Any]](function: Function) -> Function:
    """Spares a caller's `tf.function` the second or two in which AutoGraph would rewrite this package."""
    return tf.autograph.experimental.do_not_convert(function)


@contextmanager
def checked(function: str, name: str | None = None) -> Iterator[Arguments]:
    """Opens the name scope of a call and yields the checker for its arguments."""
    with tf.name_scope(name or function):
        yield Arguments(function)


def tracing_for_xla() -> bool:
    return tf.__internal__.get_enclosing_xla_context() is not None


def compiling_for_a_cpu() -> bool:
    return tracing_for_xla() and _cpu_only()


def _cpu_only() -> bool:
    return all(device.device_type == "CPU" for device in tf.config.get_visible_devices())


def _has_free_rank(pattern: str) -> bool:
    return "*" in pattern or "~" in pattern


def _spans(pattern: str, rank: int) -> list[tuple[str, slice]] | None:
    """Deals `rank` axes out to the letters of `pattern`; None if they do not go."""
    free_axes = rank - len(pattern) + 1
    if free_axes < 0 or (free_axes != 1 and not _has_free_rank(pattern)):
        return None
    spans, start = [], 0
    for letter in pattern:
        stop = start + (free_axes if _has_free_rank(letter) else 1)
        spans.append((letter, slice(start, stop)))
        start = stop
    return spans
