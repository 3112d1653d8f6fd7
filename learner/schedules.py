"""Settings that change as a run goes on. They depend on its progress alone, so a resumed run has them too."""

import math

from greenroom.core.config import Config

SHAPES = {
    "constant": lambda progress: 1.0,
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
}


def scheduled(config: Config, env_steps: int) -> dict[str, float]:
    progress = min(env_steps / config.steps, 1)
    exploring = max(1 - env_steps / config.epsilon_steps, 0)
    return {
        "epsilon": config.epsilon_end + (config.epsilon_start - config.epsilon_end) * exploring,
        "learning_rate_factor": SHAPES[config.learning_rate_schedule](progress),
        "clip": config.clip * SHAPES[config.clip_schedule](progress),
        "entropy_cost": config.entropy_cost * SHAPES[config.entropy_schedule](progress),
    }
