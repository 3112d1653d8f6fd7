"""Finds and opens a Minari dataset. Nothing is downloaded, and nothing that it names is run."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from greenroom.actors.envs.registry import require
from greenroom.actors.envs.rewards import component_names
from greenroom.core import spaces
from greenroom.core.config import Config
from greenroom.core.errors import UsageError, suggest
from greenroom.core.spec import Spec


def minari() -> ModuleType:
    return require("minari", "offline", "A dataset")


def folder_of(name: str) -> Path:
    """Where the dataset with that id or path is, or would be."""
    return Path(name) if Path(name).is_absolute() else minari().storage.get_dataset_path(name).absolute()


class Dataset:
    def __init__(self, name: str) -> None:
        storage, folder = minari().dataset.minari_storage.MinariStorage, folder_of(name)
        self.name, self.path = name, folder if (folder / "metadata.json").is_file() else folder / "data"
        if not (self.path / "metadata.json").is_file():
            root = folder_of("")
            known = [str(file.parents[1].relative_to(root)) for file in root.glob("**/data/metadata.json")]
            raise UsageError(
                f"There is no dataset {name!r}: {self.path} has no metadata.json.{suggest(name, known)} "
                "Greenroom downloads nothing. To fetch a public one, run: minari download ID"
            )
        with self._explaining("its metadata"):
            self.metadata = storage.read_raw_metadata(self.path)
            # Without them, Minari would make whatever environment the file names.
            for key in {"observation_space", "action_space"} - self.metadata.keys():
                raise UsageError(f"It has no {key}.")
            self._storage = storage.read(self.path)
            self.episodes, self.steps = (
                int(self.metadata["total_episodes"]),
                int(self.metadata["total_steps"]),
            )
        if min(self.episodes, self.steps) < 1:
            raise UsageError(f"The dataset {name!r} is empty: it has no episode with a step.")

    def spec(self, config: Config) -> Spec:
        """For a run that has no environment."""
        (first,) = self.read([0])
        observation_space, action_space = self._storage.observation_space, self._storage.action_space
        components = component_names(first["rewards"][0] if len(first["rewards"]) else None, config)
        ignored = [key for key in config.ignore_keys if key not in self.metadata.get("left_out", ())]
        return Spec(observation_space, action_space, ignored, components, critic_keys=config.critic_keys)

    def check_fits(self, spec: Spec) -> None:
        present = spaces.part_names(self._storage.observation_space)
        own = dataclasses.replace(
            spec,
            observation_space=self._storage.observation_space,
            action_space=self._storage.action_space,
            ignore_keys=[key for key in spec.ignore_keys if key in present],
            critic_keys=(),
        )
        spec.check_fits(own, f"that of the dataset {self.name!r}")

    def longest_episode(self) -> int:
        """Among the first thousand."""
        with self._explaining("its episodes' metadata"):
            described = self._storage.get_episode_metadata(range(min(self.episodes, 1000)))
            return max(int(one["total_steps"]) for one in described)

    def read(self, numbers: Sequence[int]) -> Iterator[dict[str, Any]]:
        episodes = None
        for number in numbers:
            with self.explaining(number):
                episodes = episodes or iter(self._storage.get_episodes(numbers))
                episode = next(episodes)
            yield episode

    def explaining(self, episode: int) -> contextlib.AbstractContextManager[None]:
        return self._explaining(f"episode {episode}")

    @contextlib.contextmanager
    def _explaining(self, part: str) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            raise UsageError(f"In the dataset {self.name!r}, {part} cannot be used. {error}") from None
        except MemoryError:
            raise
        except Exception as error:  # Damage shows as errors of many kinds.
            raise UsageError(
                f"In the dataset {self.name!r}, {part} cannot be read. It may be cut off: {error!r:.300}"
            ) from None
