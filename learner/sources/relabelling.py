"""Replays unrolls in pursuit of the goals that the actors have chosen for them in hindsight."""

import numpy as np

from greenroom.core.rollout import Relabels, Rollout
from greenroom.core.spec import Spec


def choose(relabels: Relabels, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Some of the columns, and a relabel for each. The real goal is as likely as any other."""
    count, width, _ = relabels.weights.shape
    rows = random.integers(count + 1, size=width)
    columns = np.flatnonzero(rows < count)
    columns = columns[relabels.weights[rows[columns], columns].any(axis=-1)]
    return rows[columns], columns


def relabel(
    rollout: Rollout, relabels: Relabels, spec: Spec, random: np.random.Generator, heads: slice
) -> None:
    """Changes the rollout in place. Any steps that burn in its memory get the goal too."""
    (rows, columns), own = choose(relabels, random), slice(-relabels.weights.shape[-1], None)
    for goals, (_, desired) in zip(relabels.goals, spec.goal_leaves, strict=True):
        rollout.states[desired][:, columns] = goals[rows, columns]
    rollout.rewards[own, columns, heads] = relabels.rewards[rows, columns, :, heads].swapaxes(0, 1)
    rollout.discounts[own, columns] = relabels.discounts[rows, columns].T
    rollout.weights[own, columns] = relabels.weights[rows, columns].T
