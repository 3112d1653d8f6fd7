"""The Python interface. The command line is a thin layer over it."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

from greenroom import parts
from greenroom.actors import environments, evaluation, registry
from greenroom.actors.policy import Policy
from greenroom.core import settings, yaml_files
from greenroom.core.config import Config, canonical, validate
from greenroom.core.errors import UsageError
from greenroom.core.spec import Spec
from greenroom.core.weights import Graph, Weights
from greenroom.learner.checkpoints import Checkpoint
from greenroom.learner.schedules import scheduled
from greenroom.run_folder import RunFolder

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
    registration = registry.find(draft.env)
    spec = environments.probe(registration, draft)
    resolved = settings.resolve(given, spec)
    folder = RunFolder(resolved.run_dir) if resolved.run_dir else RunFolder.fresh(resolved)
    with folder.locked():
        folder.refuse_earlier_run()
        return _supervise(registration, spec, resolved, folder, None)


def resume(run_dir: str | Path, **overrides: Any) -> Result:
    """Goes on from the latest checkpoint, with the folder's config.yaml and any settings given here."""
    folder = RunFolder(run_dir)
    folder.latest_checkpoint()  # Before the lock, which would make a folder of a mistyped path.
    with folder.locked():
        checkpoint = folder.latest_checkpoint()
        given = checkpoint.config | canonical(yaml_files.read_mapping(folder.config_file))
        config, earlier = validate(given | canonical(overrides)), validate(checkpoint.config)
        for name in FIXED_FOR_A_RUN:
            if getattr(config, name) != getattr(earlier, name):
                raise UsageError(f"{name} cannot change on resume: the run has {getattr(earlier, name)!r}.")
        if len(config.discount) != len(earlier.discount) and len(checkpoint.spec["components"]) == 1:
            raise UsageError(
                f"The number of discounts cannot change on resume: the run has {len(earlier.discount)}."
            )
        done = checkpoint.progress["env_steps"]
        if done >= config.steps:
            raise UsageError(f"The run has done {done:,} steps. To go on, give a larger total with --steps.")
        registration = registry.find(config.env)
        spec = _same_spec(environments.probe(registration, config), checkpoint)
        settings.check(config, spec)
        folder.rewind_metrics(done)
        return _supervise(registration, spec, config, folder, checkpoint)


def load_policy(run_dir: str | Path, *, best: bool = False, seed: int | None = None) -> Policy:
    """The latest policy of a run, or its best. It needs neither Ray nor the environment."""
    checkpoint = RunFolder(run_dir).latest_checkpoint()
    return Policy(Spec.from_json(checkpoint.spec), _graphs(checkpoint), _weights(checkpoint, best), seed)


def evaluate(
    run_dir: str | Path,
    *,
    episodes: int = 10,
    best: bool = False,
    greedy: bool = True,
    seed: int = 0,
    env_kwargs: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Plays whole episodes with a run's policy, and returns `return_mean` among other figures."""
    if episodes < 1:
        raise UsageError(f"episodes cannot be {episodes}: it must be at least 1.")
    checkpoint = RunFolder(run_dir).latest_checkpoint()
    config = validate(checkpoint.config | {"seed": seed} | ({"env_kwargs": env_kwargs} if env_kwargs else {}))
    config = config.model_copy(update={"env_kwargs": checkpoint.config["env_kwargs"] | config.env_kwargs})
    registration = registry.find(config.env)
    _same_spec(environments.probe(registration, config), checkpoint)
    graph, weights = _graphs(checkpoint)["act"], _weights(checkpoint, best)
    return evaluation.evaluate(registration, config, graph, weights, episodes, greedy)


def _supervise(
    registration: Any, spec: Spec, config: Config, folder: RunFolder, checkpoint: Checkpoint | None
) -> Result:
    from greenroom.supervisor import Supervisor

    outcome = Supervisor(registration, spec, config, folder).run(checkpoint)
    return Result(folder.path, outcome, folder.history())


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
