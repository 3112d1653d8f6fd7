"""The Python interface. The command line is a thin layer over it."""

import dataclasses
import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gymnasium.envs.registration import EnvSpec

from greenroom import parts
from greenroom.actors import environments, evaluation, registry
from greenroom.actors.policy import Policy
from greenroom.core import settings, yaml_files
from greenroom.core.config import Config, canonical, validate
from greenroom.core.errors import UsageError
from greenroom.core.spec import Spec
from greenroom.core.weights import Graph, Weights
from greenroom.learner.checkpoints import Checkpoint
from greenroom.learner.replay import Replay
from greenroom.learner.schedules import scheduled
from greenroom.parts import Job
from greenroom.run_folder import RunFolder

if TYPE_CHECKING:
    from greenroom.mirror import Mirror

# The checkpoint's arrays and episodes mean something only under these settings.
FIXED_FOR_A_RUN = (
    "env",
    "algo",
    "ignore_keys",
    "reward_keys",
    "hidden",
    "activation",
    "memory",
    "memory_size",
    "normalize_observations",
    "normalize_values",
    "duelling",
    "atoms",
    "value_range",
)


@dataclasses.dataclass
class Result:
    run_dir: Path
    outcome: str  # "steps", "return" or "stopped"
    history: list[dict[str, Any]] = dataclasses.field(repr=False)  # the lines of metrics.jsonl

    @functools.cached_property
    def policy(self) -> Policy:
        return load_policy(self.run_dir)


def train(env: str | None = None, *, config: str | Path | None = None, **overrides: Any) -> Result:
    """Trains a policy. Keywords are the settings of docs/configuration.md, and win over the `config` file."""
    given = canonical(yaml_files.read_mapping(Path(config))) if config else {}
    given |= canonical(overrides | ({"env": env} if env else {}))
    draft = validate(given)
    registration, spec = _find_environment(draft)
    job = Job(settings.resolve(given, spec), spec, registration)
    if job.config.replay_size and not job.config.address:  # On a cluster, only the learner knows its memory.
        Replay(spec, job.config)
    mirror = _mirror(draft.mirror)
    is_mirrored = mirror is not None and mirror.holds_run()
    if is_mirrored and not draft.auto_resume:
        raise UsageError(f"{draft.mirror} already holds a run. Resume it, or choose another mirror.")

    folder = RunFolder(draft.run_dir) if draft.run_dir else RunFolder.fresh(draft)
    with folder.locked():
        if mirror and is_mirrored:
            mirror.download(folder)
        if not folder.holds_run():
            return _supervise(job, folder, None)
        if not draft.auto_resume:
            raise UsageError(f"{folder.path} already holds a run. Resume it, or choose another run_dir.")
        return _go_on(folder, given)


def resume(run_dir: str | Path, *, into: str | Path | None = None, **overrides: Any) -> Result:
    """Goes on from the latest checkpoint, with the folder's config.yaml and any settings given here.

    `run_dir` may be the URL of a mirror, which is first copied `into` a folder, by default under runs/.
    """
    given = canonical(overrides)
    mirror = _mirror(str(run_dir) if "://" in str(run_dir) else None)
    if mirror and not mirror.holds_run():
        raise UsageError(f"{run_dir} holds no run.")
    folder = RunFolder(into or Path("runs", Path(run_dir).name)) if mirror else RunFolder.existing(run_dir)
    with folder.locked():
        if mirror:
            mirror.download(folder)
            given.setdefault("mirror", mirror.url)
        return _go_on(folder, given)


def load_policy(run_dir: str | Path, *, best: bool = False, seed: int | None = None) -> Policy:
    """The latest policy of a run, or its best. It needs neither Ray nor the environment."""
    checkpoint = RunFolder.existing(run_dir).latest_checkpoint()
    return Policy(Spec.from_json(checkpoint.spec), _graphs(checkpoint), _weights(checkpoint, best), seed)


