"""Imports TensorFlow, quietly and with as many threads as suit the learner."""

import contextlib
import gc
import os
import sys
from collections.abc import Iterator, Sequence

from greenroom.core.batching import Batching
from greenroom.core.config import Config
from greenroom.core.quiet import native_logs_hidden
from greenroom.core.spec import Spec
from greenroom.learner.update import compile_cache

SMALL_PRODUCT = 1e8  # multiply-adds
# Keras imports these if they are installed, for its plots and data readers. That is a third of its time.
OPTIONAL_FOR_KERAS = ("scipy", "matplotlib", "cv2", "pandas", "sklearn", "jax")
_hidden_from_keras: list[str] = []


def own_the_process() -> None:
    """Says that no program of the user's shares this Keras, which then can do without its extras."""
    _hidden_from_keras[:] = OPTIONAL_FOR_KERAS


def load_tensorflow(config: Config | None = None, threads: int = 0) -> None:
    """With a config, it starts only the GPU that the learner will use, if any.

    0 threads leaves the number to TensorFlow. A process that has used it keeps its devices and threads.
    """
    with importing():
        with _unimportable(_hidden_from_keras):
            import keras  # noqa: F401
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
    # By default only CPUs with AVX-512 get oneDNN. On the others too it nearly halves a convolution's time.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if "persistent_cache" not in (flags := os.environ.get("TF_XLA_FLAGS", "")):
        os.environ["TF_XLA_FLAGS"] = f"{flags} {compile_cache.FLAGS}".strip()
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


@contextlib.contextmanager
def _unimportable(packages: Sequence[str]) -> Iterator[None]:
    hidden = [name for name in packages if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


def learner_threads(spec: Spec, config: Config, batching: Batching, has_critic: bool) -> int:
    """Sharing a small matrix product among threads saves little, and takes cores from any actors."""
    largest_product = max(config.hidden, default=0) ** 2 * batching.steps(config) // batching.minibatches
    if spec.has_images or largest_product > SMALL_PRODUCT:
        return 0
    has_twin_products = has_critic and config.replay_size
    return 2 if config.is_offline or has_twin_products else 1
