"""Finds an algorithm by its name, and says which settings it takes. Built-in ones load no TensorFlow."""

import functools
from typing import Any

from pydantic import create_model

from greenroom.core import own_code
from greenroom.core.errors import UsageError, suggest
from greenroom.core.settings import Group
from greenroom.learner import tensorflow_setup
from greenroom.learner.algorithm import Algorithm
from greenroom.learner.algorithms import a2c, appo, bc, ddpg, dqn, impala, iql, ppo, retrace, sac

BUILT_IN: dict[str, type[Algorithm]] = {
    "ppo": ppo.PPO,
    "appo": appo.APPO,
    "a2c": a2c.A2C,
    "impala": impala.Impala,
    "dqn": dqn.DQN,
    "retrace": retrace.Retrace,
    "sac": sac.SAC,
    "ddpg": ddpg.DDPG,
    "bc": bc.BC,
    "iql": iql.IQL,
}


def find(name: str) -> type[Algorithm]:
    if name in BUILT_IN:
        return BUILT_IN[name]
    if ":" not in name:
        raise UsageError(
            f"Unknown algorithm {name!r}.{suggest(name, BUILT_IN)} Known: {', '.join(BUILT_IN)}."
        )
    with tensorflow_setup.importing():
        kind = own_code.load(name, "algo")
    if not (isinstance(kind, type) and issubclass(kind, Algorithm)):
        raise UsageError(f"algo {name} must be a subclass of greenroom.learner.algorithm.Algorithm.")
    if not issubclass(kind.Settings, Group):
        raise UsageError(f"The Settings of {name} must be a subclass of those of its parent.")
    if missing := sorted(kind.__abstractmethods__):
        raise UsageError(f"algo {name} must define {' and '.join(missing)}.")
    return kind


def settings_of(algorithm: type[Algorithm]) -> type[Group]:
    """An algorithm that declares none may read those of any built-in one."""
    return every_built_in_setting() if algorithm.Settings is Algorithm.Settings else algorithm.Settings


@functools.cache
def every_built_in_setting() -> type[Group]:
    fields: dict[str, Any] = {
        name: (field.annotation, field)
        for algorithm in BUILT_IN.values()
        for name, field in algorithm.Settings.model_fields.items()
    }
    return create_model("Settings", __base__=Group, **fields)
