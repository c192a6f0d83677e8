"""Tables as Arrow columns: Parquet files, data frames, and the quick way through large CSV and JSON Lines files."""

import io
import itertools
import os
import re
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tilesat.core.io.csv_text import ROW_LABEL, SplitLine, open_csv, parse_rows
from tilesat.core.io.files import MIB, StrPath, note_input, read_bytes
from tilesat.core.io.text_lines import JSON_LINES, MAX_JSON_LINE, MAX_TABLE_BYTES, read_lines
from tilesat.schemas.errors import InputError
from tilesat.schemas.names import fold

if TYPE_CHECKING:
    import pyarrow as pa

MAX_TABLE_ROWS = 20_000_000
TOTAL = re.compile(r"(?i)^\s*((grand |sub-?)?totals?|合计|总计)\s*:?\s*$")
BLOCK_ROWS = 2**16
_CHUNK_ROWS = 2**12


class Sheet(NamedTuple):
    """Some rows of a table, as columns. `lines` has each row's line in the file, or for Parquet its number."""

    path: StrPath
    table: "pa.Table"
    lines: Sequence[int]

    @property
    def place(self) -> Callable[[int], str]:
        """Gives the file and line of a row, for a message. It does not keep the table alive."""
        path, lines = self.path, self.lines
        return lambda row: f"{path}:{lines[row]}"


Run = tuple[list[int], "pa.RecordBatch"]  # some rows of a text file: their lines, and their columns


def read_sheets(path: StrPath, names: Collection[str]) -> Iterator[Sheet | None]:
    """A regular file's table in blocks, in which an empty cell is null.

    None says that the rest must be read with care, by `stream_rows`. Until then, both give the same rows.
    """
    suffix = Path(path).suffix.lower()
    if suffix == ".parquet":
        sheets: Iterator[Sheet | None] = read_parquet(path)
    else:
        sheets = _in_blocks(path, (_json_runs if suffix in JSON_LINES else _csv_runs)(path, names))
    for sheet in sheets:
        is_plain = sheet and not _may_hold_total(sheet.table)
        yield Sheet(path, without_row_labels(sheet.table), sheet.lines) if sheet and is_plain else None


def _may_hold_total(table: "pa.Table") -> bool:
    """Whether "Total" is the label or the first filled cell of some row."""
    import pyarrow as pa
    import pyarrow.compute as pc

    for name in sorted(table.column_names, key=lambda name: name != ROW_LABEL):
        column: Any = table[name]
        is_text = column.type in (pa.string(), pa.large_string())
        if is_text and pc.any(pc.match_substring_regex(column.unique(), TOTAL.pattern)).as_py():
            return True
        if name != ROW_LABEL and not column.null_count:
            break
    return False


def read_parquet(path: StrPath) -> Iterator[Sheet]:
    """A Parquet file in blocks, within the limits of size."""
    import pyarrow as pa
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(_seekable(path), buffer_size=MIB, pre_buffer=False)
        total, first = file.metadata.num_rows, 0
        if total > MAX_TABLE_ROWS:
            raise InputError(f"{path} has more than the limit of {MAX_TABLE_ROWS} rows")
        metadata: Any = file.schema_arrow.metadata
        for batch in file.iter_batches(BLOCK_ROWS, use_threads=False):
            table = pa.table(batch).replace_schema_metadata(metadata)
            yield Sheet(path, with_index(table, str(path), first, total), range(first + 1, first + len(table) + 1))
            first += len(table)
    except MemoryError:  # Arrow's is an ArrowException too, but no fault of the file
        raise
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"cannot read {path}: {str(error)[:200]}") from None


def _seekable(path: StrPath) -> Any:
    """A Parquet file is read from its end first, so a pipe must be held whole."""
    import pyarrow as pa

    if not os.path.isfile(path) or not os.access(path, os.R_OK):  # noqa: PTH113 (Path's test may raise)
        return pa.BufferReader(read_bytes(path, MAX_TABLE_BYTES))
    note_input(path)
    return pa.OSFile(os.fspath(path), "r")


def with_index(table: "pa.Table", place: str, first: int = 0, total: int | None = None) -> "pa.Table":
    """The table with a data frame's named index as a column. pandas keeps an evenly spaced one only in metadata.

    The table may be the rows from `first` on of a frame that has `total`.
    """
    import pyarrow as pa

    try:
        indexes = (table.schema.pandas_metadata or {}).get("index_columns", [])
        named = [index for index in indexes if isinstance(index, dict) and index["name"] is not None]
        ranges = {str(index["name"]): range(index["start"], index["stop"], index["step"]) for index in named}
    except (AttributeError, KeyError, TypeError, ValueError):
        raise InputError(f"{place}: the metadata that pandas wrote is damaged") from None
    for name, whole in ranges.items():
        values = whole[first : first + len(table)]
        if len(whole) != (len(table) if total is None else total):
            raise InputError(f"{place}: the index {name!r} no longer fits the rows; make it a column with reset_index")
        if name not in table.column_names or table[name].to_pylist() != list(values):  # set_index(drop=False)
            table = table.append_column(name, pa.array(values, pa.int64()))
    if repeated := [name for name, count in Counter(table.column_names).items() if count > 1]:
        raise InputError(f"{place}: the column {repeated[0]!r} is given twice")
    levels = [name for name in table.column_names if name.startswith("__index_level_") and name != ROW_LABEL]
    return table.drop_columns(levels).replace_schema_metadata(None)


