"""The one exception that users are meant to see."""

import difflib
from collections.abc import Iterable


class NcenetError(Exception):
    """A problem that the user can fix. The message names the cause, and the command line prints nothing else."""


def nearest(word: str, choices: Iterable[str]) -> str:
    """Return the choice most like `word`, for a "did you mean" hint."""
    return difflib.get_close_matches(word, list(choices), n=1, cutoff=0)[0]


def brief(error: BaseException) -> str:
    """Return an exception's message as one short line."""
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= 240 else text[:240] + "..."
