"""What a run prints: a progress bar on a terminal, and plain lines elsewhere."""

import contextlib
import shlex
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from greenroom.core.config import Config
from greenroom.core.heads import exceeded
from greenroom.learner.progress import WINDOW

SECONDS_BETWEEN_LINES = 5.0
ENDINGS = {
    "steps": "Finished",
    "return": "Reached the target return",
    "time": "Reached the time limit",
    "stopped": "Stopped",
}


class Display:
    def __init__(self, config: Config, is_quiet: bool = False) -> None:
        self._config, self._is_quiet = config, is_quiet
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, quiet=is_quiet)
        columns = (
            BarColumn(20),
            TaskProgressColumn(),
            TextColumn("{task.description}", markup=False),
            TimeRemainingColumn(),
        )
        self._bar = Progress(*columns, console=self._console, auto_refresh=False, transient=True)
        self._task = self._bar.add_task("starting", total=config.steps)
        self._next_line = 0.0
        self._began = time.monotonic()  # A record's time_s counts from the start of a notebook's process.

    def say(self, text: str) -> None:
        """A quiet run still tells of its faults, on standard error."""
        if self._is_quiet:
            print(text, file=sys.stderr)
        self._console.print(text)

    def beginning(
        self, place: str, device: str, folder: Path, endpoints: dict[str, str | None], token_file: Path | None
    ) -> None:
        config = self._config
        sources = [f"{config.num_envs} environments in {config.actors} actor{'s' * (config.actors > 1)}"]
        sources = sources * (config.actors > 0) + ["gRPC clients"] * (config.grpc_port is not None)
        task = config.env or "outside simulators"
        if config.is_offline:
            task, sources = (
                f"the dataset {config.dataset}",
                [f"evaluations on {config.env}" if config.env else "held-out episodes"],
            )
        elif config.dataset:
            sources.append(f"the dataset {config.dataset}")
        learner = f"The first of {config.learners} learners" if config.learners > 1 else "The learner"
        self._console.print(
            f"Training {config.algo} on {task} {place}, "
            f"with {' and '.join(sources)}. {learner} is on {device}.\nRun folder: {folder}"
        )
        for name, address in endpoints.items():
            if address:
                login = (
                    f" (log in with the token in {token_file})" if name == "dashboard" and token_file else ""
                )
                self._console.print(f"{name.capitalize()}: {address}{login}")

    @contextlib.contextmanager
    def showing_progress(self) -> Iterator[None]:
        with self._bar if self._console.is_terminal else contextlib.nullcontext():
            yield

    def progress(self, record: dict[str, Any]) -> None:
        pace = f"{record['steps_per_second']:,.0f}/s"
        status = f"{record['env_steps']:,} steps, {pace}"
        status += _loss_text(record) if self._config.is_offline else f", return {return_text(record)}"
        status += "".join(f", {key} {cost:.4g}" for key, cost in record.get("episode_cost", {}).items())
        if record.get("rating") is not None:
            status += f", {_rating_text(record)}"
        if "eval_return" in record:
            status += f", evaluation {record['eval_return']:.5g}"
        if (
            waiting := record["steps_collected"] - record["env_steps"]
            if not record["steps_per_second"]
            else 0
        ):
            status += f", {waiting:,} collected for the next batch"
        if self._console.is_terminal:
            self._bar.update(self._task, completed=record["env_steps"], description=status, refresh=True)
        elif time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + SECONDS_BETWEEN_LINES
            self._console.print(f"{time.monotonic() - self._began:.0f} s: {status}")

    def summary(self, outcome: str, record: dict[str, Any], folder: str, advice: str | None) -> None:
        record = {"env_steps": 0, "updates": 0, "episodes": 0, "return_mean": None} | record
        episodes = 0 if record["return_mean"] is None else min(record["episodes"], WINDOW)
        score = (
            f"Mean return of the last {episodes} episodes: {return_text(record)}"
            if episodes
            else "No episode ended"
        )
        if self._config.is_offline:
            score = f"Learned offline{_loss_text(record)}"
        self._console.print(
            f"{ENDINGS[outcome]} after {record['env_steps']:,} steps, {record['updates']:,} updates and "
            f"{time.monotonic() - self._began:.1f} s. {score}."
        )
        if record.get("rating") is not None:
            self._console.print(f"In self-play: {_rating_text(record)}.")
        if "eval_return" in record:
            self._console.print(
                f"The last evaluation gave {record['eval_return']:.5g} ± {record['eval_return_std']:.3g}."
            )
        if record.get("cost_limit"):
            self._tell_costs(record)
        if limit := _limit(record.get("seconds", {}), self._config):
            self._console.print(limit)
        if advice:
            self._console.print(advice)
        command = f"{'resume' if outcome in ('stopped', 'time') else 'eval'} {shlex.quote(folder)}"
        needs_env = command.startswith("eval") and not self._config.env
        self._console.print(f"Next: greenroom {command}{' --env ID' * needs_env}")

    def _tell_costs(self, record: dict[str, Any]) -> None:
        limits = record["cost_limit"]
        if not record["episode_cost"]:
            self.say("The cost limits have had no effect, since no episode has ended.")
        for name, subject in (
            ("episode_cost", "The run ended"),
            ("eval_episode_cost", "The last evaluation was"),
        ):
            if over := exceeded(record.get(name, {}), limits):
                self.say(f"{subject} OUTSIDE its cost limits: {_costs_text(record[name], limits, over)}.")
            elif record.get(name):
                self._console.print(f"{subject} within its cost limits: {_costs_text(record[name], limits)}.")
        if exceeded(record["episode_cost"], limits):
            best = record["return_best"]
            self.say(
                "No policy has met them, so --best is only the latest. Try more --steps, or a wider limit."
                if best is None
                else f"--best takes a policy that met them, with a return of {best:.5g}."
            )


def _costs_text(costs: Mapping[str, float], limits: Mapping[str, float], keys: Iterable[str] = ()) -> str:
    return ", ".join(f"{key} {costs[key]:.5g} (limit {limits[key]:g})" for key in keys or costs)


def _limit(seconds: dict[str, float], config: Config) -> str | None:
    """Which side worked longer, and so kept the other waiting."""
    phases = {
        phase: seconds.get(phase, 0) / max(config.actors, 1)
        for phase in ("environment", "inference", "packing")
    }
    acting, learning = sum(phases.values()), seconds.get("update", 0)
    if not (acting and learning):
        return None
    work = f"(each actor worked for {acting:.1f} s, and the learner for {learning:.1f} s)"
    if acting > learning:
        remedy = "Drop --serial" if config.serial else "With cores to spare, raise --actors and --num-envs"
        return f"The actors were the limit {work}. {remedy}."
    lower = "--replay-ratio" if config.replay_size else "--epochs" if config.epochs > 1 else "--hidden"
    return f"The learner was the limit {work}. Lower {lower}, or use a GPU."


def _loss_text(record: dict[str, Any]) -> str:
    losses = {
        "policy loss": record.get("loss", {}).get("policy"),
        "held-out loss": record.get("held_out_loss"),
    }
    return "".join(f", {name} {loss:.4g}" for name, loss in losses.items() if loss is not None)


def _rating_text(record: dict[str, Any]) -> str:
    rates = (f"wins {rate:.0%} against {against}" for against, rate in record["win_rate"].items())
    return ", ".join([f"rating {record['rating']:.0f}", *rates]).replace("against pool", "against the pool")


def return_text(record: dict[str, Any]) -> str:
    return "none yet" if record["return_mean"] is None else f"{record['return_mean']:.5g}"
