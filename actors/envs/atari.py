"""ALE games as stacks of small frames, with raw rewards and whole games, so scores are the game's own."""

import inspect
from collections.abc import Mapping
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from greenroom.core.errors import UsageError, missing_extra

# A run steps whole batches and keeps each final observation, whatever these ask for.
STEPPING = ("autoreset_mode", "batch_size")
# What AtariPreprocessing calls the keywords of ale-py's vector environment.
PREPROCESSING = {
    "noop_max": "noop_max",
    "episodic_life": "terminal_on_life_loss",
    "grayscale": "grayscale_obs",
}


def is_game(registration: EnvSpec) -> bool:
    return registration.entry_point == "ale_py.env:AtariEnv"


def is_preprocessed(registration: EnvSpec, kwargs: Mapping[str, Any]) -> bool:
    asked = registration.kwargs | dict(kwargs)
    return is_game(registration) and asked.get("obs_type") != "ram" and not asked.get("sound_obs")


def vectorised(registration: EnvSpec, kwargs: Mapping[str, Any], count: int) -> Any:
    """None if a keyword, such as `mode` or `difficulty`, is only for the single environment."""
    from ale_py import ALEInterface, LoggerMode
    from ale_py.vector_env import AtariVectorEnv

    ALEInterface.setLoggerMode(LoggerMode.Error)
    options = _options(registration, kwargs)
    if options.get("render_mode") != "human":
        options.pop("render_mode", None)
    if (
        options.keys() - inspect.signature(AtariVectorEnv).parameters
        or type(options.get("frameskip", 4)) is not int
    ):
        return None
    options = {"reward_clipping": False, "num_threads": 1} | options
    return AtariVectorEnv(num_envs=count, **options)


def single(registration: EnvSpec, kwargs: Mapping[str, Any]) -> gymnasium.Env:
    from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation, TimeLimit

    options = _options(registration, kwargs)
    skip, depth, limit = (
        options.pop(*pair) for pair in (("frameskip", 4), ("stack_num", 4), ("max_episode_steps", 0))
    )
    size = options.pop("img_width", 84), options.pop("img_height", 84)
    preprocessing = {theirs: options.pop(ours) for ours, theirs in PREPROCESSING.items() if ours in options}
    # The game itself skips a random number of frames; a fixed number is skipped with the last two pooled.
    own_skip, pooled_skip = (1, skip) if isinstance(skip, int) else (tuple(skip), 1)
    env = gymnasium.make(registration, disable_env_checker=True, frameskip=own_skip, **options)
    try:
        env = AtariPreprocessing(env, frame_skip=pooled_skip, screen_size=size, **preprocessing)
    except gymnasium.error.DependencyNotInstalled:
        raise missing_extra(f"{registration.id} with these keywords", "atari") from None
    env = FrameStackObservation(env, depth, padding_type="zero")
    return TimeLimit(env, limit) if limit else env


def _options(registration: EnvSpec, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    named = ("game", "repeat_action_probability", "full_action_space", "mode", "difficulty")
    options = {key: registration.kwargs[key] for key in named if key in registration.kwargs} | dict(kwargs)
    if (kind := options.pop("obs_type", "grayscale")) not in ("grayscale", "rgb"):
        raise UsageError(f"obs_type cannot be {kind!r}: it must be grayscale, rgb or ram.")
    colour = {"grayscale": False} if kind == "rgb" else {}
    return colour | {
        key: value for key, value in options.items() if key not in STEPPING and value is not None
    }
