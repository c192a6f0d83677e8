"""Recognises CANN's tuning banks, which have the same form for every operator."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from tilesat.core.io.read import PlacedCells, is_sheet, stream_rows
from tilesat.core.io.text_lines import check_size
from tilesat.schemas.chips import from_first_release

FILE_NAME = re.compile(r"(?P<chip>.+)_(?P<cores>\d{1,4})_AiCore_(?P<op>.+)_runtime_kb")


def named_part(path: Path) -> tuple[str | None, dict[str, int]]:
    """The chip in a bank's name, and its cores, since a chip may be split between users.

    CANN names a bank after one part, so its Ascend910B is never the family.
    """
    named = FILE_NAME.match(path.name)
    if not named:
        return None, {}
    cores = int(named["cores"])
    return from_first_release(named["chip"]), {"cube_cores": cores} if cores else {}


def bank_rows(path: Path) -> Iterator[PlacedCells] | None:
    """The lines of any operator's tuning bank, or None for another kind of file."""
    if is_sheet(path):
        return None
    rows = stream_rows(path, ())
    first = next(rows, None)
    if first is None or "info_dict" not in first[1]:
        return None
    check_size(path)
    return itertools.chain([first], rows)
