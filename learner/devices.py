"""Where an update runs, and how it is compiled and computed there."""

import tensorflow as tf
from numpy._core._multiarray_umath import __cpu_features__

from greenroom.core.config import Config
from greenroom.core.errors import UsageError
from greenroom.core.spec import Spec

MOST_LEAVES_FOR_XLA = 32
FIRST_GPUS_WITH_BFLOAT16 = (8, 0)  # compute capability


def choose(config: Config) -> str:
    gpus = [] if config.device == "cpu" else tf.config.list_logical_devices("GPU")
    if config.device == "gpu" and not gpus:
        if tf.config.list_physical_devices("GPU"):
            raise UsageError(
                "This process has started TensorFlow without a GPU. Drop serial, or start another."
            )
        raise UsageError(
            "device is gpu, but TensorFlow finds no GPU. If the machine has one, check its driver, "
            "and in Greenroom's folder run: pip install '.[gpu]'"
        )
    return "GPU:0" if gpus else "CPU"


def describe(device: str) -> str:
    return "the CPU" if device.startswith("CPU") else f"a GPU ({_gpu().get('device_name', 'unnamed')})"


def suits_xla(spec: Spec, device: str) -> bool:
    """On the CPU, oneDNN convolves twice as fast. And each leaf costs XLA's compiler 0.15 s and 8 MB."""
    return len(spec.observations) + len(spec.actions) <= MOST_LEAVES_FOR_XLA and not (
        device == "CPU" and spec.has_images
    )


def precision(spec: Spec, config: Config, device: str) -> str:
    """Only PPO's own network on Atari has been shown to score as well in bfloat16."""
    scores_hold = config.algo == "ppo" and spec.stack_padding and not config.encoder
    is_wanted = config.precision == "bfloat16" or (config.precision == "auto" and scores_hold)
    return "bfloat16" if is_wanted and gains_from_bfloat16(spec, device) else "float32"


def gains_from_bfloat16(spec: Spec, device: str) -> bool:
    """Without instructions for it, it is many times slower. On a CPU only large convolutions gain."""
    if device.startswith("CPU"):
        return spec.has_pictures and __cpu_features__.get("AVX512BF16", False)
    return _gpu().get("compute_capability", (0, 0)) >= FIRST_GPUS_WITH_BFLOAT16


def _gpu() -> dict:
    return tf.config.experimental.get_device_details(tf.config.get_visible_devices("GPU")[0])
