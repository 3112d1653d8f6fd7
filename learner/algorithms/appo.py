"""Asynchronous PPO: PPO's clipped steps on IMPALA's V-trace targets."""

from __future__ import annotations

from greenroom.core.presets import ASYNCHRONOUS
from greenroom.learner.algorithms.impala import Impala
from greenroom.learner.algorithms.ppo import BY_TASK, PPO


class APPO(PPO, Impala):
    """PPO's policy loss on IMPALA's V-trace targets, asynchronously."""

    presets = [ASYNCHRONOUS, *BY_TASK]
