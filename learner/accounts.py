"""Enters each batch and update in a run's progress and its tally, and makes the reports from them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import tree

from greenroom.core.metric_names import Record, flattened
from greenroom.learner import schedules
from greenroom.learner.consensus import Contribution, Updates
from greenroom.learner.progress import Progress
from greenroom.learner.tally import Pace, Tally

if TYPE_CHECKING:
    from greenroom.learner.learners import Learners


class Accounts:
    def __init__(self, learners: Learners, progress: Progress, tally: Tally) -> None:
        self._learners, self._progress, self._counters, self._tally = (
            learners,
            progress,
            progress.counters,
            tally,
        )
        self._counts_of_peers: list[dict[str, int]] = []

    def note_batch(self, contributions: Sequence[Contribution]) -> None:
        """Takes those of every learner, in their order."""
        config, fragments = (
            self._learners.config,
            [fragment for one in contributions for fragment in one.fragments],
        )
        width = config.batches_per_update * sum(learner.config.num_envs for learner in self._learners)
        columns = width // len(contributions[0].fragments)
        for fragment in fragments:
            self._tally.note_use(fragment, self._counters.updates, columns * config.unroll_length)
        self.note_updates([one.updates for one in contributions])
        self._counts_of_peers = [one.counts for one in contributions[1:]]
        if config.cost_limits:
            rewards = np.concatenate([part for one in contributions for part in one.cost_rewards])
            steps = sum(int(fragment.steps.sum()) for fragment in fragments)
            self._progress.costs.observe(rewards, steps, [one.episodes for one in fragments], config)
        self._progress.add(fragments, np.concatenate([one.outliers for one in contributions]))

    def note_updates(self, of_learners: Sequence[Updates]) -> None:
        self._counters.updates += any(of_learners)
        for policy in set().union(*of_learners):
            made = [updates[policy] for updates in of_learners if policy in updates]
            finite = [metrics for metrics in made if metrics is not None]
            self._counters.skipped_updates += len(finite) < len(made)
            self._tally.note_update(policy, finite if len(finite) == len(made) else [])

    def report(self, own_counts: dict[str, int], waiting_steps: int) -> tuple[Record, Pace]:
        config, steps = self._learners.config, self._counters.env_steps
        noted, metrics, pace = self._tally.take()
        record: Record = self._progress.metrics() | {
            "steps_collected": steps + waiting_steps + sum(pace.collecting.values()),
            "weights_version": self._counters.updates,
            "learning_rate": config.learning_rate * schedules.factor(config, "learning_rate_schedule", steps),
            "lag_limit": config.lag_limit,
            **noted,
        }
        for name, count in own_counts.items():
            record[name] = count + sum(counts[name] for counts in self._counts_of_peers)
        if "epsilon_end" in config.model_fields_set:
            record["epsilon"] = schedules.epsilon(config, steps)
        named = [
            {} if own is None else learner.name_metrics(own)
            for learner, own in zip(self._learners, metrics, strict=True)
        ]
        for of_policy, own in zip(record.get("by_policy", {}).values(), named, strict=False):
            of_policy |= flattened(own)
        if updated := [own for own in named if own]:
            record |= tree.map_structure(lambda *values: sum(values) / len(values), *updated)
        return record, pace
