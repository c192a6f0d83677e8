"""Verifies a file of tilings, whose rows may bring their own problems and chips."""

import functools
import itertools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilesat.core.chips import ChipChoice, changed
from tilesat.core.chips import chip as chip_named
from tilesat.core.io.files import StrPath
from tilesat.core.io.read import is_sheet, stream_rows
from tilesat.core.io.sheets import Sheet, read_sheets
from tilesat.core.io.text_lines import JSON_LINES
from tilesat.core.limits import check_range
from tilesat.core.loading import CalibrationChoice, OperatorChoice
from tilesat.core.request import Chips, Request
from tilesat.core.rows import RowReader
from tilesat.core.space import Space
from tilesat.core.verdict_table import Verdicts, verify_rows, verify_table, without_remarks
from tilesat.schemas.errors import InputError
from tilesat.schemas.names import fold
from tilesat.schemas.rows import Row
from tilesat.solver import DEFAULT_SECONDS, progress

if TYPE_CHECKING:
    import pyarrow as pa

_SHORT_BYTES = 2**17
BLOCK_ROWS = 2**15  # of a table that is read by rows, each of which may take 6 KiB


def verify_file(
    op: OperatorChoice | Request,
    path: StrPath | bytes | None = None,
    /,
    *,
    chip: Chips | None = None,
    calibration: CalibrationChoice | None = None,
    time_limit: float = DEFAULT_SECONDS,
    word_offset: int | None = None,
    **problem: Any,
) -> Verdicts:
    """Verifies each row of a CSV, JSON Lines or Parquet table, or of a vendor's file such as a tuning bank.

    With no `path`, it verifies the tilings that the operator's own source lists, as an autotuner's configs are.
    A row may state its own problem and chip. What is given here takes the place of what rows state. The arguments are
    those of `space`. `time_limit` applies to each row that must be completed or repaired.

    For `matmul`, the file may be a log or a dump of `TCubeTiling`, and `path` may be the bytes of one. `word_offset` is
    the 32-bit word at which that struct starts inside a larger one.
    """
    request = Request.of(op, problem, chip=chip, calibration=calibration)
    return Verdicts.joined(verify_blocks(request, path, time_limit=time_limit, word_offset=word_offset))


def verify_blocks(
    request: Request,
    path: StrPath | bytes | None = None,
    *,
    time_limit: float = DEFAULT_SECONDS,
    word_offset: int | None = None,
) -> Iterator[Verdicts]:
    """Does what `verify_file` does, a block of rows at a time, so that a table of any length takes the same memory."""
    request = request.loaded()
    if word_offset is not None:
        check_range("the offset", word_offset, 0, math.inf)
    if path is None:
        space = request.space()
        yield verify_table(space, space.own_tilings(), lambda row: f"config {row + 1}", time_limit)
        return
    operator = request.operator
    rows = operator.dialect.read_dump(operator, path if isinstance(path, bytes) else Path(path), word_offset)
    if rows is not None:
        yield _verify_own_problems(request, "the data" if isinstance(path, bytes) else path, rows, time_limit)
    elif isinstance(path, bytes) or word_offset is not None:
        raise InputError(f"this is no tiling data of {operator.name} as words or bytes; give its fields as name=value")
    elif (rows := operator.dialect.read_vendor_file(operator, Path(path))) is not None:
        yield _verify_own_problems(request, path, rows, time_limit)
    else:
        yield from _verify_table_file(request, path, time_limit)


def _verify_table_file(request: Request, path: StrPath, seconds: float) -> Iterator[Verdicts]:
    """Goes by columns, which is quick, until a block needs more care. From there on it goes by rows."""
    reader, space, done = RowReader(request.operator), functools.cache(request.space), 0
    if _is_worth_columns(path):
        for sheet in read_sheets(path, reader.names):
            if sheet is None or (table := _plain_columns(sheet, reader, space)) is None:
                break
            yield verify_table(space(), table, sheet.place, seconds)
            done += len(table)
            progress.report("verifying", done, None)
        else:
            if done:
                return
    records = itertools.islice(stream_rows(path, reader.names if is_sheet(path) else []), done, None)
    rows = (row for place, cells in records for row in reader.rows(place, cells))
    while block := list(itertools.islice(rows, BLOCK_ROWS)):
        done += len(block)
        yield _verify_own_problems(request, path, block, seconds)
        block.clear()  # before the next is read
    if not done:
        raise InputError(f"{path} holds no tilings")


def _is_worth_columns(path: StrPath) -> bool:
    """A short text is read by rows sooner than Arrow is imported, and a pipe could not be read a second time."""
    suffix = Path(path).suffix.lower()
    if not (is_sheet(path) or suffix in JSON_LINES) or not os.path.isfile(path):  # noqa: PTH113 (Path's may raise)
        return False
    return suffix == ".parquet" or Path(path).stat().st_size > _SHORT_BYTES


def _plain_columns(sheet: Sheet, reader: RowReader, space: Callable[[], Space]) -> "pa.Table | None":
    """The sheet without its remarks, if it then has only tiling fields and no empty cell."""
    table = without_remarks(sheet.table, set(map(fold, reader.names)))
    others = set(map(fold, table.column_names)) - set(map(fold, reader.fields))
    if others and others.isdisjoint(map(fold, reader.names)):  # this problem may have fields that the example lacks
        with suppress(InputError):
            others -= set(map(fold, space().fields))
    has_empty_cells = any(column.null_count for column in table.columns)
    return None if others or has_empty_cells or table.num_columns == 0 else table


def _verify_own_problems(request: Request, path: StrPath, rows: Sequence[Row], seconds: float) -> Verdicts:
    def space_of(row: Row) -> Space:
        return request.for_row(row.problem, _own_chip(row)).space()

    if not rows:
        raise InputError(f"{path} holds no tilings")
    return verify_rows(request.operator.name, rows, space_of, seconds)


def _own_chip(row: Row) -> ChipChoice | None:
    """The row's chip, with the figures that its file states."""
    if not row.chip_figures or not row.chip:
        return row.chip
    stock = chip_named(row.chip)
    return changed(stock, {name: value for name, value in row.chip_figures.items() if getattr(stock, name) != value})
