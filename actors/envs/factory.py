"""Makes the quickest kind of batch that an environment allows."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.vector import AutoresetMode

from greenroom.actors.envs import atari, games, pools
from greenroom.actors.envs.batches import Environments, Separate, Vectorised
from greenroom.actors.envs.pettingzoo import Game
from greenroom.actors.envs.registry import ENVPOOL, OWN, Recipe
from greenroom.core.config import Config
from greenroom.core.errors import UsageError
from greenroom.core.spec import Padding

INDEX_KEYWORD = "env_index"


class _Carrier(gymnasium.Env):
    """Takes a game through `gymnasium.make`, which lets nothing else pass."""

    def __init__(self, game: Any) -> None:
        self.game = game


def make(recipe: Recipe, config: Config, count: int, seed: int, first_index: int = 0) -> Environments:
    """`count` environments with the seeds and indices from those given on."""
    registration, kwargs = recipe.registration, config.env_kwargs
    recipe.register_the_rest()
    takes_index = INDEX_KEYWORD in recipe.parameters() and INDEX_KEYWORD not in kwargs

    if registration.id == OWN:
        registration = dataclasses.replace(
            registration, entry_point=_carrying_games(registration.entry_point)
        )

    def make_one(index: int) -> Any:
        # Copies, so that one environment's changes to a list or an array reach no other.
        own = copy.deepcopy(kwargs) | ({INDEX_KEYWORD: index} if takes_index else {})
        env: Any = gymnasium.make(registration, disable_env_checker=True, **own)
        env = env.unwrapped.game if isinstance(env.unwrapped, _Carrier) else env
        for wrapper, wrapper_kwargs in recipe.wrappers:
            env = wrapper(env, **copy.deepcopy(wrapper_kwargs))
        return kind(env) if (kind := games.adapter(env)) else env

    def separate(make_env: Callable[[int], Any], padding: Padding = None) -> Environments:
        with contextlib.ExitStack() as stack:
            envs = [stack.enter_context(contextlib.closing(make_env(first_index + i))) for i in range(count)]
            made = (
                games.Games(envs, config, seed, kwargs.get("max_episode_steps"))
                if isinstance(envs[0], Game)
                else Separate(envs, config, seed, padding)
            )
            stack.pop_all()
        return made

    if registration.id.startswith(ENVPOOL):
        return pools.make(registration.id.removeprefix(ENVPOOL), config, count, seed)
    if recipe.wrappers or takes_index:
        return separate(make_one)
    if atari.is_preprocessed(registration, kwargs):
        if env := atari.vectorised(registration, kwargs, count):
            return Vectorised(env, config, seed, "zeros")
        return separate(lambda _: atari.single(registration, kwargs), "zeros")
    if registration.vector_entry_point and not (
        registration.additional_wrappers or atari.is_game(registration)
    ):
        env = gymnasium.make_vec(registration, count, **kwargs)
        if env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP) == AutoresetMode.NEXT_STEP:
            return Vectorised(env, config, seed)
        env.close()  # It leaves no step for the final observation, so its single form is used.
        if registration.entry_point is None:
            raise UsageError(
                f"{registration.id} must reset on the next step, or register an entry_point too."
            )
    return separate(make_one)


def _carrying_games(entry: Any) -> Callable[..., Any]:
    def create(**kwargs: Any) -> Any:
        made = entry(**kwargs)
        return _Carrier(made) if games.adapter(made) else made

    if hasattr(entry, "metadata"):
        create.metadata = entry.metadata  # type: ignore[attr-defined]
    return create
