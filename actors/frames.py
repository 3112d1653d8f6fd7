"""Stacked images as single frames, plus the indices that rebuild each stack."""

import numpy as np


def stack_indices(resets: np.ndarray, depth: int, padding: str) -> np.ndarray:
    """Indices [T+1, B, depth] into frames [1 + depth + T, B, ...].

    The frames are one of zeros, the first state's stack, and then the one frame that each step adds.
    `resets` [T, B] marks the steps that began an episode, before whose frame a stack holds only padding.
    """
    steps, width = resets.shape
    newest = depth + np.arange(steps + 1, dtype=np.int32)
    unbroken = (newest[:, None] + np.arange(1 - depth, 1, dtype=np.int32))[:, None, :]
    began = np.vstack([np.zeros((1, width), bool), resets])
    oldest = np.maximum.accumulate(began * newest[:, None])[:, :, None]
    return np.where(unbroken >= oldest, unbroken, 0 if padding == "zeros" else oldest)
