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

NAME = re.compile(
    r"(?P<task>[0-9a-f]{8})(_(?P<rank>\d+)of(?P<learners>\d+))?-(?P<first>\d{12})-(?P<end>\d{12})\.npz"
)
# Under other values, what was recorded would be wrong, or of another shape.
RECORDED_UNDER = ("env_kwargs", "wrappers", "opponents", "clip_rewards", "unroll_length", "burn_in")


def paths_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.npz") if NAME.fullmatch(path.name))


class ReplayFiles:
    def __init__(self, folder: Path, config: Config, policies: int) -> None:
        values = config.to_dict("json")
        task = json.dumps([own_code.without_addresses(values.get(name)) for name in RECORDED_UNDER])
        self._folder, self._learners = folder, config.learners
        self._tasks = [hashlib.sha256(f"{task}{index}".encode()).hexdigest()[:8] for index in range(policies)]

    def load(self, restore: Callable[[int, int, Segment], bool]) -> tuple[int, int]:
        """Offers each learner's policies their segments, oldest first. Returns how many were taken, and not.

        Those are removed, since the numbers of their unrolls will be given out again.
        """
        self._deal_anew()
        paths = paths_in(self._folder)
        useless = [
            path
            for path in paths
            if not ((saved := self._read(path)) and restore(_number(path, "rank"), *saved))
        ]
        for path in useless:
            path.unlink()
        remove_partial_files(self._folder)
        return len(paths) - len(useless), len(useless)

    def append(self, rank: int, policy: int, increment: Increment) -> None:
        self._folder.mkdir(exist_ok=True)
        for path in self._paths_of(rank, policy):
            if _number(path, "end") <= increment.oldest:
                path.unlink()
        self._write(rank, policy, increment.segment)

    def clear(self) -> None:
        for path in paths_in(self._folder):
            path.unlink()

    def _deal_anew(self) -> None:
        """Cuts what another number of learners has saved into a part for each of the present ones."""
        foreign = [
            path for path in paths_in(self._folder) if (_number(path, "learners") or 1) != self._learners
        ]
        for path in sorted(foreign, key=lambda path: _number(path, "first")):
            if saved := self._read(path):
                policy, segment = saved
                for rank, part in enumerate(segment.split(self._learners)):
                    end = max((_number(own, "end") for own in self._paths_of(rank, policy)), default=0)
                    if len(part.previous):
                        self._write(rank, policy, part.moved_to(end))
                path.unlink()

    def _shard(self, rank: int, policy: int) -> str:
        return self._tasks[policy] + f"_{rank}of{self._learners}" * (self._learners > 1)

    def _paths_of(self, rank: int, policy: int) -> list[Path]:
        return [
            path for path in paths_in(self._folder) if path.name.startswith(f"{self._shard(rank, policy)}-")
        ]

    def _write(self, rank: int, policy: int, segment: Segment) -> None:
        arrays = {"previous": segment.previous} | {str(i): array for i, array in enumerate(segment.arrays)}
        write_arrays(
            self._folder / f"{self._shard(rank, policy)}-{segment.first:012}-{segment.end:012}.npz", arrays
        )

    def _read(self, path: Path) -> tuple[int, Segment] | None:
        task, first = path.name[:8], _number(path, "first")
        if task not in self._tasks:
            return None
        try:
            arrays = read_arrays(path)
            return self._tasks.index(task), Segment(first, arrays.pop("previous"), list(arrays.values()))
        except PermissionError, MemoryError:
            raise
        except Exception:  # Damage to an archive's headers shows as errors of many kinds.
            return None


def _number(path: Path, field: str) -> int:
    match = NAME.fullmatch(path.name)
    return int((match and match[field]) or 0)
