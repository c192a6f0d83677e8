"""Finds the tiling keys that a runtime's log names."""

import re

from tilesat.models.keys.types import shorten
from tilesat.schemas.errors import InputError
from tilesat.schemas.names import fold
from tilesat.schemas.text import without_colours

MAX_KEYS = 100
_NUMBER = r"(0x[0-9a-f]{1,16}|\d{1,20})"
_KEY = re.compile(
    rf"(?:tiling[ _]?key|funcEntry)(?: is)?[ =:\[(\"']{{1,5}}{_NUMBER}[ul]{{0,3}}\b"
    rf"|Value {_NUMBER} for parameter funcEntry",
    re.I,
)
_KERNEL = re.compile(r"kernel name: *(\w+)", re.I)


def keys_in_log(text: str, op: str | None) -> list[str]:
    """The distinct keys, in order. A log names many kernels, so errors go first, and then the lines about `op`."""
    lines = [line for line in without_colours(text).splitlines() if _KEY.search(line)]
    lines = [line for line in lines if "ERROR" in line] or lines
    if op:
        lines = _lines_about(op, lines)
    keys = list(dict.fromkeys(first or second for line in lines for first, second in _KEY.findall(line)))
    if not keys:
        raise InputError(
            f"{shorten(repr(text))} is not a key, and names none; "
            "write a whole number in decimal or hex, or give a log that has 'tiling key: N'"
        )
    if len(keys) > MAX_KEYS:
        raise InputError(f"the log names {len(keys):,} keys, past the limit of {MAX_KEYS}; keep one operator's lines")
    return keys


def _lines_about(op: str, lines: list[str]) -> list[str]:
    """All lines, if none names a kernel. Another kernel's key would decode too, but would mean nothing."""
    named = [(found[1], line) for line in lines if (found := _KERNEL.search(line))]
    own = [line for kernel, line in named if fold(op) in (fold(kernel), fold(kernel.partition("_")[0]))]
    if named and not own:
        raise InputError(
            f"the log is about the kernel {shorten(named[0][0])}, but this header is that of {shorten(op)}; "
            "give that kernel's header, or the key as a number"
        )
    return own or lines
