"""Reads a table of problems a line at a time. A line that cannot be read spoils only its own row."""

import csv
import itertools
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TextIO

from tilesat.formats.files import MIB, StrPath
from tilesat.formats.tables import find_header, is_sheet, read_json, read_rows
from tilesat.schemas.batch import Layer
from tilesat.schemas.errors import InputError

MAX_LINE = MIB


def read_layers(path: StrPath, names: Collection[str]) -> Iterator[Layer]:
    """The rows of a CSV, JSON Lines, JSON or Parquet file. A CSV's header is its line with the most of `names`."""
    if Path(path).suffix.lower() in (".parquet", ".json"):
        yield from itertools.starmap(Layer, read_rows(path, names))
        return
    is_csv = is_sheet(path)
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            yield from _csv_layers(path, file, names) if is_csv else _json_layers(path, file)
    except UnicodeDecodeError:
        raise InputError(f"{path}: this is not UTF-8 text; save the file as UTF-8") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None


def _lines(path: StrPath, file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
        if len(line) > MAX_LINE:
            raise InputError(f"{path}:{number}: the line is longer than the limit of {MAX_LINE // MIB} MiB")
        yield line


def _json_layers(path: StrPath, file: TextIO) -> Iterator[Layer]:
    for number, line in enumerate(_lines(path, file), 1):
        if not line.strip():
            continue
        place = f"{path}:{number}"
        try:
            cells = read_json(line.rstrip(), place, None)
            if not isinstance(cells, dict):
                raise InputError(f"{place}: expected an object of names and values, not {line.strip()[:40]!r}")
        except InputError as error:
            yield Layer(place, error=str(error).removeprefix(f"{place}: "))
        else:
            yield Layer(place, {name: value for name, value in cells.items() if value is not None})


def _csv_layers(path: StrPath, file: TextIO, names: Collection[str]) -> Iterator[Layer]:
    try:
        header_line, delimiter, header = find_header(path, file.read(MIB), names)
    except csv.Error as error:
        raise InputError(f"cannot read {path}: {error}") from None
    if repeated := [name for index, name in enumerate(header) if name and name in header[:index]]:
        raise InputError(f"{path}:{header_line}: the column {repeated[0]!r} is given twice")
    file.seek(0)
    rows = csv.reader(
        itertools.islice(_lines(path, file), header_line, None), delimiter=delimiter, skipinitialspace=True
    )
    line = header_line + 1
    try:
        for row in rows:
            if layer := _csv_layer(f"{path}:{line}", header, [cell.strip() for cell in row]):
                yield layer
            line = header_line + rows.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}:{line}: {error}; is a quotation mark left open?") from None


def _csv_layer(place: str, header: list[str], row: list[str]) -> Layer | None:
    filled = [(index, name, cell) for index, (name, cell) in enumerate(itertools.zip_longest(header, row)) if cell]
    cells = {name: cell for _, name, cell in filled if name}
    if stray := [cell for index, name, cell in filled if index and not name]:  # an unnamed first column numbers rows
        return Layer(place, cells, error=f'the cell {stray[0][:40]!r} is under no column name; quote a list: "1,1"')
    return Layer(place, cells) if cells else None
