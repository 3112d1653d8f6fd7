"""Builds the parts of a run where they are placed. Only there are their heavy imports made."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import cloudpickle
import numpy as np
from gymnasium.envs.registration import EnvSpec

from greenroom.actors.actor import Actor
from greenroom.actors.inference import runtime
from greenroom.core import own_code
from greenroom.core.config import Config
from greenroom.core.messages import Example, Graph, Weights
from greenroom.core.rollout import Fragment
from greenroom.core.spec import Spec
from greenroom.learner.checkpoints import Checkpoint
from greenroom.learner.tensorflow_setup import learner_threads, load_tensorflow

if TYPE_CHECKING:
    from greenroom.learner.learner import Learner
    from greenroom.rpc.gateway import Gateway

Deliver = Callable[
    [Fragment, int], None
]  # Takes a fragment to the learner, with the generation of its order.


class Job(NamedTuple):
    config: Config
    spec: Spec
    registration: EnvSpec | None  # None where all experience comes from outside, over gRPC
    # Only for the learner: the user's own algorithm and encoder by name, pickled, and init_from's weights.
    learner_code: bytes | None = None
    initial_weights: Mapping[str, np.ndarray] | None = None

    def for_actors(self) -> "Job":
        return Job(self.config, self.spec, self.registration)


class DeliveringActor(Actor):
    """An actor that sends each fragment straight to the learner."""

    def __init__(self, job: Job, index: int, spawn_key: Sequence[int], deliver: Deliver) -> None:
        assert job.registration
        super().__init__(job.registration, job.config, index, spawn_key)
        self._deliver = deliver

    def sample(self, weights: Weights, generation: int) -> None:
        self._deliver(self.collect(weights), generation)


def gateway(job: Job, index: int, spawn_key: Sequence[int], deliver: Deliver) -> "Gateway":
    from greenroom.rpc.gateway import Gateway

    return Gateway(job, index, spawn_key, deliver)


def trainer(job: Job, checkpoint: Checkpoint | None) -> Any:
    load_tensorflow(learner_threads(job.spec, job.config))
    from greenroom.learner.staging import StagingTrainer
    from greenroom.learner.trainer import Trainer

    if job.learner_code:  # Unpacked only now, since it loads TensorFlow, which must be set up first.
        own_code.objects.update(cloudpickle.loads(job.learner_code))
    built = Trainer(job.spec, job.config, checkpoint, job.initial_weights, export_graphs)
    return StagingTrainer(built) if built.stages else built


def export_graphs(learner: "Learner") -> tuple[dict[str, Graph], Example]:
    """LiteRT converts some of the user's own layers that it then cannot run, so its graph is tried first."""
    from greenroom.learner.export.graphs import export_with_example

    exported, example = export_with_example(learner)
    try:
        if exported["act"].runtime == "litert":
            runtime.start(exported["act"]).verify(example)
    except RuntimeError:
        return export_with_example(learner, use_litert=False)
    return exported, example
