"""Builds the parts of a run where they are placed. Only there are their heavy imports made."""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from gymnasium.envs.registration import EnvSpec

from greenroom.actors.actor import Actor
from greenroom.core.config import Config
from greenroom.core.quiet import native_logs_hidden
from greenroom.core.rollout import Chunk
from greenroom.core.spec import Spec
from greenroom.core.weights import Weights
from greenroom.learner.checkpoints import Checkpoint

if TYPE_CHECKING:
    from greenroom.learner.trainer import Publish, Trainer


class DeliveringActor(Actor):
    """An actor that sends each chunk straight to the learner."""

    def __init__(
        self,
        registration: EnvSpec,
        config: Config,
        index: int,
        generation: Sequence[int],
        deliver: Callable[[Chunk], None],
    ) -> None:
        super().__init__(registration, config, index, generation)
        self._deliver = deliver

    def fill_order(self, weights: Weights) -> None:
        self._deliver(self.collect(weights))


def trainer(spec: Spec, config: Config, checkpoint: Checkpoint | None, publish: "Publish") -> "Trainer":
    load_tensorflow()
    from greenroom.learner.trainer import Trainer

    return Trainer(spec, config, checkpoint, publish)


def load_tensorflow() -> None:
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    with native_logs_hidden():
        import tensorflow as tf

        tf.config.list_logical_devices()
