"""Turns users' values into text to print. It imports no library, so the quickest commands can use it."""

import re
from collections.abc import Mapping


def printable(text: str) -> str:
    """Escapes control characters, so that text from a file cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def word(value: object) -> str:
    """A value as users type it, such as `true` for True."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def words(tiling: Mapping[str, object]) -> str:
    """A tiling as `--tiling` takes it."""
    return ",".join(f"{name}={word(value)}" for name, value in tiling.items())


def without_colours(text: str) -> str:
    """A log without its terminal codes."""
    return re.sub(r"\x1b\[[0-9;]*+[A-Za-z]", "", text)
