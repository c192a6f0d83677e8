"""The one reader of users' tables: CSV as spreadsheets save it, Parquet, JSON Lines and JSON, a row at a time."""

import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from tilesat.core.io.csv_text import ROW_LABEL, open_csv, parse_rows
from tilesat.core.io.files import StrPath, read_text
from tilesat.core.io.sheets import TOTAL, read_parquet
from tilesat.core.io.text_lines import JSON_LINES, MAX_JSON_LINE, MAX_TABLE_BYTES, check_size, read_lines
from tilesat.schemas.chips import from_first_release
from tilesat.schemas.errors import InputError
from tilesat.schemas.migrations import upgraded

PlacedCells = tuple[str, dict[str, Any]]  # its place and its cells
SHEETS = (".csv", ".tsv", ".txt", ".parquet")
JSONS = (*JSON_LINES, ".json")


class Record(NamedTuple):
    """A row without its empty cells. One that cannot be read has an `error`, and spoils no other."""

    place: str
    cells: dict[str, Any]
    error: str | None = None
    notes: tuple[str, ...] = ()


def is_sheet(path: StrPath) -> bool:
    """Whether a table has columns, as CSV and Parquet do, and is not JSON. Any other suffix is an error."""
    suffix = Path(path).suffix.lower()
    if suffix not in (*SHEETS, *JSONS):
        raise InputError(f"cannot read {path}: a table's name ends in one of {', '.join((*SHEETS, *JSONS))}")
    return suffix in SHEETS


def read_records(path: StrPath, names: Collection[str]) -> Iterator[Record]:
    """The rows of any table. A CSV's header is its line with the most of `names`."""
    if not is_sheet(path):
        return _json_records(path)
    is_parquet = Path(path).suffix.lower() == ".parquet"
    return _without_total(lambda: _parquet_records(path) if is_parquet else _csv_records(path, names))


def read_rows(path: StrPath, names: Collection[str]) -> Iterator[PlacedCells]:
    """The rows of a table that is of use only as a whole: the first that cannot be read is an error."""
    check_size(path)
    return stream_rows(path, names)


def stream_rows(path: StrPath, names: Collection[str]) -> Iterator[PlacedCells]:
    """The same rows for a caller that does not keep them, so the table may be of any size."""
    return _all_readable(read_records(path, names))


def read_objects(path: StrPath) -> Iterator[PlacedCells]:
    """The objects of a file of any name that holds one a line, one in all, or a list of them."""
    check_size(path)
    return _all_readable(_json_records(path))


def read_object(path: StrPath, what: str = "its content") -> dict[str, Any]:
    """The one JSON object that a file holds. `what` names it in an error, as in "a problem"."""
    stored = read_json(read_text(path), str(path))
    if not isinstance(stored, dict):
        raise InputError(f"{path}: {what} is an object of names and values")
    return stored


def _all_readable(records: Iterable[Record]) -> Iterator[PlacedCells]:
    for place, cells, error, _ in records:
        if error:
            raise InputError(f"{place}: {error}")
        yield place, cells


def read_json(text: str, place: str, first_line: int | None = 1) -> Any:
    """Parses JSON, and refuses an object that gives a key twice."""
    try:
        return json.loads(text, object_pairs_hook=_unique_keys)
    except json.JSONDecodeError as error:
        line = "" if first_line is None else f":{first_line + error.lineno - 1}"
        raise InputError(f"{place}{line}: this is not JSON: {error.msg} (column {error.colno})") from None
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error).split(";")[0]
        line = "" if first_line is None else f":{first_line}"
        raise InputError(f"{place}{line}: {cause}") from None


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        repeated, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise ValueError(f"the key {repeated[:60]!r} is given twice")
    return found


