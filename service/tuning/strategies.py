"""Which trial comes next, and which has won."""

import abc
import math
import random
import statistics
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import optuna
from optuna.distributions import FloatDistribution
from optuna.trial import TrialState

from greenroom.core.config import Config
from greenroom.tuning.ledger import Ledger, Trial
from greenroom.tuning.space import Point, Space

LEADERS, FRESH_SEEDS = 3, 2
MOST_SHARE_FOR_CONFIRMING = 0.45
RANDOM_TRIALS = 6
GENERATIONS, WEAKEST_SHARE, FACTORS = 8, 0.25, (0.5, 0.8, 1.25, 2.0)


class Budget(NamedTuple):
    trials: float
    began: float  # by time.monotonic
    deadline: float

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()


class Standing(NamedTuple):
    trial: Trial
    fresh_scores: list[float]  # On seeds that had no part in choosing it.
    run: Trial  # The one to keep.

    @property
    def rank(self) -> tuple[Any, ...]:
        fresh = statistics.fmean(self.fresh_scores) if self.fresh_scores else -math.inf
        is_whole = self.trial.state == "finished"
        return (
            self.run.merit[0],
            fresh,
            is_whole,
            0 if is_whole else self.trial.steps,
            self.trial.score,
            -self.trial.number,
        )


class Strategy(abc.ABC):
    workers = 1  # How many trials run at once.

    def __init__(self, space: Space, base: Config, ledger: Ledger, budget: Budget) -> None:
        self._space, self._base, self._ledger, self._budget = space, base, ledger, budget
        self._distributions = {name: dimension.distribution for name, dimension in space.items()}
        optuna.logging.set_verbosity(optuna.logging.ERROR)

    @abc.abstractmethod
    def next_trial(self) -> Trial | None:
        """None if there is nothing to start, at least until a running trial has ended."""

    @abc.abstractmethod
    def standings(self, evaluate: Callable[[Path, int], float]) -> list[Standing]:
        """The best first. `evaluate` scores a run folder's policy on a seed."""

    def _propose(self, earlier: list[Trial]) -> tuple[Point, dict[str, Any]]:
        """The defaults, then the first points, then what the sampler makes of the earlier trials."""
        defaults = self._space.nearest(self._base)
        for changes in ({}, *self._space.first_points()):
            if not any(trial.point == defaults | changes for trial in earlier):
                return defaults | changes, self._space.settings(changes)
        sampler = optuna.samplers.TPESampler(
            seed=(self._base.seed + len(earlier)) % 2**32, n_startup_trials=RANDOM_TRIALS
        )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.add_trials(
            optuna.trial.create_trial(
                state=TrialState.COMPLETE if _counts(trial) else TrialState.PRUNED,
                value=trial.score if _counts(trial) else None,
                intermediate_values={} if trial.state == "failed" else {len(trial.curve): trial.score},
                params=trial.point,
                distributions={name: self._distributions[name] for name in trial.point},
            )
            for trial in earlier
            if trial.state not in ("running", "cut")
        )
        point = study.ask(self._distributions).params
        return point, self._space.settings(point)


class Sampling(Strategy):
    """Each trial has its own settings from the start. At the end the leaders are trained on fresh seeds."""

    def next_trial(self) -> Trial | None:
        searched = [trial for trial in self._ledger.trials.values() if trial.confirms is None]
        leaders = _best(trial for trial in searched if trial.state == "finished")[:LEADERS]
        has_rivals = len(leaders) + sum(trial.state == "running" for trial in searched) > 1
        owed = [
            (leader, seed)
            for seed in range(self._base.seed + 1, self._base.seed + 1 + FRESH_SEEDS)
            for leader in leaders
            if has_rivals and all(one.settings["seed"] != seed for one in self._confirming(leader))
        ]
        # A trial that is started now waits for a worker, and then holds it.
        usual = statistics.fmean([trial.seconds for trial in searched if trial.state != "running"] or [0])
        needed = sum(leader.seconds for leader, _ in owed) / self.workers + 2 * usual
        reserve = min(needed, MOST_SHARE_FOR_CONFIRMING * (self._budget.deadline - self._budget.began))
        if (
            sum(trial.state != "cut" for trial in searched) < self._budget.trials
            and self._budget.seconds_left > reserve
        ):
            return self._ledger.new(*self._propose(searched))
        for leader, seed in owed:
            if leader.seconds < self._budget.seconds_left:
                return self._ledger.new(
                    leader.point, leader.settings | {"seed": seed}, confirms=leader.number
                )
        return None

    def standings(self, evaluate: Callable[[Path, int], float]) -> list[Standing]:
        standings = []
        for trial in self._ledger.trials.values():
            if trial.confirms is None:
                fresh = [one for one in self._confirming(trial) if one.state != "running"]
                standings.append(Standing(trial, [one.score for one in fresh], _best([trial, *fresh])[0]))
        return sorted(standings, key=lambda standing: standing.rank, reverse=True)

    def _confirming(self, leader: Trial) -> list[Trial]:
        return [
            one
            for one in self._ledger.trials.values()
            if one.confirms == leader.number and one.state != "cut"
        ]


