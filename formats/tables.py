"""Reads users' tables: CSV as spreadsheets save it, Parquet, JSON Lines and JSON."""

import csv
import functools
import io
import itertools
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tilesat.formats.files import MIB, StrPath, read_bytes, read_text
from tilesat.schemas.base import fold
from tilesat.schemas.errors import InputError

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

Row = tuple[str, dict[str, Any]]  # its place and its cells
MAX_TABLE_BYTES = 1024 * MIB
MAX_TABLE_ROWS = 20_000_000
SHEETS, JSONS = (".csv", ".tsv", ".txt", ".parquet"), (".jsonl", ".ndjson", ".json")
_TITLE_LINES = 50


@dataclass(frozen=True)
class Sheet:
    """A table in which an empty cell is null. `lines` has each row's line in the file, or for Parquet its number."""

    path: StrPath
    table: "pa.Table"
    lines: "np.ndarray"

    def place(self, row: int) -> str:
        return f"{self.path}:{self.lines[row]}"

    def rows(self) -> Iterator[Row]:
        rows = (cells for batch in self.table.to_batches(2**12) for cells in batch.to_pylist())
        for row, cells in enumerate(rows):
            yield self.place(row), {name: value for name, value in cells.items() if value is not None}


def is_sheet(path: StrPath) -> bool:
    suffix = Path(path).suffix.lower()
    if suffix not in (*SHEETS, *JSONS):
        raise InputError(f"cannot read {path}: a table's name ends in one of {', '.join((*SHEETS, *JSONS))}")
    return suffix in SHEETS


def read_rows(path: StrPath, names: Collection[str]) -> Iterator[Row]:
    """The rows of any table, without their empty cells. A CSV's header is its first line with one of `names`."""
    return read_sheet(path, names).rows() if is_sheet(path) else read_objects(path)


def read_json(text: str, place: str, first_line: int | None = 1) -> Any:
    """Parses JSON, and refuses an object that gives a key twice."""
    try:
        return json.loads(text, object_pairs_hook=_unique_keys)
    except json.JSONDecodeError as error:
        line = "" if first_line is None else f":{first_line + error.lineno - 1}"
        raise InputError(f"{place}{line}: this is not JSON: {error.msg} (column {error.colno})") from None
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error).split(";")[0]
        raise InputError(f"{place}{'' if first_line is None else f':{first_line}'}: {cause}") from None


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0][:60]!r} is given twice")
    return found


def read_objects(path: StrPath) -> Iterator[Row]:
    """The objects of a file that holds one a line, one in all, or a list of them."""
    text = read_text(path, MAX_TABLE_BYTES)
    entries: Iterator[tuple[str, Any]]
    # Going by the name too, a broken first line is blamed on that line and not on the next.
    is_named_so = Path(path).suffix.lower() in (".jsonl", ".ndjson") and not re.match(r"\s*(\{\s*\n|\[\s*\{)", text)
    if is_named_so or re.match(r"\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*\{", text) or not text.strip():
        lines = enumerate(io.StringIO(text, newline=None), 1)
        entries = (
            (f"{path}:{number}", read_json(line.rstrip(), str(path), number)) for number, line in lines if line.strip()
        )
    elif isinstance(whole := read_json(text, str(path)), list):
        entries = ((f"{path}: item {number}", item) for number, item in enumerate(whole, 1))
    else:
        entries = iter([(str(path), whole)])
    for place, entry in entries:
        if not isinstance(entry, dict):
            raise InputError(f"{place}: expected an object of names and values, not {str(entry)[:40]!r}")
        yield place, {name: value for name, value in entry.items() if value is not None}


def read_sheet(path: StrPath, names: Collection[str]) -> Sheet:
    import pyarrow as pa

    try:
        sheet = _read_parquet(path) if Path(path).suffix.lower() == ".parquet" else _read_csv(path, names)
    except MemoryError:  # Arrow's is an ArrowException too, but no fault of the file
        raise
    except (pa.ArrowException, csv.Error, OSError) as error:
        raise InputError(f"cannot read {path}: {str(error)[:200]}") from None
    repeated = [name for name, count in Counter(sheet.table.column_names).items() if count > 1]
    if repeated:
        raise InputError(f"{path}: the column {repeated[0]!r} is given twice")
    return sheet


