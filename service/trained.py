"""Puts the policy of a run to use."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from greenroom.actors.envs.registry import Recipe
from greenroom.actors.evaluation import Evaluation
from greenroom.actors.inference.policy import Policy
from greenroom.core.config import AGAINST_RANDOM, Config, checked
from greenroom.core.errors import UsageError, missing_extra
from greenroom.core.games import matched, spec_from_json
from greenroom.core.setting_types import RANDOM
from greenroom.core.spec import Spec
from greenroom.learner.checkpoints import Checkpoint
from greenroom.run import jobs, lineage, saved
from greenroom.run import opponents as opposing
from greenroom.run import trust as trusting
from greenroom.storage.run_folder import RunFolder


def load_policy(
    run_dir: str | Path, *, agent: Any = None, best: bool = False, seed: int | None = None
) -> Policy:
    """The latest policy of a run or of an agent, or its best. It needs neither Ray nor the environment."""
    checkpoint = RunFolder.existing(run_dir).latest_checkpoint()
    spec = spec_from_json(checkpoint.spec)
    policy, seat = spec.place_of(agent)
    own = list(spec.policies.values())[policy]
    return Policy(own, saved.graphs(checkpoint)[policy], saved.weights(checkpoint, best), seed, seat)


def evaluate(
    run_dir: str | Path,
    *,
    episodes: int | None = None,
    best: bool = False,
    greedy: bool = True,
    seed: int = 0,
    video: str | Path | None = None,
    env: Any = None,
    env_kwargs: dict[str, Any] | None = None,
    wrappers: Any = None,
    opponents: Any = None,
) -> dict[str, Any]:
    """Plays whole episodes, 10 or for a video 1, and returns `return_mean` among other scores.

    `opponents` are laid over the run's own. "random" alone meets each side of a self-play run in turn.
    """
    episodes = (1 if video else 10) if episodes is None else episodes
    if episodes < 1:
        raise UsageError(f"episodes cannot be {episodes}: it must be at least 1.")
    checkpoint = RunFolder.existing(run_dir).latest_checkpoint()
    trained_on = checked(Config, checkpoint.config)
    config = playing_config(checkpoint, seed=seed, env=env, env_kwargs=env_kwargs, wrappers=wrappers)
    meets_random = trained_on.self_play and opponents == RANDOM
    given = {} if meets_random else checked(Config, {"opponents": opponents or {}}).opponents
    config = config.model_copy(update={"self_play": meets_random, **AGAINST_RANDOM})
    recipe, spec = environment(config, checkpoint)
    replaced = matched("opponents", given, spec.agents) if spec.agents else given
    kept = {
        agent: name
        for agent, name in matched("opponents", config.opponents, spec.agents).items()
        if agent not in replaced
    }
    trusting.check(trained_on.model_copy(update={"opponents": kept}), ["opponents"])
    rivals = opposing.load(spec, kept | replaced)
    graphs, weights = [own["act"] for own in saved.graphs(checkpoint)], saved.weights(checkpoint, best)
    if video and not spec.stack_padding:
        config = config.model_copy(update={"env_kwargs": config.env_kwargs | {"render_mode": "rgb_array"}})
        _check_renders(config)
    with (
        _recording(Path(video)) if video else contextlib.nullcontext() as film,
        contextlib.closing(
            Evaluation(recipe, config, graphs, episodes, film, opponents=rivals)
        ) as evaluation,
    ):
        return evaluation.play(weights, greedy) or {}


def playing_config(checkpoint: Checkpoint, **changes: Any) -> Config:
    """The run's, with those of the changes that are not None. Keywords are laid over its own."""
    changes = {name: value for name, value in changes.items() if value is not None}
    trained_on = checked(Config, checkpoint.config)
    trusting.check(trained_on, set(trusting.ENVIRONMENT) - changes.keys())
    config = checked(Config, checkpoint.config | changes | {"serial": True})
    return config.model_copy(update={"env_kwargs": trained_on.env_kwargs | config.env_kwargs})


def environment(config: Config, checkpoint: Checkpoint) -> tuple[Recipe, Spec]:
    if not config.env:
        raise UsageError("The run has no environment of its own. Name one with the same spaces: --env ID.")
    recipe, spec = jobs.find_environment(config)
    assert recipe
    lineage.check_same_spec(spec, checkpoint)
    return recipe, spec


def trust(run_dir: str | Path, *names: str) -> None:
    """Lets this user's commands call these functions, as the run's folder asks, from now on."""
    checkpoint = RunFolder.existing(run_dir).latest_checkpoint()
    trusting.remember(checked(Config, checkpoint.config), names)


def export(
    run_dir: str | Path,
    *,
    format: str,
    out: str | Path,
    agent: Any = None,
    best: bool = False,
    mask: bool = True,
) -> str:
    """Writes the greedy policy as savedmodel, litert or onnx. Returns its inputs and outputs, in words."""
    checkpoint = RunFolder.existing(run_dir).latest_checkpoint()
    policy, seat = spec_from_json(checkpoint.spec).place_of(agent)
    learners = saved.rebuilt(checkpoint)
    from greenroom.learner.export.models import write

    vector = learners.split(saved.weights(checkpoint, best).vector)[policy]
    return write(learners[policy], vector, format, Path(out).expanduser(), mask, seat)


@contextlib.contextmanager
def _recording(path: Path) -> Iterator[Callable[[np.ndarray, float], None]]:
    try:
        import imageio.v2 as imageio
        import imageio_ffmpeg  # noqa: F401
    except ImportError:
        raise missing_extra("A video", "video") from None
    if path.suffix != ".mp4" or not path.parent.is_dir():
        raise UsageError(f"A video needs the name of an .mp4 file in a folder that exists, not {path}.")
    with contextlib.ExitStack() as stack:
        writers: list[Any] = []

        def film(picture: np.ndarray, frames_per_second: float) -> None:
            if not writers:
                writers.append(
                    stack.enter_context(imageio.get_writer(path, fps=frames_per_second, macro_block_size=2))
                )
            writers[0].append_data(picture)

        yield film


def _check_renders(config: Config) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):
            jobs.find_environment(config)
    except UsageError:
        raise UsageError(
            f"For a video, {config.env} must take the keyword render_mode='rgb_array'."
        ) from None
