"""Writes datasets with Minari alone."""

import warnings

import minari
import numpy as np
from gymnasium.spaces import Box, Discrete
from minari.data_collector import EpisodeBuffer

NUMBER, PAIR = Box(-np.inf, np.inf, (1,)), Discrete(2)


def episode(observations, actions, rewards=None, terminated=False, **others):
    steps = len(actions) if rewards is None else len(rewards)
    is_last = np.arange(steps) == steps - 1
    rewards = np.zeros(steps) if rewards is None else np.array(rewards, float)
    ends = {"terminations": is_last & terminated, "truncations": is_last & (not terminated)}
    return EpisodeBuffer(observations=observations, actions=actions, rewards=rewards, **ends | others)


def write(episodes, observation_space=NUMBER, action_space=PAIR, name="test/logs-v0", **options):
    with warnings.catch_warnings(action="ignore"):
        spaces = {"observation_space": observation_space, "action_space": action_space}
        minari.create_dataset_from_buffers(name, list(episodes), **spaces, **options)
    return name
