"""Shows what TensorFlow and Ray see of this machine, and whether its GPU can train."""

import ctypes
import importlib.metadata
import importlib.util
import os
import platform
from pathlib import Path

import numpy as np
import psutil

from greenroom.core.errors import RunError
from greenroom.core.rollout import blank
from greenroom.learner.tensorflow_setup import load_tensorflow
from greenroom.run import jobs

NVIDIA_VENDOR = "0x10de"
DISPLAY_CLASS = "0x03"
PCI_DEVICES = Path("/sys/bus/pci/devices")
MOST_RELATIVE_ERROR = 0.05  # of the change in the weights; a GPU multiplies in TensorFloat-32


def examine() -> None:
    gigabytes = psutil.virtual_memory().total / 1e9
    packages = ("greenroom", "tensorflow", "keras", "ray", "ai-edge-litert", "gymnasium")
    print(
        f"Python {platform.python_version()}, "
        + ", ".join(f"{p} {importlib.metadata.version(p)}" for p in packages)
    )
    print(f"Machine: {psutil.cpu_count()} cores, {gigabytes:.0f} GB, {_cards()} NVIDIA cards")
    load_tensorflow()
    import tensorflow as tf

    from greenroom.placement.ray_internals import gpu_count

    gpus = len(tf.config.list_logical_devices("GPU"))
    print(f"GPUs that TensorFlow sees: {gpus}")
    print(f"GPUs that Ray sees: {gpu_count()}")
    on_cpu = _change_in_one_update("cpu")
    print("One update on the CPU: done")
    if gpus:
        error = np.linalg.norm(_change_in_one_update("gpu") - on_cpu) / np.linalg.norm(on_cpu)
        print(f"The same update on the GPU differs by {error:.2%}")
        if not error <= MOST_RELATIVE_ERROR:
            raise RunError("The GPU's update is not the CPU's. Do not train on it.")
    elif _cards():
        raise RunError(f"A card is present but unusable: {why_unusable(tf.test.is_built_with_cuda())}")
    else:
        print("There is no GPU, so the learner will use the CPU.")


def why_unusable(is_built_with_cuda: bool) -> str:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides it."
    if not is_built_with_cuda:
        return "this build of TensorFlow has no CUDA support."
    try:
        status = ctypes.CDLL("libcuda.so.1").cuInit(0)
    except OSError:
        return "the NVIDIA driver (libcuda.so.1) is missing. A container needs --gpus all."
    if status:
        return f"the NVIDIA driver does not start (CUDA error {status}). See what nvidia-smi says."
    if not (importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.cudnn")):
        return "the CUDA libraries are missing. In Greenroom's folder, run: pip install '.[gpu]'"
    return "TensorFlow cannot load its CUDA libraries. Check their versions, and LD_LIBRARY_PATH."


def _cards() -> int:
    return sum(
        (device / "vendor").read_text().strip() == NVIDIA_VENDOR
        and (device / "class").read_text().startswith(DISPLAY_CLASS)
        for device in PCI_DEVICES.glob("*")
    )


def _change_in_one_update(device: str) -> np.ndarray:
    from greenroom.learner.learner import Learner

    config, spec, *_ = jobs.new({"env": "CartPole-v1", "device": device, "epochs": 1})
    batch, random = blank(spec, config.unroll_length, config.num_envs, 1, 0), np.random.default_rng(0)
    for array in (*batch.states, *batch.actions, batch.rewards):
        array[:] = random.uniform(0, 2, array.shape)
    batch.weights[:], batch.discounts[:], batch.log_probs[:] = 1, 1, np.log(0.5)
    learner = Learner(spec, config)
    before = learner.save()["weights/network"]
    learner.update(batch, version=0, env_steps=0)
    return learner.save()["weights/network"] - before
