"""Writes the play of a run's policy as a dataset."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

from gymnasium.envs.registration import EnvSpec, WrapperSpec

from greenroom import trained
from greenroom.actors.envs import atari, factory
from greenroom.actors.envs.batches import SingleAgent
from greenroom.actors.envs.registry import OWN, Recipe
from greenroom.actors.evaluation import MOST_ENVIRONMENTS
from greenroom.actors.logs import recording
from greenroom.actors.randomness import GlobalGenerators, streams
from greenroom.core import own_code
from greenroom.core.config import Common, Config, checked
from greenroom.core.errors import UsageError
from greenroom.run import datasets
from greenroom.storage.run_folder import RunFolder

RECORDING_STREAM = (0, 0, 1)  # Neither training's nor evaluation's.


def record(
    run_dir: str | Path,
    *,
    episodes: int,
    dataset: str | Path,
    best: bool = False,
    greedy: bool = True,
    seed: int = 0,
    env: Any = None,
    env_kwargs: dict[str, Any] | None = None,
    wrappers: Any = None,
) -> Path:
    """Plays whole episodes into a new Minari dataset, named by its id or its folder. Returns the folder."""
    if episodes < 1:
        raise UsageError(f"episodes cannot be {episodes}: it must be at least 1.")
    name = (
        checked(Common, {"dataset": dataset.absolute() if isinstance(dataset, Path) else dataset}).dataset
        or ""
    )
    recording.check_is_free(name)
    checkpoint = RunFolder.existing(run_dir).latest_checkpoint()
    config = trained.playing_config(checkpoint, seed=seed, env=env, env_kwargs=env_kwargs, wrappers=wrappers)
    recipe, spec = trained.environment(config, checkpoint)
    if spec.agents or spec.has_sequences:
        raise UsageError("A Minari dataset holds one agent's episodes, and no Sequence.")
    count = min(episodes, MOST_ENVIRONMENTS, config.num_envs)
    first_seed, random = streams(config.seed, RECORDING_STREAM, 0, count)
    policy = trained.load_policy(run_dir, best=best, seed=int(random.integers(2**31)))
    steps = checkpoint.progress["env_steps"]
    about = f"{'Greedy' if greedy else 'Sampled'} play of {config.algo} after {steps:,} steps."
    metadata = datasets.described(config) | {"algorithm_name": config.algo, "description": about}
    # Minari has a place for the step's own reward. Its components and the costs are in the infos.
    config = config.model_copy(update={"reward_keys": (), "cost_limits": {}})
    with (
        GlobalGenerators(first_seed),
        contextlib.closing(factory.make(recipe, config, count, first_seed)) as envs,
    ):
        assert isinstance(envs, SingleAgent)
        played = recording.play(envs, policy, episodes, greedy)
        return recording.write(name, played, envs.spec, _for_minari(recipe, config), metadata)


def _for_minari(recipe: Recipe, config: Config) -> EnvSpec | None:
    """What `recover_environment` makes, where Gymnasium alone can make the same."""
    registration, keywords = recipe.registration, dict(config.env_kwargs)
    entry = config.env if registration.id == OWN else registration.entry_point
    names = [entry, *(name for name, _ in config.wrapper_calls)]
    if not all(isinstance(name, str) and not own_code.is_local(name) for name in names) or atari.is_game(
        registration
    ):
        return None
    wrappers = [WrapperSpec(name.rpartition(":")[2], name, own) for name, own in config.wrapper_calls]
    return dataclasses.replace(
        registration,
        entry_point=entry,
        max_episode_steps=keywords.pop("max_episode_steps", registration.max_episode_steps),
        kwargs=registration.kwargs | keywords,
        additional_wrappers=(*registration.additional_wrappers, *wrappers),
    )
