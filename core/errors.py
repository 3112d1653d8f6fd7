"""The errors that Greenroom explains itself, so the command line prints them without a traceback."""

import difflib
from collections.abc import Iterable


class GreenroomError(Exception):
    """A failure whose message says all that the user needs."""


class UsageError(GreenroomError, ValueError):
    """A setting, file, space or argument cannot be used."""


class RunError(GreenroomError, RuntimeError):
    """A run that had started cannot go on."""


def missing_extra(what: str, extra: str) -> UsageError:
    return UsageError(
        f"{what} needs the extra {extra!r}. In Greenroom's folder, run: pip install '.[{extra}]'"
    )


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known word, or nothing if none is near."""
    by_lowercase = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(word.lower(), by_lowercase, n=1)
    return f" Did you mean {by_lowercase[nearest[0]]!r}?" if nearest else ""
