"""A run's counters and its last episodes: what decides when it stops and which policy was best."""

import collections
import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from greenroom.core.config import Config
from greenroom.core.games import GameSpec
from greenroom.core.heads import Heads, exceeded
from greenroom.core.messages import Weights
from greenroom.core.metric_names import Record
from greenroom.core.rollout import MOST_INFO_KEYS, Fragment, Results, mean_info
from greenroom.core.spec import Spec
from greenroom.learner.best_policy import BestPolicy
from greenroom.learner.checkpoints import Checkpoint
from greenroom.learner.costs import CostController
from greenroom.learner.league import League
from greenroom.learner.standings import Standings

WINDOW = 100
FEWEST_FIRST = 20
UPDATES_BETWEEN_ASSESSMENTS = 10
Outcome = Literal["steps", "return", "time", "stopped"]
MOST_BYTES_AWAITING_EVALUATION = 2**28


class Snapshot(NamedTuple):
    weights: Weights
    env_steps: int


class Evidence(NamedTuple):
    """Whether a run has learned."""

    first_returns: list[float]
    last_returns: list[float]
    has_seen_reward: bool
    is_blind: bool = False  # Its agents only win from each other, so their mean return shows nothing.


@dataclasses.dataclass
class Counters:
    env_steps: int = 0
    updates: int = 0
    episodes: int = 0
    bad_steps: int = 0
    outlier_rewards: int = 0
    skipped_updates: int = 0
    starts: int = 0  # How often the learner has started, which gives each start new random streams.


