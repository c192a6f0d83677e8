"""The errors that tilesat raises, and the wording that they share."""

import difflib
from collections.abc import Iterable

_MOST_LISTED = 64


class InputError(ValueError):
    """Bad input. The message names the cause and the place."""


class LimitError(RuntimeError):
    """No answer was reached within the time limit."""


def unknown_name(what: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not known, with the nearest one that is."""
    by_folded = {choice.casefold(): choice for choice in known}
    nearest = difflib.get_close_matches(name[:80].casefold(), by_folded, n=1)
    if nearest:
        return InputError(f"unknown {what} {name[:80]!r}; did you mean {by_folded[nearest[0]]!r}?")
    listed = ", ".join(list(by_folded.values())[:_MOST_LISTED]) + (", ..." if len(by_folded) > _MOST_LISTED else "")
    return InputError(f"unknown {what} {name[:80]!r}; choose from: {listed or 'none'}")
