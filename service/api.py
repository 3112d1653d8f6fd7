"""Starts and resumes runs. The command line is a thin layer over this."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from greenroom import trained
from greenroom.actors.inference.policy import Policy
from greenroom.core import keywords, yaml_files
from greenroom.core.config import Config, canonical
from greenroom.core.errors import UsageError
from greenroom.job import Job
from greenroom.learner.checkpoints import Checkpoint
from greenroom.run import clock, jobs, trust
from greenroom.run.supervisor import Supervisor
from greenroom.storage.metrics_file import Snapshot
from greenroom.storage.mirror import Mirror
from greenroom.storage.run_folder import RunFolder


@dataclasses.dataclass
class Result:
    run_dir: Path
    outcome: str  # "steps", "return", "time" or "stopped"
    _read_history: Callable[[], list[dict[str, Any]]] = dataclasses.field(repr=False, compare=False)

    @functools.cached_property
    def history(self) -> list[dict[str, Any]]:
        """The lines of metrics.jsonl when the run ended."""
        return self._read_history()

    @functools.cached_property
    def policy(self) -> Policy:
        return trained.load_policy(self.run_dir)


def train(env: Any = None, *, config: str | Path | None = None, **overrides: Any) -> Result:
    """Trains a policy on an environment, named by its id or given as a function that makes one.

    Keywords are the settings of docs/configuration.md, and win over the `config` file.
    """
    began, given = clock.start(), given_settings(env, config, overrides)
    job = jobs.new(given)
    settings = job.config
    mirror = Mirror(settings.mirror) if settings.mirror else None
    is_mirrored = mirror is not None and mirror.holds_run()
    if is_mirrored and not settings.auto_resume:
        raise UsageError(f"{settings.mirror} already holds a run. Resume it, or choose another mirror.")

    folder = RunFolder(settings.run_dir) if settings.run_dir else RunFolder.fresh(settings)
    with folder.locked():
        if mirror and is_mirrored:
            mirror.download(folder)
        if not folder.holds_run():
            return _supervise(job, folder, None, mirror, began)
        if not settings.auto_resume:
            raise UsageError(f"{folder.path} already holds a run. Resume it, or choose another run_dir.")
        return _go_on(folder, given, mirror, began)


def resume(run_dir: str | Path, *, into: str | Path | None = None, **overrides: Any) -> Result:
    """Goes on from the latest checkpoint, with the folder's config.yaml and any settings given here.

    `run_dir` may be the URL of a mirror, which is first copied `into` a folder, by default under runs/.
    """
    began, given = clock.start(), canonical(overrides)
    mirror = Mirror(str(run_dir)) if "://" in str(run_dir) else None
    if mirror and not mirror.holds_run():
        raise UsageError(f"{run_dir} holds no run.")
    folder = RunFolder(into or Path("runs", Path(run_dir).name)) if mirror else RunFolder.existing(run_dir)
    if folder.chosen_checkpoint:
        raise UsageError(
            "resume goes on from a folder's latest checkpoint. To start from another, use --init-from."
        )
    with folder.locked():
        if mirror:
            mirror.download(folder)
            given.setdefault("mirror", mirror.url)
        return _go_on(folder, given, mirror, began)


def resolve_config(env: Any = None, *, config: str | Path | None = None, **overrides: Any) -> Config:
    """The settings that `train` would use with the same arguments."""
    return jobs.new(given_settings(env, config, overrides)).config


def given_settings(env: Any, file: str | Path | None, overrides: dict[str, Any]) -> dict[str, Any]:
    from_file = canonical(yaml_files.read_mapping(Path(file))) if file else {}
    given = canonical(overrides | ({} if env is None else {"env": env}))
    if (
        from_file.get("env_kwargs")
        and "env_kwargs" in given
        and given.get("env", from_file.get("env")) == from_file.get("env")
    ):
        given["env_kwargs"] = keywords.merged(
            keywords.merged({}, from_file["env_kwargs"]), given["env_kwargs"]
        )
    return from_file | given


def _go_on(folder: RunFolder, given: dict[str, Any], mirror: Mirror | None, began: float) -> Result:
    checkpoint = folder.latest_checkpoint()
    job, checkpoint = jobs.resumed(checkpoint, folder.read_config(checkpoint.format), given)
    config, done = job.config, checkpoint.progress["env_steps"]
    if done >= config.steps and given.get("auto_resume"):
        return Result(folder.path, "steps", Snapshot(folder.metrics))
    if done >= config.steps:
        raise UsageError(f"The run has done {done:,} steps. To go on, give a larger total with --steps.")
    if not mirror or mirror.url != config.mirror:
        mirror = Mirror(config.mirror) if config.mirror else None
    if mirror and not given.get("mirror") and not mirror.holds_same_run(folder):
        raise UsageError(
            f"The folder's mirror, {mirror.url}, does not hold this run. Name a mirror with --mirror, "
            "or go on without one by --mirror ''."
        )
    return _supervise(
        job._replace(env_calls=folder.read_env_calls(checkpoint)), folder, checkpoint, mirror, began
    )


def _supervise(
    job: Job, folder: RunFolder, checkpoint: Checkpoint | None, mirror: Mirror | None, began: float
) -> Result:
    callbacks = jobs.callbacks(job.config)
    trust.remember(job.config)
    if mirror:
        mirror.claim(folder)
    outcome = Supervisor(job, folder, mirror, callbacks, began).run(checkpoint)
    return Result(folder.path, outcome, Snapshot(folder.metrics))