def without_row_labels(table: "pa.Table") -> "pa.Table":
    """The table without the column in which pandas numbers its rows."""
    return table.select([name for name in table.column_names if name != ROW_LABEL])


def _in_blocks(path: StrPath, runs: Iterable[Run | None]) -> Iterator[Sheet | None]:
    import pyarrow as pa

    batches: list[pa.RecordBatch] = []
    lines: list[int] = []
    for run in runs:
        if run is None:
            yield None
            return
        numbers, batch = run
        if lines and (len(lines) >= BLOCK_ROWS or batch.schema != batches[-1].schema):
            yield Sheet(path, pa.Table.from_batches(batches), _compact(lines))
            batches, lines = [], []
        batches.append(batch)
        lines += numbers
    if lines:
        yield Sheet(path, pa.Table.from_batches(batches), _compact(lines))


def _json_runs(path: StrPath, names: Collection[str]) -> Iterator[Run | None]:
    numbered = filter(lambda pair: not pair[1].isspace(), enumerate(read_lines(path, MAX_JSON_LINE), 1))
    known = set(map(fold, names))
    while pairs := list(itertools.islice(numbered, _CHUNK_ROWS)):
        numbers, lines = zip(*pairs, strict=True)
        batch = _flat_objects(lines, known)
        yield None if batch is None else (list(numbers), batch)


def _flat_objects(lines: Sequence[str], known: Collection[str]) -> "pa.RecordBatch | None":
    """The columns of lines that each hold one flat object, unless Arrow might read them otherwise than Python."""
    import pyarrow as pa
    from pyarrow import json

    text = "".join(lines).strip().encode()
    if b"[" in text or text.count(b"{") != len(lines) or text.count(b"}\n{") != len(lines) - 1:
        return None
    try:
        table = json.read_json(io.BytesIO(text), json.ReadOptions(use_threads=False, block_size=len(text) + 1))
    except (pa.ArrowInvalid, OverflowError):
        return None
    # Arrow makes a float of a long integer, and a time of a word that looks like a date.
    is_exact = all(
        column.type in (pa.int64(), pa.bool_(), pa.string()) for column in table.schema if fold(column.name) in known
    )
    return table.to_batches()[0] if is_exact and len(table) == len(lines) else None


def _csv_runs(path: StrPath, names: Collection[str]) -> Iterator[Run | None]:
    """Columns of trimmed text. None stands for a stray cell."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc

    header, text = open_csv(path, names)
    width = len(header.cells)
    for numbers, cells in _chunks(path, header, text):
        if cells is None:
            yield None
            return
        trimmed: Any = pc.utf8_trim_whitespace(cells)
        is_filled: Any = pc.binary_length(trimmed).cast(pa.bool_())
        filled = is_filled.to_numpy(zero_copy_only=False).reshape(-1, width)
        if filled[:, [not name for name in header.cells]].any():  # a cell under no column name
            yield None
            return
        rows = np.flatnonzero(filled.any(axis=1))  # empty rows are left out
        values = trimmed if filled.all() else pc.if_else(is_filled, trimmed, pa.nulls(1, pa.string())[0])
        columns = {name: values.take(rows * width + index) for index, name in enumerate(header.cells) if name}
        yield numbers if len(rows) == len(numbers) else [numbers[row] for row in rows], pa.record_batch(columns)


def _compact(lines: list[int]) -> Sequence[int]:
    """Ascending numbers in little memory, since they outlive their block."""
    span = range(lines[0], lines[-1] + 1)
    return span if len(span) == len(lines) else array("l", lines)


def _chunks(path: StrPath, header: SplitLine, text: Iterator[str]) -> Iterator[tuple[list[int], Any]]:
    """Runs of rows: their lines, and their cells end to end, or None if one has more cells than the header."""
    import pyarrow as pa
    import pyarrow.compute as pc

    width = len(header.cells)
    above = header.line
    while lines := list(itertools.islice(text, _CHUNK_ROWS)):  # full rows with no quotation mark need no parser
        split: Any = pc.split_pattern(pa.array(lines, pa.string()), header.separator)
        if '"' in "".join(lines) or pc.list_value_length(split).unique().to_pylist() != [width]:
            break
        yield list(range(above + 1, above + len(lines) + 1)), split.flatten()
        above += len(lines)
    rows = parse_rows(path, header, itertools.chain(lines, text), above)
    while True:
        numbers: list[int] = []
        cells: list[str] = []
        for line, row in itertools.islice(rows, _CHUNK_ROWS):
            if any(row[width:]):
                yield numbers, None
                return
            numbers.append(line)
            cells += row if len(row) == width else (row + [""] * width)[:width]
        if not numbers:
            return
        yield numbers, pa.array(cells, pa.string())
