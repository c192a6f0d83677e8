"""A tiling as a file states it, before any model has read it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Case:
    """`place` is the file and line. An entry that tilesat cannot judge has the reason in `unsupported`."""

    place: str
    tiling: Mapping[str, Any] = field(default_factory=dict)
    problem: Mapping[str, Any] = field(default_factory=dict)
    chip: str | None = None
    unsupported: str | None = None
    chip_figures: Mapping[str, Any] = field(default_factory=dict)  # what the file says of the chip
