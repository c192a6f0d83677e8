"""A batch's results as a flat table or as a C++ header."""

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tilesat.core.io.code import cpp_string, cpp_type, cpp_value, identifiers
from tilesat.core.io.files import StrPath, replacing
from tilesat.schemas.batch import BatchRow, ProfileRanking
from tilesat.schemas.errors import InputError
from tilesat.schemas.terms import Tiling

TABLES = (".csv", ".parquet")
HEADERS = (".h", ".hpp")
_MEASURED = ("measured_us", "cost_error", "saving_us")
_ROWS_AT_ONCE = 2**10


def as_words(values: Mapping[str, Any]) -> str:
    """Names and values as a command takes them."""
    return " ".join(f"{name}={_word(value)}" for name, value in values.items() if value not in (None, [], {}))


def _word(value: Any) -> str:
    if isinstance(value, list) and not any(isinstance(item, list | dict) for item in value):
        return ",".join(map(_word, value))
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def overview(row: BatchRow) -> dict[str, Any]:
    """A result as one flat record: its best tiling and that tiling's cost."""
    best = row.solutions[0] if row.solutions else None
    cost = best.cost if best else None
    return {
        "name": row.label,
        "op": row.op,
        "chip": row.chip,
        "count": row.count,
        "status": str(row.status),
        "cycles": cost.cycles if cost else None,
        "time_us": cost.time_us if cost else None,
        "bound_by": cost.bound_by if cost else None,
        "problem": as_words(row.tiled_problem),
        "tiling": as_words(best.tiling) if best else None,
        "error": row.fault,
    }


def check_export(path: StrPath) -> None:
    """Refuses a file name whose suffix names no form of export."""
    if Path(path).suffix.lower() not in (*TABLES, *HEADERS):
        raise InputError(f"cannot export to {path}: end its name in one of {', '.join((*TABLES, *HEADERS))}")


def export_layers(path: StrPath, rows: Iterable[BatchRow], ranking: ProfileRanking | None = None) -> None:
    """Writes a table or a header, by the path's suffix. A header goes through `rows` more than once.

    A profile's table is in the order of its `ranking`, and has its figures too.
    """
    check_export(path)
    if Path(path).suffix.lower() in TABLES:
        _write_table(
            path, _ranked(rows, ranking) if ranking else map(_table_record, rows), _MEASURED if ranking else ()
        )
    else:
        with replacing(path) as file:
            file.writelines(f"{line}\n".encode() for line in _header(Path(path).stem, rows))


def _ranked(rows: Iterable[BatchRow], ranking: ProfileRanking) -> Iterator[dict[str, Any]]:
    records = {row.row: _table_record(row) for row in rows}
    for kernel in ranking.kernels:
        yield records.pop(kernel.row) | kernel.model_dump(include=set(_MEASURED))
    yield from records.values()


def _write_table(path: StrPath, records: Iterator[dict[str, Any]], further: Iterable[str]) -> None:
    import pyarrow as pa

    from tilesat.core.io.write import write_table

    numbers = {"count": pa.int64(), "cycles": pa.int64(), "time_us": pa.float64()}
    columns: dict[str, Any] = {name: numbers.get(name, pa.string()) for name in overview(BatchRow.failed(""))}
    schema = pa.schema(columns | dict.fromkeys(further, pa.float64()))

    def batches() -> Iterator[pa.RecordBatch]:
        while chunk := list(itertools.islice(records, _ROWS_AT_ONCE)):
            yield pa.RecordBatch.from_pylist(chunk, schema)

    write_table(path, schema, batches())


def _table_record(row: BatchRow) -> dict[str, Any]:
    record = overview(row)
    if (record["cycles"] or 0) >= 2**63:  # too large for the column
        record["cycles"] = None
    return record


def _layout(row: BatchRow) -> tuple[str, ...]:
    """The operator and its fields. Rows that agree in these share a struct."""
    return (row.op, *row.solutions[0].tiling)


def _header(title: str, rows: Iterable[BatchRow]) -> Iterator[str]:
    """The lines of a C++ header: one array for each operator, since each has its own fields."""
    examples = {_layout(row): row.solutions[0].tiling for row in rows if not row.fault}
    stems = identifiers(layout[0] for layout in examples)
    (namespace,) = identifiers([f"tilesat_{title}"])
    yield from ["// Tilings found by tilesat.", "#pragma once", "", f"namespace {namespace} {{"]
    for row in rows:
        if row.fault:
            yield f"// No tiling for {cpp_string(row.label)}."
    for (layout, example), stem in zip(examples.items(), stems, strict=True):
        yield from _struct(f"{stem}_layer", example)
        yield f"static const {stem}_layer {stem}_layers[] = {{"
        for row in rows:
            if not row.fault and _layout(row) == layout:
                values = [row.label, row.chip or "", as_words(row.tiled_problem), *row.solutions[0].tiling.values()]
                yield f"    {{{', '.join(map(cpp_value, values))}}},"
        yield "};"
    yield from ["", f"}}  // namespace {namespace}"]


def _struct(name: str, example: Tiling) -> Iterator[str]:
    texts = ["name", "chip", "problem"]
    yield from ["", f"struct {name} {{"]
    for member in texts:
        yield f"    const char* {member};"
    for member, value in zip(identifiers(example, [*texts, name]), example.values(), strict=True):
        yield f"    {cpp_type(value)} {member};"
    yield from ["};", ""]
