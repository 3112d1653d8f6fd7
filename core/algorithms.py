"""The algorithms and what each can serve, known without loading TensorFlow."""

from typing import Literal, NamedTuple

import numpy as np
from gymnasium.spaces import Discrete

from greenroom.core.config import Config
from greenroom.core.errors import UsageError, suggest
from greenroom.core.spaces import UNBOUNDED
from greenroom.core.spec import Spec


class Entry(NamedTuple):
    class_name: str  # in the module of the algorithm's name, under learner/algorithms
    summary: str
    groups: tuple[str, ...]  # those of OPTIONAL_GROUPS whose settings it reads
    actions: Literal["any", "one Discrete", "bounded Box"] = "any"
    has_memory: bool = True


OPTIONAL_GROUPS = ("policy gradient", "clipping", "replay", "Q-learning", "dqn")
ALGORITHMS = {
    "ppo": Entry("PPO", "clipped policy steps on multi-baseline TD(λ)", ("policy gradient", "clipping")),
    "appo": Entry("APPO", "asynchronous PPO on V-trace targets", ("policy gradient", "clipping")),
    "a2c": Entry("A2C", "multi-baseline TD(λ) actor-critic", ("policy gradient",)),
    "impala": Entry("Impala", "asynchronous actor-critic on V-trace targets", ("policy gradient",)),
    "dqn": Entry(
        "DQN", "double, duelling Q-learning from replay", ("replay", "Q-learning", "dqn"), "one Discrete"
    ),
    "retrace": Entry(
        "Retrace", "Q-learning with Retrace(λ) from replay", ("replay", "Q-learning"), "one Discrete"
    ),
    "ddpg": Entry(
        "DDPG", "deterministic policy gradient with twin critics", ("replay",), "bounded Box", False
    ),
}


def find(name: str) -> Entry:
    if ":" in name:
        return Entry(name, "the user's own", OPTIONAL_GROUPS)
    if name not in ALGORITHMS:
        raise UsageError(
            f"Unknown algorithm {name!r}.{suggest(name, ALGORITHMS)} Known: {', '.join(ALGORITHMS)}."
        )
    return ALGORITHMS[name]


def check_serves(config: Config, spec: Spec) -> None:
    if problem := _obstacle(find(config.algo), config, spec):
        able = [name for name, entry in ALGORITHMS.items() if not _obstacle(entry, config, spec)]
        raise UsageError(f"{config.algo} {problem}. These can serve this run: {', '.join(able)}.")
    if config.pixel_control and not (spec.has_images and _is_one_discrete(spec)):
        raise UsageError("pixel_control needs an image in the observation and one Discrete action.")


def _obstacle(entry: Entry, config: Config, spec: Spec) -> str | None:
    is_bounded = not spec.mask_size and all(
        np.abs([leaf.space.low, leaf.space.high]).max() < UNBOUNDED for leaf in spec.actions
    )
    if not {"any": True, "one Discrete": _is_one_discrete(spec), "bounded Box": is_bounded}[entry.actions]:
        return f"needs {entry.actions} for its actions, not {spec.action_space}"
    return "has no memory" if config.memory and not entry.has_memory else None


def _is_one_discrete(spec: Spec) -> bool:
    return len(spec.actions) == 1 and isinstance(spec.actions[0].space, Discrete)
