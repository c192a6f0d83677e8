"""Tables as Arrow columns: Parquet files, data frames, and the quick way through a large CSV."""

import itertools
import os
import re
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tilesat.core.io.csv_text import ROW_LABEL, SplitLine, open_csv, parse_rows
from tilesat.core.io.files import StrPath, read_bytes
from tilesat.core.io.text_lines import MAX_TABLE_BYTES, check_size
from tilesat.schemas.errors import InputError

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


def read_sheets(path: StrPath, names: Collection[str]) -> Iterator[Sheet | None]:
    """The table in blocks, in which an empty cell is null. None says that it must be read with care, by `read_rows`."""
    if not os.path.isfile(path):  # noqa: PTH113 (a pipe cannot be read again, and Path's test may raise)
        yield None
        return
    for sheet in read_parquet(path) if Path(path).suffix.lower() == ".parquet" else _read_csv(path, names):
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
        file = parquet.ParquetFile(pa.BufferReader(read_bytes(path, MAX_TABLE_BYTES)))
        total, first = file.metadata.num_rows, 0
        if total > MAX_TABLE_ROWS:
            raise InputError(f"{path} has more than the limit of {MAX_TABLE_ROWS} rows")
        metadata: Any = file.schema_arrow.metadata
        for batch in file.iter_batches(BLOCK_ROWS):
            table = pa.table(batch).replace_schema_metadata(metadata)
            yield Sheet(path, with_index(table, str(path), first, total), range(first + 1, first + len(table) + 1))
            first += len(table)
    except MemoryError:  # Arrow's is an ArrowException too, but no fault of the file
        raise
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"cannot read {path}: {str(error)[:200]}") from None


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


def _read_csv(path: StrPath, names: Collection[str]) -> Iterator[Sheet | None]:
    """A CSV as blocks of columns of trimmed text. None stands for a stray cell."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc

    check_size(path)
    header, text = open_csv(path, names)
    width = len(header.cells)
    batches: list[pa.RecordBatch] = []
    lines: list[int] = []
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
        batches.append(pa.record_batch(columns))
        lines += numbers if len(rows) == len(numbers) else [numbers[row] for row in rows]
        if len(lines) >= BLOCK_ROWS:
            yield Sheet(path, pa.Table.from_batches(batches), _compact(lines))
            batches, lines = [], []
    if lines:
        yield Sheet(path, pa.Table.from_batches(batches), _compact(lines))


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