class Progress:
    def __init__(self, spec: Spec, config: Config, checkpoint: Checkpoint | None) -> None:
        saved = dict(checkpoint.progress if checkpoint else {})
        self._spec = spec
        self.outcome: Outcome | None = None
        self.best = BestPolicy(
            saved.pop("best_return", None), checkpoint.policies["best"] if checkpoint else None
        )
        # A row for each episode: its returns and its length, then the version that acted halfway through it.
        # That is NaN where its return holds an outlier, and -1 where it was played before this start.
        window = np.reshape(saved.pop("window", []), (-1, len(spec.components) + 1))
        self._window = np.column_stack([window, np.full(len(window), -1)])
        # Those of the run's first episodes. A run that has lost them gets no others.
        self._first_returns: list[float] | None = saved.pop("first_returns", None if checkpoint else [])
        self._infos = collections.deque[dict[str, float]](saved.pop("infos", []), WINDOW)
        self._info_keys = set(mean_info(self._infos))
        self.counters = Counters(**{name: saved[name] for name in saved.keys() & Counters.__annotations__})
        self.counters.starts += 1
        self._first_version = self.counters.updates
        self._with_outlier: set[tuple[int, int]] = set()  # The actor and column of each such open episode.
        self._first_steps = self._steps_at_snapshot = self.counters.env_steps
        self.snapshots: collections.deque[Snapshot] = collections.deque()  # Due for evaluation.
        self._assessed_at, self._held_out_loss = 0, math.nan
        self._standings = None
        if isinstance(spec, GameSpec):
            self._standings = Standings(spec, WINDOW, saved.get("standings") or {})
        self.league = League(config, checkpoint) if config.self_play else None
        self.costs = CostController(saved.get("costs") or {}, len(config.cost_limits))
        self._config = config
        self.configure(config)

    def configure(self, config: Config) -> None:
        if config.reward_weights != self._config.reward_weights:  # The record was for another return.
            self.best.score = self.best.vector = self._first_returns = None
        if config.cost_limits != self._config.cost_limits:
            self.best.score = self.best.vector = None
        self._config, self._heads = config, Heads(config, self._spec)
        self._component_weights = self._heads.component_weights

    def add(self, fragments: Sequence[Fragment], outliers: np.ndarray) -> None:
        """`outliers` counts, for each environment of each fragment, the rewards that are not yet believed."""
        counters, episodes_before = self.counters, self.counters.episodes
        for fragment, counts in zip(fragments, outliers, strict=True):
            counters.bad_steps += int(fragment.bad_steps.sum())
            self._add_episodes(fragment, counts)
        if counters.episodes > episodes_before:
            self._judge()
        self.count(sum(int(fragment.steps.sum()) for fragment in fragments))

    def count(self, steps: int) -> None:
        counters = self.counters
        counters.env_steps += steps
        if counters.env_steps >= self._config.steps:
            self.outcome = self.outcome or "steps"
        elif self._first_steps < (self._config.stop_at_steps or 0) <= counters.env_steps:
            self.outcome = self.outcome or "stopped"

    def note_weights(self, weights: Weights) -> None:
        """Takes those that the last batch has led to."""
        self.best.remember(weights.version, weights.vector)
        steps, period = self.counters.env_steps, self._config.eval_steps
        if self.league:
            self.league.note_weights(weights, steps)
        if period and steps // period > self._steps_at_snapshot // period:
            self._steps_at_snapshot = steps
            self.snapshots.append(Snapshot(weights._replace(rival=None), steps))
            if len(self.snapshots) > max(MOST_BYTES_AWAITING_EVALUATION // weights.vector.nbytes, 1):
                self.snapshots.popleft()

    def note_evaluation(self, scores: Record, weights: Weights) -> None:
        over = exceeded(scores.get("eval_episode_cost", {}), self._config.cost_limits)
        if self._config.best_by == "evaluation" and not over:
            self.best.offer(scores["eval_return"], weights.vector)
        target = self._config.stop_at_return
        if self._config.is_offline and target is not None and scores["eval_return"] >= target:
            self.outcome = self.outcome or "return"

    def is_assessment_due(self) -> bool:
        """Of the held-out loss: often at first, since a small dataset is soon learned by heart."""
        since = self.counters.updates - self._assessed_at
        return bool(self.outcome) or since >= min(self.counters.updates / 4, UPDATES_BETWEEN_ASSESSMENTS)

    def note_held_out_loss(self, loss: float, vector: np.ndarray) -> None:
        self._assessed_at = self.counters.updates
        if math.isfinite(loss):
            self._held_out_loss = loss
            self.best.offer(-loss, vector)

    def metrics(self) -> dict[str, Any]:
        *returns, length = self._window[:, :-1].mean(axis=0).tolist() if len(self._window) else [None]
        counted = dataclasses.asdict(self.counters)
        del counted["starts"]
        if standings := self._standings:
            counted |= {"return_by_agent": standings.by_agent(), "by_policy": standings.by_policy()}
        counted |= self.league.metrics() if self.league else {}
        counted |= {} if math.isnan(self._held_out_loss) else {"held_out_loss": self._held_out_loss}
        if limits := self._config.cost_limits:
            multipliers = dict(zip(limits, self.costs.multipliers.tolist(), strict=True))
            counted |= {
                "episode_cost": self._cost_means(),
                "cost_limit": limits,
                "cost_multiplier": multipliers,
            }
        return counted | {
            "return_mean": self._return_mean(self._window) if len(self._window) else None,
            "return_best": self.best.score,
            "return_component": dict(zip(self._spec.components, returns, strict=False)),
            "episode_length": length,
            "episode_info": mean_info(self._infos),
        }

    def is_stuck(self) -> bool:
        """Whether exploration may be getting nowhere."""
        if self._spec.continuous_size:  # The cost of such actions makes returns differ in any case.
            lengths = self._window[:, -2]
            return len(lengths) < FEWEST_FIRST or bool(np.median(lengths) == lengths.max())
        first = (self._first_returns or [])[:FEWEST_FIRST]
        return len(first) == FEWEST_FIRST and min(first) == max(first)

    def evidence(self, has_seen_reward: bool) -> Evidence:
        """The first episodes to end are the shortest, so each environment gets to end two."""
        third = self.counters.episodes // 3
        first = (self._first_returns or [])[: min(max(2 * self._config.num_envs, FEWEST_FIRST), third)]
        last = self._window[::-1][:third, :-2] @ self._component_weights
        return Evidence(first, last.tolist(), has_seen_reward, self._is_blind)

    def to_json(self) -> dict[str, Any]:
        window = self._window[~np.isnan(self._window[:, -1]), :-1]
        return dataclasses.asdict(self.counters) | {
            "window": window.tolist(),
            "first_returns": self._first_returns,
            "infos": list(self._infos),
            "best_return": self.best.score,
            "costs": self.costs.to_json(),
            "standings": self._standings and self._standings.to_json(),
            "league": self.league and self.league.to_json(),
        }

    @property
    def _is_blind(self) -> bool:
        return bool(self._standings and self._standings.is_contest and not self._config.opponents)

    def _add_games(self, results: Results, version: int) -> None:
        assert self._standings
        was_blind = self._is_blind
        self._standings.add(results, self._component_weights)
        # The record is of another kind.
        if was_blind != self._is_blind and self._config.best_by == "training":
            self.best.score = self.best.vector = None
        if self.league:
            margins = results.margins(self._component_weights)
            self.league.add_games(results.rivals, margins, version, self.counters.env_steps)

    def _add_episodes(self, fragment: Fragment, outliers: np.ndarray) -> None:
        returns, lengths, columns, infos, results = fragment.episodes
        if results:
            self._add_games(results, fragment.version)
        steps_per_version = self._config.unroll_length * self._config.batches_per_update
        versions = np.maximum(fragment.version - lengths // (2 * steps_per_version), self._first_version)
        if self._with_outlier or outliers.any():
            self.counters.outlier_rewards += int(outliers.sum())
            fresh = {(fragment.actor, column) for column in np.flatnonzero(outliers).tolist()}
            ended = [(fragment.actor, column) for column in columns.tolist()]
            versions = np.where([place in fresh | self._with_outlier for place in ended], np.nan, versions)
            self._with_outlier = self._with_outlier.difference(ended) | fresh
        for info in (infos or [{}] * min(len(lengths), WINDOW))[-WINDOW:] if infos or self._info_keys else ():
            self._info_keys.update(
                [key for key in info if key not in self._info_keys][: MOST_INFO_KEYS - len(self._info_keys)]
            )
            self._infos.append({key: value for key, value in info.items() if key in self._info_keys})
        if len(lengths):
            if self._first_returns is not None and self.counters.episodes < WINDOW:
                self._first_returns += (returns[:WINDOW] @ self._component_weights).tolist()
            self.counters.episodes += len(lengths)
            rows = np.column_stack([returns, lengths, versions])
            self._window = np.concatenate([self._window, rows])[-WINDOW:]

    def _judge(self) -> None:
        if self.league:
            self.league.rate()
        believed = self._window[~np.isnan(self._window[:, -1])]
        if not len(believed):
            return
        # A few lucky first episodes must not set a record that a full window can never beat.
        score = self._return_mean(believed) if len(self._window) == WINDOW else None
        merit, version = score, np.sort(believed[:, -1])[(len(believed) - 1) // 2]
        if self._is_blind:
            rated = self.league.rated_version if self.league else None
            merit, version = (
                (self.league.rating, rated) if self.league and rated is not None else (None, version)
            )
        if exceeded(self._cost_means(), self._config.cost_limits):
            merit = score = None
        self.best.judge(merit if self._config.best_by == "training" else None, version)
        target = self._config.stop_at_return
        if score is not None and target is not None and score >= target:
            self.outcome = self.outcome or "return"

    def _cost_means(self) -> dict[str, float]:
        if not (self._config.cost_limits and len(self._window)):
            return {}
        means = self._window[:, self._heads.cost_components].mean(axis=0).tolist()
        return dict(zip(self._config.cost_limits, means, strict=True))

    def _return_mean(self, window: np.ndarray) -> float:
        return float(window[:, :-2].sum(axis=0) @ self._component_weights) / len(window)
