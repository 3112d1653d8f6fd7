"""Asynchronous PPO: PPO's clipped steps on IMPALA's V-trace targets."""

from greenroom.learner.algorithms.impala import Impala
from greenroom.learner.algorithms.ppo import PPO


class APPO(PPO, Impala):
    """Its policy loss is PPO's, and its estimate IMPALA's."""
