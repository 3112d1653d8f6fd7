"""What actors send to the learner."""

import collections
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from greenroom.core.spec import Arrays, Spec

MOST_INFO_KEYS = 32
RELABELS, MOST_STEPS_TO_A_GOAL = 4, 256
NO_RIVAL, RANDOM_RIVAL, FIXED_RIVAL = -1, -2, -3  # A past policy goes by its version.


class Rollout(NamedTuple):
    """T steps of B environments, time-major, as NumPy arrays or as tensors.

    The step after an episode's end only resets the environment. It has weight 0, which leaves the final
    observation in place as the bootstrap. Memory starts afresh after every step of weight 0.
    """

    states: tuple[Any, ...]  # [T+1, B, ...] for each leaf of the observation
    actions: tuple[Any, ...]  # [T, B, ...] for each leaf of the action, as sampled
    rewards: Any  # [T, B, K]
    discounts: Any  # [T, B]: 0 where the episode terminated; a time limit is no termination
    weights: Any  # [T, B]: 1 for a real transition, 0 for padding
    log_probs: Any  # [T, B], recorded by the policy that acted
    masks: Any  # [T+1, B, options]: true where an option is legal
    memory: Any  # [1, B, width]: the recurrent state at step 0
    # For stacked images, one array [frames, B, ...]; the state then holds each stack's indices into it.
    frames: tuple[Any, ...] = ()
    relabels: tuple[Any, ...] = ()  # Only within replay: a `Relabels`.


class Relabels(NamedTuple):
    """For each of B unrolls, R other goals, and what its steps would have been in pursuit of them."""

    goals: Arrays  # [R, B, ...] for each leaf of the desired goal
    rewards: np.ndarray  # [R, B, T, K]
    discounts: np.ndarray  # [R, B, T]
    # [R, B, T]: 0 for the steps of other episodes, and after the goal would have ended it
    weights: np.ndarray


class Results(NamedTuple):
    """How N games ended."""

    returns: np.ndarray  # [N, agents, components]: NaN for an agent that took no part
    is_own: np.ndarray  # [N, agents]: whether a policy that is learning played it
    rivals: np.ndarray  # [N]: who played the others

    def margins(self, component_weights: np.ndarray) -> np.ndarray:
        """By how much the mean return of its own agents passed that of the others."""
        returns = self.returns @ component_weights
        return mean_where(returns, self.is_own, axis=1) - mean_where(returns, ~self.is_own, axis=1)


class Episodes(NamedTuple):
    """The episodes that ended within a rollout, in the order of their ends."""

    returns: np.ndarray  # [N, components], unclipped
    lengths: np.ndarray  # [N]
    columns: np.ndarray  # [N]: which of the actor's environments played it
    infos: Sequence[dict[str, float]] = ()  # The numbers in each one's last info; empty if none had any.
    results: Results | None = None  # For a game, whose `returns` are the means of the agents that learn.


class Fragment(NamedTuple):
    """One actor's share of a batch."""

    rollouts: Sequence[Rollout]  # For each policy. The agents of one environment lie side by side.
    steps: np.ndarray  # [environments]: their real steps
    actor: int
    number: int  # counts up from 0, so a fragment goes on from the one with the number before
    version: int  # of the weights that acted
    episodes: Episodes
    bad_steps: np.ndarray  # [environments]: steps voided by a NaN or infinite observation or reward
    seconds: dict[str, float]  # where the actor's time went
    # For earlier fragments whose future is now known, by their number and version.
    relabels: Mapping[tuple[int, int], Relabels] = {}

    @property
    def working_seconds(self) -> float:
        return sum(self.seconds.values()) - self.seconds.get("actor_waiting", 0)

    @property
    def rollout(self) -> Rollout:
        """Where there is one policy."""
        (only,) = self.rollouts
        return only


