"""Stacked images as single frames, plus the indices that rebuild each stack."""

import numpy as np

from greenroom.core.errors import UsageError
from greenroom.core.rollout import Rollout
from greenroom.core.spec import Padding


class FrameHistory:
    """A rollout's frames are one of zeros, the last `depth` before it, and then one for each step."""

    def __init__(self, first_stacks: np.ndarray, padding: Padding) -> None:
        self._frames = first_stacks.swapaxes(0, 1).copy()  # [depth, B, ...]
        self._began_episode = np.zeros(self._frames.shape[:2], bool)
        self._pads_with_zeros = padding == "zeros"

    def are_new(self, before: np.ndarray, after: np.ndarray, resets: np.ndarray) -> np.ndarray:
        """Which resets [B] began a new stack. After a lost life, an episode may go on with the old one."""
        is_new = resets.copy()
        for column in np.flatnonzero(resets):
            older, newest = after[column, :-1], after[column, -1]
            is_new[column] = (older == (0 if self._pads_with_zeros else newest)).all()
            if not (is_new[column] or np.array_equal(older, before[column, 1:])):
                raise UsageError(
                    "After a reset, the stack of frames is neither padded nor the last one moved on."
                )
        return is_new

    def complete(self, rollout: Rollout, resets: np.ndarray) -> None:
        """Fills in older frames and indices. `resets` [T, B] marks the steps that began a new stack."""
        (frames,), (indices,), depth = rollout.frames, rollout.states, len(self._frames)
        frames[1 : 1 + depth] = self._frames
        began = np.concatenate([self._began_episode, resets])
        positions = np.arange(1, len(frames))
        # Before the frame that began its episode, a stack holds only padding.
        oldest = np.maximum.accumulate(began * positions[:, None])[depth - 1 :, :, None]
        unbroken = np.lib.stride_tricks.sliding_window_view(positions, depth)[:, None]
        indices[:] = np.where(unbroken >= oldest, unbroken, 0 if self._pads_with_zeros else oldest)
        self._frames, self._began_episode = frames[-depth:].copy(), began[-depth:]
