"""Plays a policy's episodes, keeps what the environments gave as they gave it, and writes a dataset."""

import copy
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from greenroom.actors.envs.batches import SingleAgent
from greenroom.actors.evaluation import LONGEST_EPISODE
from greenroom.actors.inference.policy import Policy
from greenroom.actors.logs.dataset import folder_of, minari
from greenroom.core.errors import RunError, UsageError
from greenroom.core.spaces import assemble, leaves
from greenroom.core.spec import MASK_KEYS, Spec


def play(envs: SingleAgent, policy: Policy, episodes: int, greedy: bool) -> Iterator[Any]:
    """Each environment owes its share of the episodes, since the first to end would favour short ones."""
    spec, owed = envs.spec, np.bincount(np.arange(episodes) % envs.count)
    step, actions, logs = envs.reset(), [tuple[Any, ...]()] * envs.count, [list[tuple]() for _ in owed]
    while owed.any():
        for column, (observation, info, truncated) in enumerate(zip(*envs.as_given(), strict=True)):
            if not owed[column]:
                continue
            numbers = {key: np.array(one) for key, one in (info or {}).items() if _is_number(key, one)}
            numbers |= {} if step.masks is None else {MASK_KEYS[0]: step.masks[column].astype(np.int8)}
            reward = step.rewards[column].squeeze()
            parts = [copy.copy(leaf.pick(observation)) for leaf in spec.given]
            logs[column].append((parts, numbers, actions[column], reward, step.terminated[column], truncated))
            if len(logs[column]) > LONGEST_EPISODE:
                raise RunError(
                    f"An episode has not ended after {LONGEST_EPISODE:,} steps. Give it a time limit."
                )
            if step.ended[column]:
                yield _episode(logs[column], spec)
                logs[column], owed[column] = [], owed[column] - 1
        legal = np.ones((envs.count, spec.mask_size), bool) if step.masks is None else step.masks
        chosen = policy.decide(step.states, legal | step.ended[:, None], greedy)
        policy.reset(step.ended)
        actions = list(
            zip(
                *(array.astype(leaf.space.dtype) for leaf, array in zip(spec.actions, chosen, strict=True)),
                strict=True,
            )
        )
        step = envs.step(chosen)


def write(name: str, episodes: Iterable[Any], spec: Spec, env_spec: Any, metadata: dict[str, Any]) -> Path:
    """It leaves nothing under the name unless it is whole."""
    library, folder = minari(), folder_of(name)
    check_is_free(name)
    dataset_id = name if _is_id(name) else folder.name if _is_id(folder.name) else "recorded-v0"
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".record-", dir=folder.parent) as scratch:
            (made := Path(scratch, "dataset")).mkdir()
            shown = _without(spec.observation_space, spec.ignore_keys)
            try:
                storage = library.dataset.minari_storage.MinariStorage.new(
                    made / "data", shown, spec.action_space, env_spec, jpeg_encoding=False
                )
            except NotImplementedError as error:
                raise UsageError(f"Minari cannot hold these spaces: {error}") from None
            about = {
                "dataset_id": dataset_id,
                "minari_version": library.__version__,
                "left_out": list(spec.ignore_keys),
            }
            storage.update_metadata(metadata | about)
            storage.update_episodes(episodes)
            folder.mkdir()  # Fails if another has taken the name meanwhile.
            made.replace(folder)
    except OSError as error:
        raise UsageError(f"Cannot write {folder}: {error.strerror}.") from None
    namespace = dataset_id.rpartition("/")[0]
    if name == dataset_id and namespace and namespace not in library.namespace.list_local_namespaces():
        library.namespace.create_namespace(namespace)
    return folder


def check_is_free(name: str) -> None:
    if not (Path(name).is_absolute() or _is_id(name)):
        raise UsageError(
            f"{name!r} is no dataset id. Write one as in robot/medium-v0, or a folder as in ./logs."
        )
    if folder_of(name).exists():
        raise UsageError(f"{folder_of(name)} exists, and a dataset is never written over. Choose another id.")


def _is_id(name: str) -> bool:
    found = minari().dataset.minari_dataset.DATASET_ID_RE.fullmatch(name)
    return bool(found and found["version"])


def _is_number(key: Any, value: Any) -> bool:
    is_numeric = (
        isinstance(value, int | float | np.number | np.bool_ | np.ndarray)
        and np.asarray(value).dtype.kind in "biuf"
    )
    return is_numeric and isinstance(key, str) and key.isidentifier() and key not in MASK_KEYS


def _without(space: Space, ignored: Collection[str], path: str = "") -> Space:
    """Keys that a run ignores may hold what Minari cannot."""
    if not isinstance(space, spaces.Dict):
        return space
    if not all(isinstance(key, str) and "/" not in key for key in space):
        raise UsageError(f"Minari needs a Dict's keys to be text with no slash, not {list(space)}.")
    kept = [
        (key, _without(child, ignored, f"{path}{key}/"))
        for key, child in space.items()
        if path + key not in ignored
    ]
    return spaces.Dict(kept)


def _episode(rows: Sequence[tuple], spec: Spec) -> Any:
    observations, infos, actions, rewards, terminations, truncations = zip(*rows, strict=True)

    def nested(space: Space, steps: Sequence[Sequence[Any]]) -> Any:
        columns = zip(leaves(space), zip(*steps, strict=True), strict=True)
        return assemble(space, (np.reshape(values, (-1, *leaf.shape)) for leaf, values in columns))

    # A key that some steps lack is 0 there, unless its shape changes.
    shapes = {
        key: {info[key].shape for info in infos if key in info}
        for key in {key: None for info in infos for key in info}
    }
    by_key = {
        key: np.array([info.get(key, np.zeros(min(shape), bool)) for info in infos])
        for key, shape in shapes.items()
        if len(shape) == 1
    }
    return minari().data_collector.EpisodeBuffer(
        observations=nested(_without(spec.observation_space, spec.ignore_keys), observations),
        actions=nested(spec.action_space, actions[1:]),
        rewards=np.array(rewards[1:]),
        terminations=np.array(terminations[1:], bool),
        truncations=np.array(truncations[1:], bool),
        infos=by_key or None,
    )
