"""Settings that change as a run goes on. They depend on its progress alone, so a resumed run has them too."""

import math
from collections.abc import Callable

from greenroom.core.config import Config

LATE_SHARE = 0.5  # The end of a run over which the schedule `late` falls.
SHAPES = {
    "constant": lambda progress: 1.0,
    "linear": lambda progress: 1 - progress,
    "late": lambda progress: min((1 - progress) / LATE_SHARE, 1.0),
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
}


def factor(config: Config, schedule: str, env_steps: int) -> float:
    """What is left of a setting, under the schedule that the setting `schedule` names."""
    return SHAPES[getattr(config, schedule)](min(env_steps / config.steps, 1))


def epsilon(config: Config, env_steps: int) -> float:
    exploring = max(1 - env_steps / config.epsilon_steps, 0)
    return config.epsilon_end + (config.epsilon_start - config.epsilon_end) * exploring


def noise_correlation(config: Config, env_steps: int, is_stuck: Callable[[], bool]) -> float:
    """What falls evenly is the number of steps for which the noise lasts, ρ / (1 - ρ)."""
    left = max(1 - env_steps / config.noise_correlation_steps, 0)
    if left and config.noise_correlation_if_stuck and not is_stuck():
        return 0.0
    lasting = left * config.noise_correlation / (1 - config.noise_correlation)
    return lasting / (1 + lasting)
