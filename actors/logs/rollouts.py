"""Checks logged episodes, and packs them into rollouts as if environments had just played them."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tree

from greenroom.actors.envs.rewards import components_of
from greenroom.actors.logs.dataset import Dataset
from greenroom.actors.rollouts.unrolls import Step, Unroller
from greenroom.core import masks
from greenroom.core.config import Config
from greenroom.core.errors import UsageError
from greenroom.core.messages import ActingOutputs
from greenroom.core.rollout import Rollout
from greenroom.core.spaces import Leaf, first_options
from greenroom.core.spec import MASK_KEYS, Arrays, Spec

BOUND_TOLERANCE = 1e-4  # of an action's unit, for numbers that were rounded in a table


class Rows(NamedTuple):
    """One for each state: the fields of a `Step` that arrives in it, and the action taken from it."""

    states: Arrays
    masks: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    ended: np.ndarray
    actions: Arrays


def read(
    dataset: Dataset, spec: Spec, config: Config, numbers: Sequence[int], most_unrolls: int
) -> Iterator[Rollout]:
    """The unrolls of each rollout follow one another, column by column."""
    steps, pending, count = config.unroll_length, list[Rows](), 0
    for place, episode in enumerate(dataset.read(numbers), 1):
        with dataset.explaining(episode["id"]):
            rows = rows_of(episode, spec, config)
        # Memory starts afresh with each unroll, so an episode is cut only if it is longer than one.
        if config.memory and 0 < (room := -count % steps) < len(rows.ended) - 1:
            pending.append(_taken(pending[-1], np.full(room, -1)))
            count += room
        pending.append(rows)
        count += len(rows.ended)
        if count >= most_unrolls * steps or place == len(numbers):
            joined = tree.map_structure(lambda *parts: np.concatenate(parts), *pending)
            starts, pending, count = np.arange(0, count - 1, steps), [], 0
            for first in range(0, len(starts), most_unrolls):
                yield _unrolled(joined, starts[first : first + most_unrolls], spec, config)


def rows_of(episode: dict[str, Any], spec: Spec, config: Config) -> Rows:
    steps, infos = len(episode["rewards"]), episode.get("infos") or {}
    if not steps:
        raise UsageError("It has no step.")
    terminations, truncations = (
        _numbers(name, episode[name], steps, ()).astype(bool) for name in ("terminations", "truncations")
    )
    for step in np.flatnonzero((terminations | truncations)[:-1]):
        raise UsageError(f"It ends at step {step}, and then goes on to {steps} steps.")
    # An episode that just stops was cut off, so its last state still has a value.
    ended = np.arange(steps + 1) == steps
    terminated = ended & terminations[-1]
    states = tuple(
        leaf.exact(
            _numbers(leaf.describe("observation"), leaf.pick(episode["observations"]), steps + 1, leaf.shape),
            terminated,
        )
        for leaf in spec.observations
    )
    actions = tuple(_action(leaf, leaf.pick(episode["actions"]), steps) for leaf in spec.actions)

    keys = config.reward_keys or ("reward",)
    for key in config.cost_keys:
        if key not in infos:
            raise UsageError(f"Its infos have no {key!r}, which cost_limits names.")
    earned = components_of(episode["rewards"], infos, (*keys, *config.cost_keys))
    # Minari's infos begin with that of the reset.
    table = np.column_stack([np.reshape(values[-steps:], (min(len(values), steps), -1)) for values in earned])
    rewards = np.pad(_numbers("The reward", table, steps, (len(spec.components),)), ((1, 0), (0, 0)))
    legal = _legal(episode, spec, actions)
    padded = tuple(np.concatenate([action, action[-1:]]) for action in actions)
    return Rows(states, legal, rewards, terminated, ended, padded)


def _numbers(what: str, values: Any, count: int, shape: tuple[int, ...]) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise UsageError(f"{what} holds no numbers.")
    if array.shape != (count, *shape) and not (array.size == count == len(array) and np.prod(shape) == 1):
        raise UsageError(
            f"{what} has shape {array.shape}, and needs {(count, *shape)}. "
            "An episode has one observation more than steps."
        )
    if array.dtype.kind == "f" and not (is_finite := np.abs(array) < np.finfo(np.float32).max).all():
        raise UsageError(f"{what} is NaN or infinite at step {np.argwhere(~is_finite)[0, 0]}.")
    return array.reshape(count, *shape)


def _action(leaf: Leaf, values: Any, steps: int) -> np.ndarray:
    """As a policy would have given it."""
    action = _numbers(leaf.describe("action"), values, steps, leaf.shape).astype(float)
    if leaf.is_categorical:
        own = action - leaf.start
        fits = (own >= 0) & (own < leaf.choices.reshape(leaf.shape)) & (own == own.round())
    else:
        (middle, unit), nearest = leaf.range, action.clip(*leaf.bounds)
        fits = np.abs(action - nearest) <= BOUND_TOLERANCE * unit
        own = (nearest - middle) / np.where(unit > 0, unit, 1)
    for step, *_ in np.argwhere(~fits):
        raise UsageError(f"{leaf.describe('action')} is {action[step]} at step {step}, outside {leaf.space}.")
    return own.astype(leaf.action_dtype)


def _legal(episode: dict[str, Any], spec: Spec, actions: Arrays) -> np.ndarray:
    legal, infos = np.ones((len(actions[0]) + 1, spec.mask_size), bool), episode.get("infos") or {}
    if not spec.mask_size:
        return legal
    if spec.mask_leaves:
        legal &= masks.within(spec, episode["observations"], (len(legal),))
    for mask in (infos[key] for key in MASK_KEYS if key in infos):
        count = len(tree.flatten(mask)[0])  # The last state may have none.
        legal[:count] &= masks.flatten(spec, mask, (count,))
    legal[spec.without_choice(legal) & (np.arange(len(legal)) == len(legal) - 1)] = True
    pairs = zip(spec.actions, actions, strict=True)
    chosen = np.hstack([action.reshape(len(action), -1) for leaf, action in pairs if leaf.is_categorical])
    was_legal = np.take_along_axis(legal[:-1], chosen + first_options(spec.choices), axis=1)
    for step, _ in np.argwhere(~was_legal):
        raise UsageError(f"The action at step {step} is one that its action_mask forbids.")
    return legal


def _taken(rows: Rows, indices: np.ndarray) -> Rows:
    return tree.map_structure(lambda array: array[indices], rows)


def _unrolled(rows: Rows, starts: np.ndarray, spec: Spec, config: Config) -> Rollout:
    """The last row ends an episode, so repeats of it are padding."""
    now = _taken(rows, starts)
    unroller = Unroller(spec, config, config.memory_width, Step(*now[:-1]))
    for time in range(1, config.unroll_length + 1):
        unroller.acted(ActingOutputs(now.actions, (), np.zeros(len(starts)), unroller.memory))
        now = _taken(rows, np.minimum(starts + time, len(rows.ended) - 1))
        unroller.observe(Step(*now[:-1]))
    return unroller.finish().rollouts[0]
