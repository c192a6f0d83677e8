"""Parses CSV as people save it: any usual separator, titles above the header, and quotation marks gone astray."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from tilesat.core.io.files import MIB, StrPath
from tilesat.core.io.text_lines import read_lines
from tilesat.schemas.errors import InputError
from tilesat.schemas.names import fold
from tilesat.schemas.rows import REMARKS

MAX_LINE = MIB
ROW_LABEL = "__index_level_0__"  # pandas' name for an index that has none; in CSV it is an unnamed first column
_TITLE_LINES = 50
_SEPARATORS = ",;\t|"


class SplitLine(NamedTuple):
    """A line, split at one of the separators."""

    line: int
    separator: str
    cells: list[str]


def open_csv(path: StrPath, names: Collection[str]) -> tuple[SplitLine, Iterator[str]]:
    """The header, which is the line with the most of `names`, and the lines below it."""
    lines = read_lines(path, MAX_LINE)
    start = list(itertools.islice(lines, _TITLE_LINES))
    header = _find_header(path, start, set(map(fold, names)))
    if repeated := [name for name, count in Counter(header.cells).items() if name and count > 1]:
        raise InputError(f"{path}:{header.line}: the column {repeated[0]!r} is given twice")
    labelled = header._replace(cells=[header.cells[0] or ROW_LABEL, *header.cells[1:]])
    return labelled, itertools.chain(start[header.line :], lines)


def parse_rows(path: StrPath, header: SplitLine, lines: Iterable[str], above: int) -> Iterator[tuple[int, list[str]]]:
    """Each row with the number of its line. `lines` are all but the first `above` of the file."""
    padding = re.compile(rf'" +(?=[{header.separator}\n]|$)')  # columns aligned by hand, which `strict` would refuse
    unpadded = (padding.sub('"', text) if '" ' in text else text for text in lines)
    reader = csv.reader(unpadded, delimiter=header.separator, skipinitialspace=True, strict=True)
    line = above + 1
    try:
        for row in reader:
            last = above + reader.line_num
            if last > line and any(_holds_rows(cell, header) for cell in row):
                raise InputError(
                    f"{path}:{line}: a quotation mark makes one cell of lines {line} to {last}, which look like rows; "
                    "remove it, or put the cell on one line"
                )
            yield line, row
            line = last + 1
    except csv.Error as error:
        raise InputError(
            f"{path}:{line}: a quotation mark is left open or stands inside a cell, or a cell is too long ({error})"
        ) from None


def _holds_rows(cell: str, header: SplitLine) -> bool:
    """Whether a cell is really some rows: two stray quotation marks, such as ditto marks, make one cell of them."""
    parts = re.split(f"[{header.separator}\n]", cell)
    unspaced = re.findall(rf"[{header.separator}](?!\s)", cell)  # prose has a space after a comma
    return "\n" in cell and (any(map(_is_number, parts)) or len(unspaced) >= max(len(header.cells) - 1, 1))


def _is_number(cell: str) -> bool:
    return cell.strip().replace(".", "", 1).isdecimal()


def _find_header(path: StrPath, lines: list[str], known: set[str]) -> SplitLine:
    """Splits each line at each separator, and takes the reading that has the most `known` names."""
    try:
        readings = [
            SplitLine(number, separator, [cell.strip() for cell in cells])
            for number, line in enumerate(lines, 1)
            if line.strip(f" \n{_SEPARATORS}")
            for separator in _SEPARATORS
            for cells in csv.reader([line], delimiter=separator, skipinitialspace=True)
        ]
    except csv.Error as error:
        raise InputError(f"cannot read {path}: {error}") from None
    if not readings:
        raise InputError(f"{path} is empty")
    header = max(readings, key=lambda reading: sum(fold(cell) in known for cell in reading.cells))
    if known.isdisjoint(map(fold, header.cells)):  # the operator may still know these names, or say the nearest
        header = max(readings[: len(_SEPARATORS)], key=lambda reading: len(reading.cells))
        if len(header.cells) == 1 and len(lines) == _TITLE_LINES and not _is_number(lines[-1]):
            raise InputError(f"{path}: none of the first {_TITLE_LINES} lines is a header with a known name")
    for title in readings:
        if title.line < header.line:
            _check_title(path, title, header, known)
    return header


def _check_title(path: StrPath, title: SplitLine, header: SplitLine, known: set[str]) -> None:
    """What stands above the header is not read, so it must hold no rows."""
    filled = [cell for cell in title.cells if cell]
    spelt = set(map(fold, filled))
    if len(filled) > 1 and spelt <= known | REMARKS and spelt & known:
        raise InputError(f"{path}: lines {title.line} and {header.line} are both headers; keep one table in a file")
    numbers = sum(map(_is_number, filled))
    is_row = numbers == len(filled) or numbers > 1 or len(filled) == len(header.cells)
    if numbers and is_row and title.separator == header.separator:
        raise InputError(f"{path}:{title.line}: this row is above the header on line {header.line}; move or delete it")
