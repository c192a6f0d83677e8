"""Finds the known name that a user has typed, in any letter case and with any punctuation."""

import functools
import re
from collections.abc import Collection, Mapping
from typing import TypeVar

from tilesat.schemas.errors import InputError, unknown_name

T = TypeVar("T")


@functools.lru_cache(maxsize=2**12)  # every row of a table spells the same names
def fold(name: str) -> str:
    """The spelling under which names that differ only in case or punctuation are equal."""
    return re.sub(r"[\s_-]", "", name).casefold()


def resolve_name(what: str, name: object, known: Collection[str]) -> str:
    """The known name that `name` spells."""
    if name in known:
        return str(name)
    matches = [choice for choice in known if fold(choice) == fold(str(name))]
    if len(matches) != 1:
        raise unknown_name(what, str(name), known)
    return matches[0]


def resolve_keys(what: str, given: Mapping[str, T], known: Collection[str]) -> dict[str, T]:
    """`given` under the known spelling of each key."""
    resolved: dict[str, T] = {}
    for key, value in given.items():
        name = resolve_name(what, key, known)
        if name in resolved:
            raise InputError(f"{what} {name!r} is given twice")
        resolved[name] = value
    return resolved
