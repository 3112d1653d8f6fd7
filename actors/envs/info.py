"""The numbers in `info` at an episode's end, such as is_success."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from greenroom.core.rollout import MOST_INFO_KEYS

LONGEST_KEY = 100
BOOKKEEPING = ("env_id", "elapsed_step")  # EnvPool's


def numbers(info: Mapping[Any, Any] | None) -> dict[str, float]:
    found = (
        (str(key)[:LONGEST_KEY].encode(errors="replace").decode(), float(np.ravel(value)[0]))
        for key, value in (info or {}).items()
        if isinstance(value, int | float)
        or (isinstance(value, np.ndarray | np.generic) and value.size == 1 and value.dtype.kind in "biuf")
    )
    return dict(itertools.islice((pair for pair in found if math.isfinite(pair[1])), MOST_INFO_KEYS))


def numbers_by_column(info: Mapping[Any, Any], ended: np.ndarray) -> list[dict[str, float]]:
    """From a vector environment, which flags the columns that gave a key under _key."""
    arrays = {
        key: (values, info.get(f"_{key}", ended))
        for key, values in info.items()
        if isinstance(values, np.ndarray) and values.size == len(ended) and key not in BOOKKEEPING
        if not (str(key).startswith("_") and str(key)[1:] in info)
    }
    return [
        numbers({key: values[column] for key, (values, is_given) in arrays.items() if is_given[column]})
        for column in (np.flatnonzero(ended) if arrays else ())
    ]


def of_column(info: Mapping[Any, Any], column: int) -> dict[Any, Any]:
    """One environment's share of a vector environment's info."""
    return {
        key: of_column(values, column) if isinstance(values, Mapping) else values[column]
        for key, values in info.items()
        if f"_{key}" not in info or info[f"_{key}"][column]
    }
