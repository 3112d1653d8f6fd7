"""Checkpoints: NumPy archives of plain arrays and one JSON document, with no pickle."""

import json
import logging
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from greenroom.core.errors import UsageError
from greenroom.core.files import replacing
from greenroom.core.messages import Graph

FORMAT = 1
KEPT = 2  # The one before stands in for a damaged newest.
_log = logging.getLogger("greenroom")


class Checkpoint(NamedTuple):
    config: dict[str, Any]
    spec: dict[str, Any]
    progress: dict[str, Any]  # counters, and the window of episodes
    learner: dict[str, np.ndarray]  # weights, normalisers and the optimiser
    policies: dict[str, np.ndarray]  # the "latest" and "best" weights, as actors take them
    graphs: dict[str, Graph]  # those for LiteRT, with which a policy loads without TensorFlow


def write(folder: Path, checkpoint: Checkpoint) -> Path:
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
    for left_by_a_kill in folder.glob(".*.partial"):
        left_by_a_kill.unlink()
    path = folder / f"{checkpoint.progress['env_steps']:012}.npz"
    with replacing(path) as file:
        np.savez(file, document=np.frombuffer(json.dumps(document).encode(), np.uint8), **arrays)
    # Any later one is damaged, or the run would have resumed from it.
    earlier = [other for other in paths_in(folder) if other <= path]
    for stale in set(paths_in(folder)) - set(earlier[-KEPT:]):
        stale.unlink()
    return path


def read_latest(folder: Path) -> Checkpoint:
    paths = paths_in(folder)
    for path in reversed(paths):
        try:
            return read(path)
        except (zipfile.BadZipFile, OSError, EOFError, KeyError, ValueError) as error:
            if isinstance(error, UsageError):
                raise
            _log.warning("%s is damaged (%s); trying the checkpoint before it.", path, error)
    raise UsageError(f"{folder.parent} has no {'readable ' if paths else ''}checkpoint.")


def read(path: Path) -> Checkpoint:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        document = json.loads(archive["document"].tobytes())
        if document["format"] > FORMAT:
            raise UsageError(
                f"{path} has format {document['format']}, and this Greenroom reads {FORMAT}. Upgrade it."
            )
        parts: dict[str, dict[str, np.ndarray]] = {"learner": {}, "policies": {}, "graphs": {}}
        for key in set(archive) - {"document"}:
            part, name = key.split("/", 1)
            parts[part][name] = archive[key]
    graphs = {
        name: Graph(**graph | {"program": parts["graphs"][name].tobytes()})
        for name, graph in document["graphs"].items()
    }
    return Checkpoint(
        document["config"],
        document["spec"],
        document["progress"],
        parts["learner"],
        parts["policies"],
        graphs,
    )


def paths_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("[0-9]" * 12 + ".npz"))
