"""Builds the parts of a run where they are placed. Only there are their heavy imports made."""

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from gymnasium.envs.registration import EnvSpec

from greenroom.actors.actor import Actor
from greenroom.core.batching import Batching
from greenroom.core.config import Config
from greenroom.core.quiet import native_logs_hidden
from greenroom.core.rollout import Chunk
from greenroom.core.spec import Spec
from greenroom.core.weights import Weights
from greenroom.learner.checkpoints import Checkpoint

if TYPE_CHECKING:
    from greenroom.learner.trainer import Trainer
    from greenroom.rpc.gateway import Gateway

SMALL_PRODUCT = 1e8  # multiply-adds


Deliver = Callable[[Chunk, int], None]  # Takes a chunk to the learner, with the ticket of its order.


class Job(NamedTuple):
    config: Config
    spec: Spec
    registration: EnvSpec | None  # None where all experience comes from outside, over gRPC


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


def trainer(job: Job, checkpoint: Checkpoint | None) -> "Trainer":
    load_tensorflow(threads=_learner_threads(job.spec, job.config))
    from greenroom.learner.trainer import Trainer

    return Trainer(job.spec, job.config, checkpoint)


def load_tensorflow(threads: int = 0) -> None:
    """Sets TensorFlow up, if this process has not used it yet. 0 threads means one for each core."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    with native_logs_hidden():
        import tensorflow as tf

        if threads and "TF_NUM_INTRAOP_THREADS" not in os.environ:
            with contextlib.suppress(RuntimeError):
                tf.config.threading.set_intra_op_parallelism_threads(threads)
                tf.config.threading.set_inter_op_parallelism_threads(threads)
        tf.config.list_logical_devices()


def _learner_threads(spec: Spec, config: Config) -> int:
    """Sharing a small matrix product among threads costs more than it saves, and takes cores from actors."""
    batching = Batching.of(config)
    steps = batching.items // batching.minibatches * (config.unroll_length if batching.by_sequence else 1)
    largest_product = max(config.hidden, default=0) ** 2 * steps
    return 0 if spec.has_images or largest_product > SMALL_PRODUCT else 1
