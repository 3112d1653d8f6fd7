"""How several learners keep one set of weights and normalisers.

Each makes a whole update on its share of a batch, and sends the first learner its contribution. That one
averages them, keeps the run's progress, and sends the result back. A lone learner is its own first.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from greenroom.core.messages import SampleRequest
from greenroom.core.rollout import Fragment
from greenroom.learner.reward_scale import RewardScale

if TYPE_CHECKING:
    from greenroom.learner.learner import Learner

Updates = Mapping[int, np.ndarray | None]  # The metrics of each policy that had a batch; None if not finite.


class Shared(NamedTuple):
    """What one policy has alike on every learner."""

    vector: np.ndarray
    reward_scales: list[np.ndarray]

    @classmethod
    def of(cls, learner: Learner) -> Shared:
        return cls(learner.vector, [scale.state.copy() for scale in learner.rewards.scales])

    def give_to(self, learner: Learner) -> None:
        learner.adopt(self.vector)
        for scale, state in zip(learner.rewards.scales, self.reward_scales, strict=True):
            scale.adopt(state)


class Contribution(NamedTuple):
    rank: int
    updates: Updates
    fragments: Sequence[Fragment]  # Their rollouts do not travel.
    outliers: np.ndarray  # [fragments, environments]
    cost_rewards: list[np.ndarray]  # Under cost limits, each policy's `HeadRewards.latest`.
    requests: Sequence[SampleRequest]  # They go out with the new weights, which keeps lockstep exact.
    counts: dict[str, int]  # Its part of some metrics.
    shared: Sequence[Shared] = ()


class Consensus(NamedTuple):
    shared: Sequence[Shared]
    updates: int
    env_steps: int
    cost_multipliers: np.ndarray


class Peers(NamedTuple):
    contribute: Callable[[Contribution], None]  # to the first learner
    agree: Sequence[Callable[[Consensus], None]]  # to each of the others


def averaged(contributions: Sequence[Contribution]) -> list[Shared]:
    """A learner that had nothing to train on, or whose update was not finite, has no say in the weights."""
    merged = []
    for policy, shares in enumerate(zip(*(one.shared for one in contributions), strict=True)):
        pairs = zip(shares, contributions, strict=True)
        first, *others = [share.vector for share, one in pairs if one.updates.get(policy) is not None] or [
            shares[0].vector
        ]
        # By their differences, so that what none has changed stays exactly as it is.
        vector = first + sum(other - first for other in others) / np.float32(1 + len(others))
        scales = zip(*(share.reward_scales for share in shares), strict=True)
        merged.append(Shared(vector, list(map(RewardScale.merged, scales))))
    return merged
