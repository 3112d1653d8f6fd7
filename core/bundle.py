"""The fragments of one node's actors as one message, with one array for each of a rollout's."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from greenroom.core.rollout import Fragment, Rollout, combined

Delivery = tuple[Fragment, int]  # With the generation of its request.


class Bundle(NamedTuple):
    rollouts: Sequence[Rollout]  # For each policy. The first axis is that of the fragments.
    deliveries: Sequence[Delivery]  # Without their rollouts.

    @classmethod
    def of(cls, deliveries: Sequence[Delivery]) -> Bundle:
        return cls(
            combined([fragment.rollouts for fragment, _ in deliveries], np.stack),
            [(fragment._replace(rollouts=()), generation) for fragment, generation in deliveries],
        )

    def unpacked(self, unstack: Callable[[Any], Iterable[Any]] = iter) -> list[Delivery]:
        """Copies nothing."""

        def each(field: Any) -> Iterable[Any]:
            if not isinstance(field, tuple):
                return unstack(field)
            return zip(*map(unstack, field), strict=True) if field else itertools.repeat(())

        by_policy = [map(Rollout, *map(each, rollout), strict=False) for rollout in self.rollouts]
        return [
            (fragment._replace(rollouts=rollouts), generation)
            for (fragment, generation), *rollouts in zip(self.deliveries, *by_policy, strict=True)
        ]
