"""Starts and resumes searches."""

import dataclasses
import importlib.util
import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from greenroom import api, trained
from greenroom.core import yaml_files
from greenroom.core.config import checked
from greenroom.core.errors import RunError, UsageError, missing_extra
from greenroom.core.setting_types import RANDOM
from greenroom.core.settings import Count, Group
from greenroom.job import Job
from greenroom.run import clock, jobs, resolving, trust
from greenroom.storage.run_folder import RunFolder
from greenroom.tuning.ledger import Ledger, Trial

DEFAULT_TRIALS, DEFAULT_POPULATION = 20, 8
SECONDS_TO_REPORT = 5.0  # Kept back from the time limit, for the last evaluations and Ray's end.
# They say where and how long the search runs, so they may change when it goes on.
OF_THE_SEARCH = ("run_dir", "time_limit", "address", "dashboard", "quiet", "serial", "auto_resume")


class Options(Group):
    trials: Annotated[Count, Field(le=100_000)] | None
    scheduler: Literal["asha", "pbt", "none"]


@dataclasses.dataclass
class SearchResult:
    run_dir: Path
    best_dir: Path  # an ordinary run folder
    settings: dict[str, Any]  # Those that the search chose for it.
    score: float  # on fresh seeds, if there was time for them
    command: str  # that trains it again
    trials: list[Trial] = dataclasses.field(repr=False)