def _json_records(path: StrPath) -> Iterator[Record]:
    """Reads JSON Lines, one object or a list of objects. The first two lines tell which it is."""
    is_named_lines = Path(path).suffix.lower() in JSON_LINES
    lines, ahead = itertools.tee(read_lines(path, MAX_JSON_LINE if is_named_lines else MAX_TABLE_BYTES))
    start = "".join(itertools.islice(filter(str.strip, ahead), 2))
    del ahead  # or `tee` would keep every line for it
    is_one_document = re.match(r'\s*(\{\s*\n\s*"|\[\s*\{)', start)  # an indented object, or a list of objects
    has_object_per_line = re.match(r"\s*\{[^\n]*\}[ \t]*\n\s*\{", start)
    # Going by the name too, a broken first line is blamed on that line and not on the next.
    if (is_named_lines and not is_one_document) or has_object_per_line or not start:
        yield from (_json_line(f"{path}:{number}", line) for number, line in enumerate(lines, 1) if line.strip())
        return
    check_size(path)
    whole = read_json("".join(lines), str(path))
    if isinstance(whole, list):
        yield from (_json_record(f"{path}: item {number}", item) for number, item in enumerate(whole, 1))
    else:
        yield _json_record(str(path), whole)


def _json_line(place: str, line: str) -> Record:
    try:
        return _json_record(place, read_json(line.rstrip(), place, None))
    except InputError as error:
        return Record(place, {}, str(error).removeprefix(f"{place}: "))


def _json_record(place: str, entry: Any) -> Record:
    if not isinstance(entry, dict):
        return Record(place, {}, f"expected an object of names and values, not {str(entry)[:40]!r}")
    if ("footprints" in entry or "solutions" in entry) and str(entry.get("chip")).startswith("Ascend"):
        entry["chip"] = from_first_release(entry["chip"])  # a result names a part, never a family
    return Record(place, {name: value for name, value in upgraded(entry).items() if value is not None})


def _csv_records(path: StrPath, names: Collection[str]) -> Iterator[Record]:
    header, lines = open_csv(path, names)
    for line, row in parse_rows(path, header, lines, header.line):
        named = itertools.zip_longest(header.cells, row, fillvalue="")
        filled = [(name, text) for name, cell in named if (text := cell.strip())]
        cells = {name: text for name, text in filled if name}
        if stray := [text for name, text in filled if not name]:
            error = f'the cell {stray[0][:40]!r} is under no column name; quote a list: "1,1"'
            yield Record(f"{path}:{line}", cells, error)
        elif cells:
            yield Record(f"{path}:{line}", cells)


def _parquet_records(path: StrPath) -> Iterator[Record]:
    rows = (
        cells for sheet in read_parquet(path) for batch in sheet.table.to_batches(2**12) for cells in batch.to_pylist()
    )
    for number, cells in enumerate(rows, 1):
        yield Record(f"{path}:{number}", {name: value for name, value in cells.items() if value is not None})


def _without_total(records: Callable[[], Iterator[Record]]) -> Iterator[Record]:
    """Leaves out the row labels, and a "Total" row, but only if the rows above it do add up to it."""
    has_met_total = False
    for count, (place, cells, error, _) in enumerate(records()):
        label = cells.pop(ROW_LABEL, None)
        heading = next((text for text in (label, *cells.values()) if isinstance(text, str) and TOTAL.match(text)), None)
        if heading and heading in (label, next(iter(cells.values()), None)) and not error:
            sums = {name: value for name, value in cells.items() if value != heading}
            is_sum = not has_met_total and _add_up(itertools.islice(records(), count), sums)
            has_met_total = True
            if is_sum:
                continue
            error = f"the row is headed {heading!r} but is not the sum of those above; delete it, or rename it"
        if cells or error or label is None:
            yield Record(place, cells, error)


def _add_up(records: Iterable[Record], sums: dict[str, Any]) -> bool:
    """Whether each cell of `sums` is the sum of its column."""
    found = dict.fromkeys(sums, 0.0)
    for record in records:
        for name in sums.keys() & record.cells.keys():
            with suppress(TypeError, ValueError):  # as a spreadsheet's sum passes over words
                found[name] += _number(record.cells[name])
    try:
        return all(_shows(sums[name], total) for name, total in found.items())
    except (TypeError, ValueError):
        return False


def _shows(cell: Any, total: float) -> bool:
    """Whether a cell shows this sum. A sum of whole numbers is exact; one of times is rounded, as are its terms."""
    shown = _number(cell)
    if total.is_integer():
        return shown == total
    return math.isclose(shown, total, rel_tol=1e-2) or any(round(total, digits) == shown for digits in range(4))


def _number(cell: Any) -> float:
    return float(cell.replace(",", ".") if isinstance(cell, str) else cell)
