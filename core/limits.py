"""The largest runs that are served. A larger one is refused at once, before it exhausts the machine."""

import contextlib
import itertools
from pathlib import Path

import psutil

from greenroom.core.batching import Batching
from greenroom.core.config import Config
from greenroom.core.errors import UsageError
from greenroom.core.spaces import MOST_ONE_HOT
from greenroom.core.spec import Spec

MOST_LEAVES = 512
MOST_OPTIONS = 65_536
MOST_CATEGORIES = 2**22
MOST_WEIGHTS = 2**28
MOST_GRADIENT_STEPS = 2**16
FLOATS_FOR_EACH_OUTPUT = 4  # An update holds a layer's outputs, their gradients and some of their functions.


def check_spaces(spec: Spec) -> None:
    categorical = [leaf for leaf in spec.actions if leaf.is_categorical]
    # Each choice of a leaf takes as much room as its widest.
    options = sum(leaf.size * int(leaf.choices.max()) for leaf in categorical) + spec.continuous_size
    categories = sum(int(leaf.choices.sum()) for leaf in spec.observations if leaf.is_categorical)
    for size, most, what, remedy in (
        (len(spec.observations) + len(spec.actions), MOST_LEAVES, "parts", "Join some into one array."),
        (options, MOST_OPTIONS, "action options", "Split the action into several choices (MultiDiscrete)."),
        (categories, MOST_CATEGORIES, "observed categories", "Give counts and ids as a Box."),
    ):
        if size > most:
            raise UsageError(f"The spaces have {size:,} {what}, and the limit is {most:,}. {remedy}")


def check_sizes(config: Config, spec: Spec, batching: Batching) -> None:
    inputs = sum(
        leaf.size * (min(int(leaf.choices.max()), MOST_ONE_HOT) if leaf.is_categorical else 1)
        for leaf in spec.observations
        if not leaf.image_axes
    )
    widths = [inputs, *config.hidden, config.memory_width * 2, spec.mask_size + spec.continuous_size]
    widths = [width for width in widths if width]
    weights = sum(first * second for first, second in itertools.pairwise(widths))
    if weights + 2 * config.memory_width**2 > MOST_WEIGHTS:
        raise UsageError(
            f"The network would have over {MOST_WEIGHTS:,} weights. Lower hidden or memory_size."
        )
    if batching.epochs * batching.minibatches > MOST_GRADIENT_STEPS:
        raise UsageError(f"An update would take over {MOST_GRADIENT_STEPS:,} gradient steps. Ask for fewer.")
    observed = sum(leaf.size * leaf.dtype.itemsize for leaf in spec.observations)
    steps = max(batching.steps(config), config.num_envs * config.unroll_length)
    needed = steps * (observed + 4 * FLOATS_FOR_EACH_OUTPUT * sum(widths))
    # A cluster's learner may have more.
    if needed > (available := available_memory()) and not config.address:
        raise UsageError(
            f"A batch of {steps:,} steps needs about {needed / 1e9:,.1f} GB, and "
            f"{available / 1e9:,.1f} GB are free. Lower num_envs or unroll_length."
        )


def available_memory() -> int:
    available = psutil.virtual_memory().available
    with contextlib.suppress(OSError, ValueError):  # A container may have less than its machine.
        available = min(available, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return available
