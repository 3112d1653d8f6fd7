"""Keeps replay in a run's folder: a file for each segment, removed once its unrolls have left replay."""

import hashlib
import json
import re
from collections.abc import Callable
from pathlib import Path

from greenroom.core import own_code
from greenroom.core.config import Config
from greenroom.core.files import read_arrays, remove_partial_files, write_arrays
from greenroom.learner.sources.replay_segments import Increment, Segment

NAME = re.compile(r"(?P<task>[0-9a-f]{8})-(?P<first>\d{12})-(?P<end>\d{12})\.npz")
# Under other values, what was recorded would be wrong, or of another shape.
RECORDED_UNDER = ("env_kwargs", "wrappers", "opponents", "clip_rewards", "unroll_length", "burn_in")


def paths_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.npz") if NAME.fullmatch(path.name))


class ReplayFiles:
    def __init__(self, folder: Path, config: Config, policies: int) -> None:
        values = config.to_dict("json")
        task = json.dumps([own_code.without_addresses(values.get(name)) for name in RECORDED_UNDER])
        self._folder = folder
        self._tasks = [hashlib.sha256(f"{task}{index}".encode()).hexdigest()[:8] for index in range(policies)]

    def load(self, restore: Callable[[int, Segment], bool]) -> tuple[int, int]:
        """Offers each policy its segments, oldest first. Returns how many were taken and how many were not.

        Those are removed, since the numbers of their unrolls will be given out again.
        """
        paths = paths_in(self._folder)
        useless = [path for path in paths if not ((saved := self._read(path)) and restore(*saved))]
        for path in useless:
            path.unlink()
        remove_partial_files(self._folder)
        return len(paths) - len(useless), len(useless)

    def append(self, policy: int, increment: Increment) -> None:
        segment, task = increment.segment, self._tasks[policy]
        self._folder.mkdir(exist_ok=True)
        for path in paths_in(self._folder):
            if path.stem.startswith(task) and int(path.stem[-12:]) <= increment.oldest:
                path.unlink()
        arrays = {"previous": segment.previous} | {str(i): array for i, array in enumerate(segment.arrays)}
        write_arrays(self._folder / f"{task}-{segment.first:012}-{segment.end:012}.npz", arrays)

    def clear(self) -> None:
        for path in paths_in(self._folder):
            path.unlink()

    def _read(self, path: Path) -> tuple[int, Segment] | None:
        task, first, _ = path.stem.split("-")
        if task not in self._tasks:
            return None
        try:
            arrays = read_arrays(path)
            return self._tasks.index(task), Segment(int(first), arrays.pop("previous"), list(arrays.values()))
        except (PermissionError, MemoryError):
            raise
        except Exception:  # Damage to an archive's headers shows as errors of many kinds.
            return None
