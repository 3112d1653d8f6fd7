"""Imports TensorFlow, quietly and with as many threads as suit the learner."""

import contextlib
import gc
import os
import sys
from collections.abc import Iterator

from greenroom.core.batching import Batching
from greenroom.core.config import Config
from greenroom.core.quiet import native_logs_hidden
from greenroom.core.spec import Spec

SMALL_PRODUCT = 1e8  # multiply-adds


def load_tensorflow(config: Config | None = None, threads: int = 0) -> None:
    """With a config, it starts only the GPU that the learner will use, if any.

    0 threads leaves the number to TensorFlow. A process that has used it keeps its devices and threads.
    """
    with importing():
        import tensorflow as tf

        with contextlib.suppress(RuntimeError):
            if config:
                tf.config.set_visible_devices(
                    tf.config.get_visible_devices("GPU")[: config.device != "cpu"], "GPU"
                )
            if threads and "TF_NUM_INTRAOP_THREADS" not in os.environ:
                tf.config.threading.set_intra_op_parallelism_threads(threads)
                tf.config.threading.set_inter_op_parallelism_threads(threads)
        if config and config.deterministic:
            tf.config.experimental.enable_op_determinism()
        tf.config.list_logical_devices()


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """For an import that may bring TensorFlow with it."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    # Its modules live for good, and searching them for garbage would add a second to each start.
    pauses = gc.isenabled() and "tensorflow" not in sys.modules
    if pauses:
        gc.disable()
    try:
        with native_logs_hidden():
            yield
    finally:
        if pauses:
            if "tensorflow" in sys.modules:
                gc.freeze()
            gc.enable()


def learner_threads(spec: Spec, config: Config, batching: Batching) -> int:
    """Sharing a small matrix product among threads saves little, and takes cores from any actors."""
    largest_product = max(config.hidden, default=0) ** 2 * batching.steps(config) // batching.minibatches
    if spec.has_images or largest_product > SMALL_PRODUCT:
        return 0
    return 2 if config.is_offline else 1