class Recorded(NamedTuple):
    """What some environments have done since they were last asked, with the fields of a `Fragment`."""

    rollouts: Sequence[Rollout]
    steps: np.ndarray
    episodes: Episodes
    bad_steps: np.ndarray


def mean_where(values: np.ndarray, flags: np.ndarray | bool, axis: int) -> np.ndarray:
    """The mean of those that are flagged and not NaN, or 0."""
    flags = flags & ~np.isnan(values)
    return np.where(flags, values, 0).sum(axis) / np.maximum(flags.sum(axis), 1)


def mean_by_agent(agents: Sequence[str], returns: np.ndarray) -> dict[str, float]:
    """From weighted returns [N, agents], for those that took part."""
    means = zip(agents, mean_where(returns, True, 0).tolist(), np.isnan(returns).all(axis=0), strict=True)
    return {agent: mean for agent, mean, is_absent in means if not is_absent}


def mean_info(infos: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Each key's mean over the episodes that gave it."""
    values = collections.defaultdict(list)
    for info in infos:
        for key, value in info.items():
            values[key].append(value)
    return {key: sum(values[key]) / len(values[key]) for key in list(values)[:MOST_INFO_KEYS]}


def blank(spec: Spec, steps: int, width: int, heads: int, memory_size: int) -> Rollout:
    """A rollout of nothing but padding, which shows the shape and type of every array."""
    states = tuple(np.zeros((steps + 1, width, *leaf.shape), leaf.dtype) for leaf in spec.observations)
    frames: tuple[np.ndarray, ...] = ()
    if spec.stack_padding:
        depth, *frame_shape = spec.observations[0].shape
        states = (np.zeros((steps + 1, width, depth), np.int32),)
        frames = (np.zeros((1 + depth + steps, width, *frame_shape), np.uint8),)
    return Rollout(
        states=states,
        actions=tuple(np.zeros((steps, width, *leaf.shape), leaf.action_dtype) for leaf in spec.actions),
        rewards=np.zeros((steps, width, heads), np.float32),
        discounts=np.zeros((steps, width), np.float32),
        weights=np.zeros((steps, width), np.float32),
        log_probs=np.zeros((steps, width), np.float32),
        masks=np.ones((steps + 1, width, spec.mask_size), bool),
        memory=np.zeros((1, width, memory_size), np.float32),
        frames=frames,
    )


def blank_relabels(spec: Spec, steps: int, width: int, heads: int) -> Relabels:
    leaves = [spec.observations[desired] for _, desired in spec.goal_leaves]
    return Relabels(
        tuple(np.zeros((RELABELS, width, *leaf.shape), leaf.dtype) for leaf in leaves),
        np.zeros((RELABELS, width, steps, heads), np.float32),
        *np.zeros((2, RELABELS, width, steps), np.float32),
    )


def store_states(rollout: Rollout, time: int | slice, states: Arrays) -> None:
    """Of a stack of frames it stores only the newest, and leaves the rest to a FrameHistory."""
    if rollout.frames:
        (frames,), (stacks,) = rollout.frames, states
        frames[-len(rollout.masks) :][time] = stacks.take(-1, axis=stacks.ndim - frames.ndim + 1)
    else:
        for store, state in zip(rollout.states, states, strict=True):
            store[time] = state


def join[Nest: tuple](rollouts: Sequence[Nest], concatenate: Callable[..., Any] = np.concatenate) -> Nest:
    """Lays rollouts side by side, or the same parts of each."""
    return rollouts[0] if len(rollouts) == 1 else combined(rollouts, lambda arrays: concatenate(arrays, 1))


def combined(nests: Sequence[Any], combine: Callable[[Sequence[Any]], Any]) -> Any:
    """As dm-tree's map_structure, without the comparing of structures that is most of its time."""
    if not isinstance(nests[0], tuple | list):
        return combine(nests)
    parts = (combined(same, combine) for same in zip(*nests, strict=True))
    return getattr(nests[0], "_make", type(nests[0]))(parts)
