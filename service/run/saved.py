"""The policies in a checkpoint, ready to act."""

from typing import TYPE_CHECKING

from greenroom.core.config import Config, checked
from greenroom.core.games import spec_from_json
from greenroom.core.messages import Graph, Weights
from greenroom.learner import checkpoints, schedules
from greenroom.learner.checkpoints import Checkpoint
from greenroom.learner.tensorflow_setup import load_tensorflow
from greenroom.run import resolving, trust, workers

if TYPE_CHECKING:
    from greenroom.learner.learners import Learners


def weights(checkpoint: Checkpoint, best: bool) -> Weights:
    epsilon = schedules.epsilon(checked(Config, checkpoint.config), checkpoint.progress["env_steps"])
    return Weights(checkpoint.progress["updates"], checkpoint.policies["best" if best else "latest"], epsilon)


def graphs(checkpoint: Checkpoint) -> list[dict[str, Graph]]:
    """Each policy's. TensorFlow graphs can touch files, so a checkpoint holds none: they are built again."""
    if not checkpoint.graphs:
        return workers.export_graphs(rebuilt(checkpoint))[0]
    return [
        {
            name.removeprefix(prefix): graph
            for name, graph in checkpoint.graphs.items()
            if name.startswith(prefix)
        }
        for prefix in checkpoints.prefixes(spec_from_json(checkpoint.spec))
    ]


def rebuilt(checkpoint: Checkpoint) -> Learners:
    trust.check(checked(Config, checkpoint.config), trust.NETWORK)
    config = resolving.restored(checkpoint.config, {"device": "cpu"})
    load_tensorflow(config)
    from greenroom.learner.learners import Learners

    learners = Learners(spec_from_json(checkpoint.spec), config)
    learners.restore(checkpoint.learner)
    return learners