def evaluate(
    run_dir: str | Path,
    *,
    episodes: int = 10,
    best: bool = False,
    greedy: bool = True,
    seed: int = 0,
    env: str | None = None,
    env_kwargs: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Plays whole episodes with a run's policy, and returns `return_mean` among other figures."""
    if episodes < 1:
        raise UsageError(f"episodes cannot be {episodes}: it must be at least 1.")
    checkpoint = RunFolder.existing(run_dir).latest_checkpoint()
    changes = {"seed": seed, "env": env or checkpoint.config["env"], "env_kwargs": env_kwargs or {}}
    config = validate(checkpoint.config | changes)
    config = config.model_copy(update={"env_kwargs": checkpoint.config["env_kwargs"] | config.env_kwargs})
    registration, spec = _find_environment(config)
    if registration is None:
        raise UsageError("The run has no environment of its own. Name one with the same spaces: --env ID.")
    _same_spec(spec, checkpoint)
    graph, weights = _graphs(checkpoint)["act"], _weights(checkpoint, best)
    return evaluation.evaluate(registration, config, graph, weights, episodes, greedy)


def _go_on(folder: RunFolder, given: dict[str, Any]) -> Result:
    checkpoint = folder.latest_checkpoint()
    edited = canonical(yaml_files.read_mapping(folder.config_file)) if folder.config_file.exists() else {}
    config, earlier = validate(checkpoint.config | edited | given), validate(checkpoint.config)
    for name in FIXED_FOR_A_RUN:
        if getattr(config, name) != getattr(earlier, name):
            raise UsageError(f"{name} cannot change on resume: the run has {getattr(earlier, name)!r}.")
    if bool(config.pixel_control) != bool(earlier.pixel_control):
        raise UsageError("pixel_control cannot be turned on or off on resume.")
    if len(config.discount) != len(earlier.discount) and len(checkpoint.spec["components"]) == 1:
        raise UsageError(
            f"The number of discounts cannot change on resume: the run has {len(earlier.discount)}."
        )
    done = checkpoint.progress["env_steps"]
    if done >= config.steps and given.get("auto_resume"):
        return Result(folder.path, "steps", folder.history())
    if done >= config.steps:
        raise UsageError(f"The run has done {done:,} steps. To go on, give a larger total with --steps.")
    if config.mirror != earlier.mirror and (mirror := _mirror(config.mirror)) and mirror.holds_run():
        raise UsageError(f"{config.mirror} already holds a run. Choose another mirror.")
    registration, spec = _find_environment(config)
    settings.check(config, _same_spec(spec, checkpoint))
    return _supervise(Job(config, spec, registration), folder, checkpoint)


def _supervise(job: Job, folder: RunFolder, checkpoint: Checkpoint | None) -> Result:
    from greenroom.supervisor import Supervisor

    outcome = Supervisor(job, folder, _mirror(job.config.mirror)).run(checkpoint)
    return Result(folder.path, outcome, folder.history())


def _mirror(url: str | None) -> "Mirror | None":
    if url is None:
        return None
    from greenroom.mirror import Mirror

    return Mirror(url)


def _find_environment(config: Config) -> tuple[EnvSpec | None, Spec]:
    if not config.env:
        from greenroom.rpc.declared import declared_spec

        return None, declared_spec(config)
    registration = registry.find(config.env)
    return registration, environments.probe(registration, config)


def _same_spec(spec: Spec, checkpoint: Checkpoint) -> Spec:
    for part, description in spec.to_json().items():
        if description != checkpoint.spec[part]:
            raise UsageError(f"The environment's {part} is not the one that the run was trained with.")
    return spec


def _weights(checkpoint: Checkpoint, best: bool) -> Weights:
    epsilon = scheduled(validate(checkpoint.config), checkpoint.progress["env_steps"])["epsilon"]
    return Weights(checkpoint.progress["updates"], checkpoint.policies["best" if best else "latest"], epsilon)


def _graphs(checkpoint: Checkpoint) -> dict[str, Graph]:
    """TensorFlow graphs can touch files, so a checkpoint holds none: they are built again from its config."""
    if checkpoint.graphs and all(graph.runtime == "litert" for graph in checkpoint.graphs.values()):
        return checkpoint.graphs
    config = validate(checkpoint.config | {"device": "cpu"})
    parts.load_tensorflow()
    from greenroom.learner.graphs import Graphs
    from greenroom.learner.learner import Learner

    learner = Learner(Spec.from_json(checkpoint.spec), config)
    learner.restore(checkpoint.learner)
    return Graphs(learner.algorithm, learner.layout).export()