def tune(
    env: Any = None,
    *,
    config: str | Path | None = None,
    space: str | Path | Mapping[str, Any] | None = None,
    trials: int | None = None,
    scheduler: str = "asha",
    **overrides: Any,
) -> SearchResult:
    """Searches the settings that are left open. `steps` is a trial's, and `time_limit` the search's."""
    began, options = clock.start(), checked(Options, {"trials": trials, "scheduler": scheduler})
    if not all(map(importlib.util.find_spec, ("optuna", "pandas", "pyarrow", "matplotlib"))):
        raise missing_extra("A search", "tune")
    from greenroom.tuning import execution, report, strategies

    given = api.given_settings(env, config, overrides)
    for name in ("grpc_port", "mirror", "stop_at_steps"):
        if given.get(name) is not None:
            raise UsageError(f"{name} is for a single run, not for a search.")
    # An offline run has no actors, and may have no environment to be evaluated in.
    online = {} if resolving.algorithm_of(given).is_offline else {"actors": 1, "best_by": "evaluation"}
    origin = jobs.Origin.of(online | given | {"serial": False})
    base = origin.job().config
    searched = _space(space, origin, given)
    stages = strategies.GENERATIONS if options.scheduler == "pbt" else execution.EVALUATIONS
    of_a_trial = {"eval_steps": base.eval_steps or max(base.steps // stages, 1), "eval_seconds": 0}
    of_a_trial = of_a_trial if base.env else {}
    if base.replay_size and "save_replay" not in given:  # Every trial's would fill the disk.
        of_a_trial["save_replay"] = False

    def job_of(trial: Trial) -> Job:
        job = origin.job(of_a_trial | trial.settings)
        alone = {"serial": True, "address": None, "run_dir": None, "time_limit": None, "quiet": False}
        return job._replace(config=job.config.model_copy(update=alone), learner_threads=1, code_is_fixed=True)

    def say(text: str) -> None:
        if not base.quiet:
            print(text, flush=True)

    folder = RunFolder(base.run_dir) if base.run_dir else RunFolder.fresh(base)
    asked = {name: value for name, value in base.to_dict("json").items() if name not in OF_THE_SEARCH}
    with folder.locked():
        ledger = Ledger(folder, asked | {"space": repr(searched), "scheduler": options.scheduler == "pbt"})
        trust.remember(base)
        kind: type[strategies.Strategy]
        if options.scheduler == "pbt":
            kind, count = strategies.Population, float(options.trials or DEFAULT_POPULATION)
        else:
            kind, count = (
                strategies.Sampling,
                options.trials or (math.inf if base.time_limit else DEFAULT_TRIALS),
            )
        limit = base.time_limit or math.inf
        budget = strategies.Budget(count, began, began + limit - min(SECONDS_TO_REPORT, limit / 4))
        task = base.env or base.dataset
        strategy = kind(searched, base, ledger, budget)
        say(f"Searching {', '.join(searched)} on {task}, in trials of {base.steps:,} steps.")
        say(
            f"Folder: {folder.path}" + (f", which holds {len(ledger.trials)} trials" if ledger.trials else "")
        )
        dispatcher = execution.Dispatcher(
            strategy,
            ledger,
            budget,
            job_of,
            lambda trial: say(f"{time.monotonic() - began:.0f} s: {report.line(trial)}"),
        )
        try:
            dispatcher.execute(base, stops_early=options.scheduler == "asha")
        except KeyboardInterrupt:
            say("The search is interrupted. The same command goes on with it.")
            raise

        ended = [trial for trial in ledger.trials.values() if trial.state != "running"]
        scoring: dict[str, Any] = {"episodes": base.eval_episodes, "env": base.env, "wrappers": base.wrappers}
        scoring["opponents"] = RANDOM if base.self_play else base.opponents

        def evaluate(path: Path, seed: int) -> float:
            if not base.env:
                return -RunFolder(path).metrics.last()["held_out_loss"]
            return trained.evaluate(path, seed=seed, env_kwargs=base.eval_env_kwargs, **scoring)[
                "return_mean"
            ]

        standings = strategy.standings(evaluate)
        kept = [
            one for one in standings if one.run.score > -math.inf and one.run.state in ("finished", "cut")
        ]
        if not kept:
            errors = [trial.error for trial in ended if trial.error]
            raise RunError(
                "No trial has a score. "
                + (f"The first failed so:\n{errors[0]}" if errors else "Give it more time.")
            )
        trial, fresh, run = kept[0]
        ledger.crown(run)
        report.plot(ended, trial, searched, folder.path / "search.png")
        command = report.command(run, ledger)
        say(f"\n{report.standings_table(standings)}\n")
        if run.is_outside:
            say("No trial has ended within the cost limits. Give each more --steps, or a wider limit.")
        if run.state == "cut":
            say("The time ran out before it had finished. Give the search more time, or fewer --steps.")
        say(
            f"Best: trial {run.number}, in {ledger.best}. Plot: {folder.path / 'search.png'}"
            f"\nTo train it again: {command}"
        )
        score = sum(fresh) / len(fresh) if fresh else trial.score
        settings = {name: value for name, value in trial.settings.items() if name in searched}
        return SearchResult(folder.path, ledger.best, settings, score, command, ended)


def _space(
    source: str | Path | Mapping[str, Any] | None, origin: jobs.Origin, given: Mapping[str, Any]
) -> Any:
    """Each end of each range is tried as a config, so that a wrong one is refused before any trial."""
    from greenroom.tuning import space

    base = origin.job().config
    if source is None:
        searched = space.default(base, given)
    else:
        document = source if isinstance(source, Mapping) else yaml_files.read_mapping(Path(source))
        try:
            searched = space.parse(document, base, given)
            _check_extremes(searched, origin)
        except UsageError as error:
            raise UsageError(f"{'space' if isinstance(source, Mapping) else source}: {error}") from None
    if not searched:
        raise UsageError("There is nothing left to search. Name some settings in --space.")
    return searched


def _check_extremes(searched: Any, origin: jobs.Origin) -> None:
    """A value may need another dimension's, as memory_size needs memory, so their ends are tried too."""
    ends = [{name: dimension.extremes()[end] for name, dimension in searched.items()} for end in (0, -1)]
    for name, dimension in searched.items():
        for value in dimension.extremes():
            errors = []
            for others in ({}, *ends):
                try:
                    origin.job(others | {name: value})
                    break
                except UsageError as error:
                    errors.append(error)
            else:
                raise errors[0]