class Population(Strategy):
    """Population-based training (Jaderberg et al., 2017). A trial is one generation of one member.

    A member among the weakest of its generation goes on from a strong one's checkpoint, with that one's real
    numbers moved a little.
    """

    def next_trial(self) -> Trial | None:
        lives = {member: self._life(member) for member in range(int(self._budget.trials))}
        idle = [
            m
            for m, life in lives.items()
            if len(life) < GENERATIONS and all(t.state != "running" for t in life)
        ]
        for member in (
            sorted(idle, key=lambda member: len(lives[member])) if self._budget.seconds_left > 0 else ()
        ):
            life = lives[member]
            pause = {"stop_at_steps": -(-self._base.steps * (len(life) + 1) // GENERATIONS)}
            if not life:
                point, settings = self._propose([life[0] for life in lives.values() if life])
                return self._ledger.new(point, settings | pause, member=member)
            peers = _best(
                t
                for other in lives.values()
                for t in other[len(life) - 1 : len(life)]
                if t.state != "running"
            )
            count, last = math.ceil(WEAKEST_SHARE * len(peers)), life[-1]
            strong = [peer for peer in peers[:count] if peer.merit > last.merit]
            if strong and (last in peers[-count:] or last.state == "failed"):
                generator = random.Random(f"{self._base.seed} {last.number}")
                parent = generator.choice(strong)
                moved = self._moved(parent.point, generator)
                settings = parent.settings | self._space.settings(moved) | pause
                return self._ledger.new(parent.point | moved, settings, member=member, parent=parent.number)
            if last.state != "failed":
                return self._ledger.new(last.point, last.settings | pause, member=member, parent=last.number)
        return None

    def standings(self, evaluate: Callable[[Path, int], float]) -> list[Standing]:
        """What a population finds is its weights, so the leaders' own policies play on fresh seeds."""
        ended = [trial for trial in self._ledger.trials.values() if trial.state != "running"]
        lasts = _best({trial.member: trial for trial in ended if trial.score > -math.inf}.values())
        seeds = range(
            self._base.for_evaluation().seed + 1, self._base.for_evaluation().seed + 1 + FRESH_SEEDS
        )
        standings = [
            Standing(
                trial,
                [evaluate(self._ledger.folder(trial.number), seed) for seed in seeds if place < LEADERS],
                trial,
            )
            for place, trial in enumerate(lasts)
        ]
        return sorted(standings, key=lambda standing: standing.rank, reverse=True)

    def _life(self, member: int) -> list[Trial]:
        return [
            trial for trial in self._ledger.trials.values() if trial.member == member and trial.state != "cut"
        ]

    def _moved(self, point: Point, generator: random.Random) -> Point:
        moved = {}
        for name, coordinate in point.items():
            if isinstance(ends := self._space[name].distribution, FloatDistribution):
                factor = generator.choice(FACTORS)
                shifted = (
                    coordinate * factor
                    if ends.log
                    else coordinate + math.log(factor) * (ends.high - ends.low) / 4
                )
                moved[name] = self._space[name].clipped(shifted)
        return moved


def _counts(trial: Trial) -> bool:
    return trial.state == "finished" and not trial.is_outside


def _best(trials: Iterable[Trial]) -> list[Trial]:
    return sorted(trials, key=lambda trial: (trial.merit, -trial.number), reverse=True)
