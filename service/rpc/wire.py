"""The arrays of one run's messages: describes them, checks those that come, and writes those that go."""

import functools
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from greenroom.core.errors import UsageError
from greenroom.core.masks import combined
from greenroom.core.spaces import UNBOUNDED, Leaf
from greenroom.core.spec import Arrays, Spec
from greenroom.protos import codec
from greenroom.protos import greenroom_pb2 as pb
from greenroom.rpc.server import MOST_MESSAGE_BYTES, OutOfOrder, TooLarge

MOST_ENVS = 4096
MOST_UNROLL_BYTES = 2**30  # What one client can make the gateway hold.

Shape = tuple[int | None, ...]  # None stands for any size.


class Wire:
    def __init__(self, spec: Spec, memory_size: int, unroll_length: int = 0, lag: int = 0) -> None:
        self.spec = spec
        self.observations = {leaf.name or "observation": leaf for leaf in spec.observations}
        self.actions = {leaf.name or "action": leaf for leaf in spec.actions}
        state_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in spec.observations)
        self.description = pb.Description(
            observations=[_part(name, leaf, leaf.dtype) for name, leaf in self.observations.items()],
            actions=[_part(name, leaf, leaf.action_dtype) for name, leaf in self.actions.items()],
            reward_components=spec.components,
            mask_size=spec.mask_size,
            memory_size=memory_size,
            max_envs=max(min(MOST_ENVS, MOST_UNROLL_BYTES // (state_bytes * (unroll_length + 1) or 1)), 1),
            max_message_bytes=MOST_MESSAGE_BYTES,
            spaces_json=json.dumps(_with_plain_bounds(spec.to_json())),
            unroll_length=unroll_length,
            lag=lag,
        )

    def states(self, request: Any, field: str, leading: Shape) -> Arrays:
        """The last of the leading axes counts environments."""
        states = []
        for label, message, leaf in _parts(request, field, self.observations):
            state = checked(message, label, leaf.dtype, (*leading, *leaf.shape))
            if leading[-1] is None:
                leading = state.shape[: len(leading)]
                self._check_width(label, state.shape[len(leading) - 1])
            if leaf.is_categorical:
                _check_choices(label, state, leaf.start, leaf)
            states.append(state)
        return tuple(states)

    def samples(self, request: Any, field: str, leading: Shape) -> Arrays:
        samples = []
        for label, message, leaf in _parts(request, field, self.actions):
            samples.append(checked(message, label, leaf.action_dtype, (*leading, *leaf.shape)))
            if leaf.is_categorical:
                _check_choices(label, samples[-1], 0, leaf)
        return tuple(samples)

    def masks(self, request: Any, states: Arrays, needs_action: np.ndarray) -> np.ndarray:
        """An option is legal where both the request's mask and any in the observation allow it."""
        shape = (*needs_action.shape, self.spec.mask_size)
        observed = [part.reshape(*needs_action.shape, -1) != 0 for part in self.spec.observed_mask(states)]
        masks = combined(
            read(request, "action_mask", bool, shape) if request.HasField("action_mask") else None,
            np.concatenate(observed, axis=-1) if observed else None,
        )
        if masks is None:
            return _all_legal(shape)
        if masks.size:
            forbid("action_mask", self.spec.without_choice(masks) & needs_action, "allows no action")
        return masks

    def check_stacks(self, field: str, before: np.ndarray, after: np.ndarray, resets: np.ndarray) -> None:
        """Only the newest frame of a stack is kept, so the others must be those that will be rebuilt."""
        older = np.moveaxis(after, resets.ndim, 0)
        expected = np.moveaxis(before, resets.ndim, 0)[1:].copy()
        expected[:, resets] = 0 if self.spec.stack_padding == "zeros" else older[-1][resets]
        differs = (older[:-1] != expected).any(axis=0).reshape(*resets.shape, -1).any(axis=-1)
        rule = f"padded with {self.spec.stack_padding!r} where an episode starts"
        forbid(field, differs, f"is not the last stack of frames moved on by one, or {rule},", OutOfOrder)

    def write_actions(self, env_actions: Sequence[np.ndarray], reply: Any) -> None:
        for name, control in zip(self.actions, env_actions, strict=True):
            codec.encode(control, reply.actions[name])

    def _check_width(self, field: str, width: int) -> None:
        if width == 0:
            raise UsageError(f"{field} holds no environment.")
        if width > self.description.max_envs:
            raise TooLarge(f"{field} holds {width} environments; the most is {self.description.max_envs}.")


def read(request: Any, field: str, dtype: Any, shape: tuple, is_optional: bool = False) -> np.ndarray:
    """An optional field that is left out reads as zeros."""
    if request.HasField(field):
        return checked(getattr(request, field), field, dtype, shape)
    if not is_optional:
        raise UsageError(f"{field} is missing.")
    return np.zeros([size or 0 for size in shape], dtype)


def checked(message: pb.Array, field: str, dtype: Any, shape: Shape) -> np.ndarray:
    array = codec.decode(message, field)
    if array.dtype != dtype:
        raise UsageError(f"{field} has dtype {array.dtype}, but must have {np.dtype(dtype)}.")
    if array.shape != shape and not _fits(array.shape, shape):
        wanted = ", ".join("N" if size is None else str(size) for size in shape)
        raise UsageError(f"{field} has shape {list(array.shape)}, but must have [{wanted}].")
    # The square of a larger number would overflow the normaliser for good. vdot clears most arrays quickly.
    if array.dtype.kind == "f" and not np.vdot(array, array) < UNBOUNDED:
        forbid(field, ~(np.abs(array) < UNBOUNDED), f"holds NaN, infinity or a size of {UNBOUNDED:g} or more")
    return array


def forbid(field: str, flags: np.ndarray, problem: str, kind: type[UsageError] = UsageError) -> None:
    if np.count_nonzero(flags):  # Several times quicker than any().
        raise kind(f"{field} {problem} at {np.argwhere(flags)[0].tolist()}.")


@functools.lru_cache(maxsize=64)
def _all_legal(shape: tuple[int, ...]) -> np.ndarray:
    masks = np.ones(shape, bool)
    masks.flags.writeable = False
    return masks


def _fits(shape: tuple[int, ...], wanted: Shape) -> bool:
    return len(shape) == len(wanted) and all(b in (None, a) for a, b in zip(shape, wanted, strict=True))


def _parts(request: Any, field: str, leaves: Mapping[str, Leaf]) -> list[tuple[str, pb.Array, Leaf]]:
    given = getattr(request, field)
    if len(given) != len(leaves) or not all(name in given for name in leaves):
        # A status has to fit in the trailers, whatever the client sent.
        raise UsageError(
            f"{field} has the keys {sorted(given)!r:.300}, but must have {list(leaves)!r:.1000}."
        )
    return [(f'{field}["{name}"]', given[name], leaf) for name, leaf in leaves.items()]


def _check_choices(field: str, array: np.ndarray, start: np.ndarray | int, leaf: Leaf) -> None:
    outside = (array < start) | (array >= start + leaf.choices.reshape(leaf.shape))
    forbid(field, outside, "holds a value that is none of its choices")


def _part(name: str, leaf: Leaf, dtype: np.dtype) -> pb.Part:
    choices, start = (leaf.choices.tolist(), leaf.start.ravel().tolist()) if leaf.is_categorical else ([], [])
    return pb.Part(name=name, dtype=dtype.name, shape=leaf.shape, choices=choices, start=start)


def _with_plain_bounds(value: Any) -> Any:
    """JSON has no infinity, and other languages refuse Python's way of writing it."""
    if isinstance(value, dict):
        return {key: _with_plain_bounds(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_plain_bounds(item) for item in value]
    return str(value) if isinstance(value, float) and math.isinf(value) else value
