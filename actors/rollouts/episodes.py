"""Adds up each episode's return and length across rollouts."""

import numpy as np

from greenroom.core.rollout import Episodes


class EpisodeCounter:
    def __init__(self, width: int, components: int) -> None:
        self._running = np.zeros((width, components + 1))  # The return so far, and then the length.

    def add(self, rewards: np.ndarray, played: np.ndarray, ended: np.ndarray) -> Episodes:
        """Takes rewards [T, B, components], and flags [T, B] for real steps and for last ones."""
        totals = self._running + np.concatenate([rewards, played[..., None]], axis=-1).cumsum(axis=0)
        columns, times = np.nonzero(ended.T)
        at_ends, is_last = totals[times, columns], np.ones(len(columns), bool)
        is_last[:-1] = columns[1:] != columns[:-1]
        episodes = at_ends.copy()
        episodes[1:] -= at_ends[:-1] * ~is_last[:-1, None]

        self._running = totals[-1]
        self._running[columns[is_last]] -= at_ends[is_last]
        order = np.argsort(times, kind="stable")
        return Episodes(episodes[order, :-1], episodes[order, -1], columns[order])
