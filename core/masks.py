"""Action masks, in each form and place that environments give them, as one flag for each option."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from greenroom.core.errors import UsageError, suggest
from greenroom.core.spec import MASK_KEYS, Spec


def flatten(spec: Spec, mask: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
    """Flags [*batch, mask_size], from one flat array or a nest in the action's form."""
    if not isinstance(mask, np.ndarray):
        mask = np.concatenate(_parts(spec, mask, batch), axis=-1)
    flags = mask.astype(bool)
    if mask.dtype != bool and (flags != mask).any():
        raise UsageError(
            f"action_mask must hold 1 for each legal option and 0 for the rest, not {mask!s:.200}."
        )
    flags = flags.reshape(*batch, -1)
    if flags.shape[-1] != spec.mask_size:
        raise UsageError(
            f"action_mask has {flags.shape[-1]} flags, but the action has {spec.mask_size} options."
        )
    return flags


def within(spec: Spec, observation: Any, batch: tuple[int, ...] = ()) -> np.ndarray | None:
    """The mask that the observation holds, if its space has one."""
    parts = [np.reshape(leaf.pick(observation), (*batch, -1)) for leaf in spec.mask_leaves]
    return flatten(spec, np.concatenate(parts, axis=-1), batch) if parts else None


def gathered(
    spec: Spec,
    observations: Sequence[Any],
    infos: Sequence[Any],
    terminated: np.ndarray,
    methods: Sequence[Callable[[], Any]] = (),
) -> np.ndarray | None:
    """Flags [N, mask_size] from all that N separate environments or agents give. None allows all."""
    if not spec.mask_size:
        return None
    given = [(row, info.get(key)) for row, info in enumerate(infos) if info for key in MASK_KEYS]
    # A terminal state needs no mask.
    rows = np.flatnonzero(~terminated).tolist() if methods or spec.mask_leaves else []
    given += [(row, methods[row]()) for row in rows if methods]
    given = [(row, mask) for row, mask in given if mask is not None]
    if not (given or rows):
        return None
    legal = np.ones((len(observations), spec.mask_size), bool)
    if rows and spec.mask_leaves:
        parts = [
            np.array([np.ravel(leaf.pick(observations[row])) for row in rows]) for leaf in spec.mask_leaves
        ]
        legal[rows] = flatten(spec, np.concatenate(parts, axis=-1), (len(rows),))
    for row, mask in given:
        legal[row] &= flatten(spec, mask)
    return legal


def combined(*masks: np.ndarray | None) -> np.ndarray | None:
    """An option is legal where every mask allows it. None allows all."""
    result = None
    for mask in masks:
        result = result if mask is None else mask if result is None else result & mask
    return result


def _parts(spec: Spec, mask: Any, batch: tuple[int, ...]) -> list[np.ndarray]:
    def arrays(part: Any) -> list[np.ndarray]:
        if isinstance(part, list | tuple) and not all(map(np.isscalar, part)):
            return [array for item in part for array in arrays(item)]
        return [np.reshape(part, (*batch, -1))]

    nested = spec.actions[0].path and isinstance(mask, Mapping | tuple)
    if not nested or (isinstance(mask, tuple) and all(map(np.isscalar, mask))):
        return arrays(mask)
    keys = {leaf.path[0] for leaf in spec.actions}
    for key in set(mask) - keys if isinstance(mask, Mapping) else ():
        raise UsageError(
            f"action_mask has the key {key!r}, and the action has not.{suggest(str(key), map(str, keys))}"
        )
    parts: list[np.ndarray] = []
    for leaf in spec.actions:
        if leaf.is_categorical:
            try:
                part = leaf.pick(mask)
            except LookupError, TypeError:
                part = None
            parts += [np.ones((*batch, leaf.choices.sum()))] if part is None else arrays(part)
    return parts
