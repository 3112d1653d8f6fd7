"""Sends a mirror only the new bytes of metrics.jsonl: as segments, since objects cannot be appended to."""

import functools
import itertools
import shutil
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath
from typing import BinaryIO, NamedTuple

from greenroom.storage.store import Store

WHOLE = "metrics.jsonl"  # In a folder, which so stays a run folder, and in mirrors from before segments.
MOST_SEGMENT_BYTES = 4 * 2**20
PARALLEL_READS = 16


class Segment(NamedTuple):
    start: int
    generation: int  # Of two with one start, the later writer's counts.
    size: int
    checksum: int

    @property
    def name(self) -> str:
        return "metrics/{:015}-{:06}-{}-{}.jsonl".format(*self)

    def is_in(self, file: BinaryIO) -> bool:
        file.seek(self.start)
        return zlib.crc32(file.read(self.size)) == self.checksum


class MirroredMetrics:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._last: Segment | None = None  # None until the mirror is known to end with it.

    def download(self, file: BinaryIO) -> None:
        if self._store.exists(WHOLE):
            with self._store.open(WHOLE) as whole:
                shutil.copyfileobj(whole, file)
            return
        names = [segment.name for segment in self._chain()]
        with ThreadPoolExecutor(PARALLEL_READS) as threads:
            for first in range(0, len(names), PARALLEL_READS):
                file.writelines(threads.map(self._store.read, names[first : first + PARALLEL_READS]))

    def upload(self, file: BinaryIO) -> None:
        # After a failure, the mirror may hold anything.
        store, last, self._last = self._store, self._last, None
        goes_on = last is not None and last.is_in(file)  # Not after a rewind.
        if not goes_on:
            last = None if store.folder else self._rewind(file)

        def new_blocks() -> Iterator[tuple[Segment, bytes]]:
            nonlocal last
            file.seek(last.start + last.size if last else 0)
            for block in iter(functools.partial(file.read, MOST_SEGMENT_BYTES), b""):
                last = Segment(file.tell() - len(block), store.generation, len(block), zlib.crc32(block))
                yield last, block

        if not store.folder:
            for segment, block in new_blocks():
                store.write(segment.name, [block])
            if not goes_on and store.exists(WHOLE):
                store.remove(WHOLE)
        elif goes_on:
            with (store.folder / WHOLE).open("ab") as whole:
                store.check_claim()  # A later writer replaces the file, so this one can no longer reach it.
                whole.writelines(block for _, block in new_blocks())
        else:
            store.write(WHOLE, (block for _, block in new_blocks()), is_public=True)
        self._last = last

    def _rewind(self, file: BinaryIO) -> Segment | None:
        """Removes the segments that the file does not hold, and returns the last that stays."""
        kept = list(itertools.takewhile(lambda segment: segment.is_in(file), self._chain()))
        for name in set(self._store.names("metrics", ".jsonl")) - {segment.name for segment in kept}:
            self._store.remove(name)
        return kept[-1] if kept else None

    def _chain(self) -> Iterator[Segment]:
        stems = (PurePosixPath(name).stem for name in self._store.names("metrics", ".jsonl"))
        by_start = {
            segment.start: segment for segment in (Segment(*map(int, stem.split("-"))) for stem in stems)
        }
        start = 0
        while segment := by_start.pop(start, None):
            yield segment
            start += segment.size
