"""Checkpoints: NumPy archives of plain arrays and one JSON document, with no pickle."""

import json
import logging
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from greenroom.core.config import Config, checked
from greenroom.core.errors import UsageError
from greenroom.core.files import read_arrays, remove_partial_files, write_arrays
from greenroom.core.heads import Heads
from greenroom.core.messages import Graph
from greenroom.core.spec import Spec
from greenroom.learner.reward_scale import RewardScale

FORMAT = 2
_log = logging.getLogger("greenroom")


class Checkpoint(NamedTuple):
    config: dict[str, Any]
    spec: dict[str, Any]
    progress: dict[str, Any]  # counters, and the window of episodes
    learner: dict[str, np.ndarray]  # weights, normalisers and the optimiser
    policies: dict[str, np.ndarray]  # the "latest" and "best" weights as actors take them, and any "pool"
    graphs: dict[str, Graph]  # those for LiteRT, with which a policy loads without TensorFlow
    format: int = FORMAT  # of the file that it was read from


def write(folder: Path, checkpoint: Checkpoint, kept: int = 2) -> Path:
    """The one before the newest stands in for it if it is damaged."""
    document = {"format": FORMAT} | {
        part: getattr(checkpoint, part) for part in ("config", "spec", "progress")
    }
    document["graphs"] = {
        name: graph._asdict() | {"program": None} for name, graph in checkpoint.graphs.items()
    }
    parts = {
        "learner": checkpoint.learner,
        "policies": checkpoint.policies,
        "graphs": {name: np.frombuffer(graph.program, np.uint8) for name, graph in checkpoint.graphs.items()},
    }
    arrays: dict[str, Any] = {
        f"{part}/{name}": array for part in parts for name, array in parts[part].items()
    }
    folder.mkdir(exist_ok=True)
    remove_partial_files(folder)  # left by a kill
    path = folder / f"{checkpoint.progress['env_steps']:012}.npz"
    write_arrays(path, {"document": np.frombuffer(json.dumps(document).encode(), np.uint8), **arrays})
    # Any later one is damaged, or the run would have resumed from it.
    earlier = [other for other in paths_in(folder) if other <= path]
    for stale in set(paths_in(folder)) - set(earlier[-kept:]):
        stale.unlink()
    return path


def read_latest(folder: Path, only: Path | None = None) -> Checkpoint:
    paths = [only] if only else paths_in(folder)
    for path in reversed(paths):
        try:
            return read(path)
        except UsageError, MemoryError:
            raise
        except PermissionError:
            raise UsageError(f"{path} belongs to another user, who must let you read it.") from None
        except Exception as error:  # Damage to an archive's headers shows as errors of many kinds.
            _log.warning("%s is damaged (%r).%s", path, error, " Trying the one before." * (path != paths[0]))
    raise UsageError(f"{only or folder.parent} has no {'readable ' if paths else ''}checkpoint.")


def read(path: Path) -> Checkpoint:
    arrays = read_arrays(path)
    document = json.loads(arrays.pop("document").tobytes())
    if document["format"] > FORMAT:
        raise UsageError(
            f"{path} has format {document['format']}, and this Greenroom reads {FORMAT}. Upgrade it."
        )
    graphs = {
        name: Graph(**graph | {"program": arrays[f"graphs/{name}"].tobytes()})
        for name, graph in document["graphs"].items()
    }
    if any(graph.runtime != "litert" for graph in graphs.values()):
        raise UsageError(f"{path} holds a TensorFlow graph. Greenroom never saves one, and will not run it.")
    pool = ["pool"] if document["progress"].get("league") else []
    checkpoint = Checkpoint(
        document["config"],
        document["spec"],
        document["progress"],
        {
            name.removeprefix("learner/"): array
            for name, array in arrays.items()
            if name.startswith("learner/")
        },
        {name: arrays[f"policies/{name}"] for name in ("latest", "best", *pool)},
        graphs,
        document["format"],
    )
    return _from_format_1(checkpoint) if checkpoint.format == 1 else checkpoint


def prefixes(spec: Spec) -> list[str]:
    """What the names of each policy's arrays and graphs start with."""
    return [f"{index}/" for index in range(len(spec.policies))] if spec.agents else [""]


def paths_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("[0-9]" * 12 + ".npz"))


def _from_format_1(checkpoint: Checkpoint) -> Checkpoint:
    """Its Q-values are in plain reward units. It also lacks the vector of state, which `Layout` fills in."""
    heads = Heads(checked(Config, checkpoint.config), Spec.from_json(checkpoint.spec)).count
    return checkpoint._replace(
        learner=checkpoint.learner | {"reward_scale": RewardScale.of_unit_one(heads).state}
    )
