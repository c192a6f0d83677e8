"""Verifies a file of tilings, whose rows may bring their own problems and chips."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tilesat.core.chips import ChipChoice, changed
from tilesat.core.chips import chip as chip_named
from tilesat.core.io.files import StrPath
from tilesat.core.io.read import is_sheet, read_rows
from tilesat.core.io.sheets import read_sheets
from tilesat.core.limits import check_range
from tilesat.core.loading import CalibrationChoice, OperatorChoice
from tilesat.core.request import Chips, Request
from tilesat.core.rows import RowReader
from tilesat.core.space import Space
from tilesat.core.verdict_table import Verdicts, verify_rows, verify_table, without_remarks
from tilesat.schemas.errors import InputError
from tilesat.schemas.names import fold
from tilesat.schemas.rows import Row
from tilesat.solver import DEFAULT_SECONDS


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
    request = Request.of(op, problem, chip=chip, calibration=calibration).loaded()
    if word_offset is not None:
        check_range("the offset", word_offset, 0, math.inf)
    if path is None:
        space = request.space()
        tilings = space.own_tilings()
        return verify_table(space, tilings, lambda row: f"config {row + 1}", time_limit)
    operator = request.operator
    rows = operator.dialect.read_dump(operator, path if isinstance(path, bytes) else Path(path), word_offset)
    if rows is not None:
        return _verify_own_problems(request, "the data" if isinstance(path, bytes) else path, rows, time_limit)
    if isinstance(path, bytes) or word_offset is not None:
        raise InputError(f"this is no tiling data of {operator.name} as words or bytes; give its fields as name=value")
    rows = operator.dialect.read_vendor_file(operator, Path(path))
    if rows is None:
        reader = RowReader(operator)
        names = reader.names if is_sheet(path) else []
        verdicts = _verify_plain_sheet(request, path, reader, time_limit) if names else None
        if verdicts is not None:
            return verdicts
        rows = [row for place, cells in read_rows(path, names) for row in reader.rows(place, cells)]
    return _verify_own_problems(request, path, rows, time_limit)


def _verify_plain_sheet(request: Request, path: StrPath, reader: RowReader, seconds: float) -> Verdicts | None:
    """The quick way, by columns, for a sheet with only tiling fields and no empty cell. None for any other."""
    space, parts = functools.cache(request.space), []
    for sheet in read_sheets(path, reader.names):
        if sheet is None:
            return None
        table = without_remarks(sheet.table, set(map(fold, reader.names)))
        has_only_fields = set(map(fold, table.column_names)) <= set(map(fold, reader.fields))
        has_empty_cells = any(column.null_count for column in table.columns)
        if not has_only_fields or has_empty_cells or table.num_columns == 0:
            return None
        parts.append(verify_table(space(), table, sheet.place, seconds))
    return Verdicts.joined(parts) if parts else None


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
