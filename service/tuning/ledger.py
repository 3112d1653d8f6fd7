"""A search's folder: what was asked, a line for each trial that has ended, and the trials' run folders."""

import contextlib
import dataclasses
import itertools
import json
import shutil
from pathlib import Path
from typing import Any, Literal

from greenroom.core import own_code, yaml_files
from greenroom.core.errors import UsageError
from greenroom.core.files import explaining_write_errors
from greenroom.storage.run_folder import RunFolder


@dataclasses.dataclass
class Trial:
    number: int
    point: dict[str, Any]  # As the sampler sees the settings.
    settings: dict[str, Any]  # Those that the search has chosen.
    confirms: int | None = None  # The trial whose settings this one tries on a fresh seed.
    member: int | None = None  # of a population
    parent: int | None = None  # The trial whose checkpoint it goes on from.
    # "stopped" is by the scheduler, and "cut" by the time limit.
    state: Literal["running", "finished", "stopped", "cut", "failed"] = "running"
    curve: list[tuple[int, float]] = dataclasses.field(default_factory=list)  # steps, and evaluation
    is_outside: bool = False  # Whether its last evaluation was over a cost limit.
    error: str | None = None
    seconds: float = 0.0
    start_seconds: float | None = None  # From the end of its worker's last trial, compiling included.

    @property
    def score(self) -> float:
        return self.curve[-1][1] if self.curve and self.state != "failed" else -float("inf")

    @property
    def merit(self) -> tuple[bool, float]:
        return self.score > -float("inf") and not self.is_outside, self.score

    @property
    def steps(self) -> int:
        return self.curve[-1][0] if self.curve else 0


class Ledger:
    def __init__(self, folder: RunFolder, asked: dict[str, Any]) -> None:
        """Goes on with the search that the folder holds, if it is the one `asked` for."""
        self.path, self._file = folder.path, folder.path / "trials.jsonl"
        self.best = self.path / "best"
        if (earlier := self.path / "search.yaml").exists():
            for name, value in yaml_files.read_mapping(earlier, keywords=False).items():
                if own_code.without_addresses(value) != own_code.without_addresses(asked.get(name)):
                    raise UsageError(
                        f"{self.path} holds a search with another {name}. Choose another run_dir."
                    )
        elif folder.holds_run() or self.best.exists() or (self.path / "trials").exists():
            raise UsageError(f"{self.path} already holds a run. Choose another run_dir.")
        folder.write(earlier.name, yaml_files.render(asked).encode())
        self.trials: dict[int, Trial] = {}
        for line in self._file.read_bytes().splitlines() if self._file.exists() else ():
            with contextlib.suppress(ValueError, TypeError):  # A kill may have cut it short.
                trial = Trial(**json.loads(line))
                self.trials[int(trial.number)] = trial
        folder.write(self._file.name, "".join(map(_line, self.trials.values())).encode(), is_public=True)

    def new(self, point: dict[str, Any], settings: dict[str, Any], **relations: Any) -> Trial:
        number = next(number for number in itertools.count() if number not in self.trials)
        self.trials[number] = Trial(number, point, settings, **relations)
        return self.trials[number]

    def note_end(self, trial: Trial) -> None:
        with explaining_write_errors(self._file), self._file.open("a") as file:
            file.write(_line(trial))

    def folder(self, number: int) -> Path:
        return self.path / "trials" / f"{number:04}"

    def crown(self, trial: Trial) -> None:
        """Copies its folder to best/. One there that has been trained further is moved aside, not lost."""
        if self.best.exists():
            held = [path.read_bytes() for path in RunFolder(self.best).checkpoint_files()[-1:]]
            latest = (
                path
                for number in self.trials
                for path in RunFolder(self.folder(number)).checkpoint_files()[-1:]
            )
            if any([path.read_bytes()] == held for path in latest):
                shutil.rmtree(self.best)
            else:
                self.best.rename(
                    next(path for n in itertools.count(1) if not (path := self.path / f"best-{n}").exists())
                )
        shutil.copytree(self.folder(trial.number), self.best)


def _line(trial: Trial) -> str:
    return json.dumps(dataclasses.asdict(trial)) + "\n"
