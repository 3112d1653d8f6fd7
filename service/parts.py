"""Builds the parts of a run where they are placed. Only there are their heavy imports made."""

import contextlib
import gc
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import cloudpickle
import numpy as np
from gymnasium.envs.registration import EnvSpec

from greenroom.actors import runtime
from greenroom.actors.actor import Actor
from greenroom.core import own_code
from greenroom.core.batching import Batching
from greenroom.core.config import Config
from greenroom.core.quiet import native_logs_hidden
from greenroom.core.rollout import Chunk
from greenroom.core.spec import Spec
from greenroom.core.weights import Example, Graph, Weights
from greenroom.learner.checkpoints import Checkpoint

if TYPE_CHECKING:
    from greenroom.learner.learner import Learner
    from greenroom.rpc.gateway import Gateway

SMALL_PRODUCT = 1e8  # multiply-adds


Deliver = Callable[[Chunk, int], None]  # Takes a chunk to the learner, with the ticket of its order.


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
    """An actor that sends each chunk straight to the learner."""

    def __init__(self, job: Job, index: int, generation: Sequence[int], deliver: Deliver) -> None:
        assert job.registration
        super().__init__(job.registration, job.config, index, generation)
        self._deliver = deliver

    def fill_order(self, weights: Weights, ticket: int) -> None:
        self._deliver(self.collect(weights), ticket)


def gateway(job: Job, index: int, generation: Sequence[int], deliver: Deliver) -> "Gateway":
    from greenroom.rpc.gateway import Gateway

    return Gateway(job, index, generation, deliver)


def trainer(job: Job, checkpoint: Checkpoint | None) -> Any:
    load_tensorflow(job)
    from greenroom.learner.staging import StagingTrainer
    from greenroom.learner.trainer import Trainer

    if job.learner_code:  # Unpacked only now, since it loads TensorFlow, which must be set up first.
        own_code.objects.update(cloudpickle.loads(job.learner_code))
    built = Trainer(job.spec, job.config, checkpoint, job.initial_weights, export_graphs)
    return StagingTrainer(built) if built.stages else built


def export_graphs(learner: "Learner") -> tuple[dict[str, Graph], Example]:
    """LiteRT converts some of the user's own layers that it then cannot run, so its graph is tried first."""
    from greenroom.learner.graphs import export_with_example

    exported, example = export_with_example(learner)
    try:
        if exported["act"].runtime == "litert":
            runtime.start(exported["act"]).verify(example)
    except RuntimeError:
        return export_with_example(learner, use_litert=False)
    return exported, example


def load_tensorflow(learning: Job | None = None) -> None:
    """Sets TensorFlow up, for the job's learner if one is given, unless this process has used it already."""
    threads = _learner_threads(learning.spec, learning.config) if learning else 0
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    with native_logs_hidden(), _garbage_left():
        import tensorflow as tf

        if threads and "TF_NUM_INTRAOP_THREADS" not in os.environ:
            with contextlib.suppress(RuntimeError):
                tf.config.threading.set_intra_op_parallelism_threads(threads)
                tf.config.threading.set_inter_op_parallelism_threads(threads)
        tf.config.list_logical_devices()


@contextlib.contextmanager
def _garbage_left() -> Iterator[None]:
    """Collections take over a quarter of the time of TensorFlow's import, and find nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _learner_threads(spec: Spec, config: Config) -> int:
    """Sharing a small matrix product among threads costs more than it saves, and takes cores from actors."""
    batching = Batching.of(config)
    steps = batching.items // batching.minibatches * (config.unroll_length if batching.by_sequence else 1)
    largest_product = max(config.hidden, default=0) ** 2 * steps
    return 0 if spec.has_images or largest_product > SMALL_PRODUCT else 1