def _read_parquet(path: StrPath) -> Sheet:
    import numpy as np
    import pyarrow as pa
    from pyarrow import parquet

    file = parquet.ParquetFile(pa.BufferReader(read_bytes(path, MAX_TABLE_BYTES)))
    if file.metadata.num_rows > MAX_TABLE_ROWS:
        raise InputError(f"{path} has more than the limit of {MAX_TABLE_ROWS} rows")
    table = file.read()
    kept = [name for name in table.column_names if not name.startswith("__index_level_")]  # pandas' row labels
    return Sheet(path, table.select(kept), np.arange(1, len(table) + 1))


def _read_csv(path: StrPath, names: Collection[str]) -> Sheet:
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc

    line, header, cells = _read_cells(path, names)
    for index, column in enumerate(cells):  # each column replaces itself, so that the table is never held twice
        trimmed: Any = pc.utf8_trim_whitespace(column)
        cells[index] = pc.if_else(pc.binary_length(trimmed).cast(pa.bool_()), trimmed, pa.nulls(1, pa.string())[0])
    named = [index for index, name in enumerate(header) if name]
    if any(cells[index].null_count < len(cells[index]) for index in range(1, len(header)) if index not in named):
        raise InputError(f"{path}:{line}: a column that holds values has no name")
    rows = pc.indices_nonzero(functools.reduce(pc.or_, (cells[index].is_valid() for index in named)))
    for index in named:
        cells[index] = cells[index].take(rows)
    table = pa.Table.from_arrays([cells[index] for index in named], [header[index] for index in named])
    return Sheet(path, table, np.from_dlpack(rows) + line + 1)


def _read_cells(path: StrPath, names: Collection[str]) -> tuple[int, list[str], list[Any]]:
    """The header's line, its cells, and each column below it as text."""
    import pyarrow as pa
    from pyarrow import csv as arrow_csv

    text = read_text(path, MAX_TABLE_BYTES)
    line, delimiter, header = find_header(path, text, names)
    numbered = [str(index) for index in range(len(header))]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(f"{text}\n".encode()),
            arrow_csv.ReadOptions(skip_rows=line, column_names=numbered, use_threads=False),
            arrow_csv.ParseOptions(
                delimiter=delimiter, ignore_empty_lines=False, newlines_in_values=True, invalid_row_handler=_skip_blank
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(numbered, pa.string())),
        )
    except pa.ArrowInvalid:
        if {*map(fold, names)}.isdisjoint(map(fold, header)):
            raise InputError(f"{path}: none of the first {_TITLE_LINES} lines is a header with a known name") from None
        raise
    return line, header, table.columns


def _skip_blank(row: Any) -> Literal["skip", "error"]:
    return "error" if row.text.strip(" \t,;|") else "skip"


def find_header(path: StrPath, text: str, names: Collection[str]) -> tuple[int, str, list[str]]:
    """The header's line, separator and cells: the line and separator that show the most known names."""
    known = set(map(fold, names))
    lines = enumerate(itertools.islice(io.StringIO(text[:MIB], newline=None), _TITLE_LINES), 1)
    readings = [
        (
            number,
            delimiter,
            [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))],
        )
        for number, line in lines
        if line.strip(" \t,;|\n")
        for delimiter in ",;\t|"
    ]
    if not readings:
        raise InputError(f"{path} is empty")
    best = max(readings, key=lambda reading: sum(fold(cell) in known for cell in reading[2]))
    for number, _, cells in readings:
        names_only = [fold(cell) in known for cell in cells if cell]
        if number < best[0] and len(names_only) > 1 and all(names_only):  # its rows would be skipped as a title
            raise InputError(f"{path}: lines {number} and {best[0]} are both headers; keep one table in a file")
    return best
