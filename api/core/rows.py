"""Reads the cells of a table as `Row`s: each has a tiling, and perhaps its own problem, chip and time."""

import difflib
import functools
import math
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from tilesat.core.io.read import PlacedCells
from tilesat.core.loading import instantiate
from tilesat.core.operator import Instance, Operator
from tilesat.schemas.batch import BatchRow
from tilesat.schemas.errors import InputError
from tilesat.schemas.names import fold
from tilesat.schemas.results import Verdict
from tilesat.schemas.rows import REMARKS, Row

_PARTS = ("op", "chip", "problem", "tiling", "solutions", "variant")
_RESULT_KEYS = frozenset({*BatchRow.model_fields, *Verdict.model_fields, "rows"}) - {*_PARTS}
_TYPO_LIKENESS = 0.8

MICROSECONDS = {"ns": 1e-3, "us": 1.0, "ms": 1e3, "s": 1e6}
TIME_COLUMNS = {f"time{unit}": scale for unit, scale in MICROSECONDS.items()} | {"us": 1.0, "ms": 1e3}
_NO_TIME = frozenset(["", "nan", "inf", "null", "none", "na", "n/a", "#n/a", "fail", "failed", "error", "timeout"])
_DECIMAL_COMMA = re.compile(r"0,\d+|\d+,(?!\d{3}$)\d+")  # 1,234 could be either a thousand or one
_LEAST_US, _MOST_US = 1e-6, 1e15


def is_remark(name: str, own: Collection[str]) -> bool:
    """Whether no model reads this column. `own` has the folded names of the operator's fields."""
    return fold(name) in REMARKS and fold(name) not in own


def _joined(place: str, inside: Mapping[str, Any], beside: Mapping[str, Any]) -> dict[str, Any]:
    """An object with the keys that stand beside it. A name in both places must have one value."""
    spellings = {fold(name): name for name in inside}
    whole = dict(inside)
    for name, value in beside.items():
        own = name if name in inside else spellings.get(fold(name), name)
        if own in whole and whole[own] != value and str(whole[own]).lower() != str(value).lower():
            raise InputError(f"{place}: {name} is given twice, as {str(whole[own])[:40]} and as {str(value)[:40]}")
        whole.setdefault(own, value)
    return whole


def _object(place: str, parts: Mapping[str, Any], part: str) -> Mapping[str, Any]:
    value = parts.get(part, {})
    if not isinstance(value, Mapping):
        raise InputError(f"{place}: {part} must be an object of names and values, not {str(value)[:40]!r}")
    return value


def _stated(row: Mapping[str, Any]) -> dict[str, Any]:
    """The row without what tilesat itself wrote beside a problem and a tiling."""
    ours: Collection[str] = ()
    if "footprints" in row:  # every result has this key
        ours = _RESULT_KEYS
    elif str(row.get("format")).startswith("tilesat-"):
        ours = {"format"}
    return {name: value for name, value in row.items() if name not in ours}


def _declared(problem: Mapping[str, Any]) -> tuple[str, ...]:
    """The names that a problem declares itself, as a kernel does its sizes and blocks."""
    return tuple(str(name) for part in problem.values() if isinstance(part, Mapping) for name in part)


class RowReader:
    """Sorts the keys of rows into an operator's problem and tiling. `others` are read by the caller."""

    def __init__(self, operator: Operator, others: Iterable[str] = ()) -> None:
        self._operator = operator
        self._dialect = operator.dialect
        self._others = tuple(others)
        self._columns = operator.dialect.columns(operator)
        self._in_problem = set(map(fold, self._columns[0] if self._columns else operator.problem.model_fields))
        self._parts: dict[tuple[str, tuple[str, ...], bool], str | None] = {}

    @functools.cached_property
    def _example(self) -> Instance:
        return instantiate(self._operator, self._operator.example)

    @functools.cached_property
    def fields(self) -> list[str]:
        """The tiling's fields. Another problem than the operator's example may have more."""
        return self._columns[1] if self._columns else list(self._example.model.fields)

    @property
    def names(self) -> list[str]:
        """The columns that a model reads."""
        return [*self.fields, *self._operator.problem.model_fields, *_declared(self._operator.example)]

    def rows(self, place: str, row: Mapping[str, Any]) -> list[Row]:
        """The `Row` that these cells state, or one for each solution of what `solve --json` prints."""
        if (vendors := self._dialect.read_vendor_row(self._operator, place, row)) is not None:
            return vendors
        parts: dict[str, Any] = {}
        cells: dict[str, Any] = {}
        for name, value in _stated(row).items():
            if fold(name) in parts:
                raise InputError(f"{place}: {fold(name)} is given twice")
            is_problem_field = fold(name) == "variant" and not isinstance(value, Mapping)
            if fold(name) in _PARTS and not is_problem_field:
                parts[fold(name)] = value
            else:
                cells[name] = value
        if fold(str(parts.get("op", self._operator.name))) != fold(self._operator.name):
            return [Row(place, unsupported=f"the row is for {str(parts['op'])[:60]!r}, not {self._operator.name}")]
        if "solutions" not in parts:
            return [self._row(place, parts, cells)]
        solutions = parts["solutions"]
        if "tiling" in parts or not isinstance(solutions, list) or not all(isinstance(s, Mapping) for s in solutions):
            raise InputError(f"{place}: give either a tiling, or solutions as a list of objects that each hold one")
        if not solutions:
            return [Row(place, unsupported="the result holds no solution")]
        return [
            self._row(
                f"{place}: solution {rank}" if len(solutions) > 1 else place,
                parts | {"tiling": solution.get("tiling"), "variant": solution.get("variant") or {}},
                cells,
            )
            for rank, solution in enumerate(solutions, 1)
        ]

    def problem(self, place: str, inside: Mapping[str, Any], cells: Mapping[str, Any]) -> dict[str, Any]:
        """A `problem` object with those of the keys beside it that belong to it."""
        beside = {}
        for name, value in _stated(cells).items():
            if fold(name) in self._in_problem or self._is_problem_word(name, value, inside):
                beside[name] = value
            elif fold(name) not in REMARKS:
                self._refuse_misspelt(place, name, _declared(inside))
        return _joined(place, inside, beside)

    def _row(self, place: str, parts: Mapping[str, Any], cells: Mapping[str, Any]) -> Row:
        problem, tiling, variant = (_object(place, parts, part) for part in ("problem", "tiling", "variant"))
        beside: dict[str, dict[str, Any]] = {"problem": {}, "tiling": {}, "remark": {}}
        for name, value in cells.items():
            # In a flat row any other column is a field: a misspelt one, if ignored, would be completed and could pass.
            part = self._part(place, name, value, problem, "tiling" in parts) or "tiling"
            beside[part][name] = value
        tiling = _joined(place, tiling, beside["tiling"]) if tiling else beside["tiling"]
        if not tiling:
            raise InputError(f"{place}: the row gives no tiling field")
        problem = _joined(place, problem, beside["problem"]) | dict(variant)
        return Row(place, tiling, problem, str(parts["chip"]) if "chip" in parts else None)

    def _part(self, place: str, name: str, value: Any, problem: Mapping[str, Any], is_nested: bool) -> str | None:
        """The part of a row that a key belongs to. Beside a `tiling`, one that resembles no name is a remark."""
        if fold(name) in self._in_problem:  # but a kernel's block may be LOOPS, beside the problem's `loops`
            return "problem" if name in self._operator.problem.model_fields or name not in self.fields else "tiling"
        declared = _declared(problem)
        key = (name, declared, is_nested)
        if key not in self._parts:
            part = self._known_part(name, value, problem, declared)
            if part is None and is_nested:
                self._refuse_misspelt(place, name, [*declared, *self.fields, "chip", "problem", "variant"])
                part = "remark"
            self._parts[key] = part
        return self._parts[key]

    def _known_part(self, name: str, value: Any, problem: Mapping[str, Any], declared: Iterable[str]) -> str | None:
        if name in self.fields:
            return "tiling"
        if self._is_problem_word(name, value, problem):
            return "problem"
        if fold(name) in map(fold, [*self.fields, *declared]):
            return "tiling"
        if fold(name) in REMARKS:
            return "remark"
        if self._columns:
            return None
        try:  # a vendor's form, such as a whole shape, turns into other names
            flat = self._dialect.read_tiling(self._example, {name: value})
        except InputError:  # the dialect knows the name, and will say what is wrong with the value
            return "tiling"
        return "tiling" if flat and name not in flat else None

    def _is_problem_word(self, name: str, value: Any, problem: Mapping[str, Any]) -> bool:
        """Whether the dialect turns this key into a part of the problem, as it does a kernel's size."""
        objects = {key: part for key, part in problem.items() if isinstance(part, Mapping)}
        for tried in (value, 1):  # a bad value is reported later, and must not hide that the name is known
            try:
                return name not in self._dialect.read_problem(self._operator, {**objects, name: tried})
            except InputError:
                continue
        return False

    def _refuse_misspelt(self, place: str, name: str, more: Iterable[str]) -> None:
        names = [*self._operator.problem.model_fields, *_declared(self._operator.example), *self._others, *more]
        known = {fold(known): known for known in names}
        if near := difflib.get_close_matches(fold(name)[:80], known, 1, _TYPO_LIKENESS):
            raise InputError(
                f"{place}: unknown name {name[:80]!r}; did you mean {known[near[0]]!r}? If it is a remark, rename it"
            )


def read_timings(operator: Operator, rows: Iterable[PlacedCells]) -> list[Row]:
    """Reads rows that have a time. One whose time is left out, or is a word such as `failed`, is a failed run."""
    reader = RowReader(operator, ["time_us"])
    return [timing for place, row in rows for timing in _timings(operator, reader, place, row)]


def _timings(operator: Operator, reader: RowReader, place: str, row: Mapping[str, Any]) -> list[Row]:
    if (vendors := operator.dialect.read_vendor_row(operator, place, row)) is not None:
        return vendors
    own = set(map(fold, operator.problem.model_fields))
    columns = {name: fold(name).replace("µ", "u").replace("μ", "u").replace("(", "").strip(")") for name in row}
    times = [name for name, key in columns.items() if key in TIME_COLUMNS.keys() - own and row[name] is not None]
    if len(times) > 1:
        raise InputError(f"{place}: {times[0]} and {times[1]} both give the time; keep one")
    if unitless := [name for name, key in columns.items() if key == "time" and key not in own]:
        raise InputError(f"{place}: the column {unitless[0]!r} has no unit; name it time_us, time_ms or time_s")
    try:
        time_us = read_time(row[times[0]], TIME_COLUMNS[columns[times[0]]]) if times else None
    except InputError as error:
        raise InputError(f"{place}: {times[0]}: {error}") from None
    timed = TIME_COLUMNS.keys() - own
    timings = reader.rows(place, {name: row[name] for name, key in columns.items() if key not in timed})
    if times and len(timings) > 1:
        raise InputError(f"{place}: the row has one time for {len(timings)} tilings")
    failure = next((str(row[name]) for name, key in columns.items() if key == "error" and row[name]), None)
    if times and time_us is None and not failure:
        failure = str(row[times[0]])  # the word that stands in place of the time
    return [replace(timing, time_us=time_us, error=failure) for timing in timings]


def read_time(value: Any, scale: float = 1.0) -> float | None:
    """A time in microseconds, or None for a word that marks a failed run."""
    if value is None or (isinstance(value, str | float) and str(value).strip().lower() in _NO_TIME):
        return None
    if isinstance(value, str) and _DECIMAL_COMMA.fullmatch(value):
        value = value.replace(",", ".")
    try:
        time_us = math.nan if isinstance(value, bool) else float(value) * scale
    except (TypeError, ValueError, OverflowError):
        hint = "; write it with a decimal point and no thousands separator" if "," in str(value) else ""
        raise InputError(f"{str(value)[:40]!r} is not a time{hint}") from None
    if not _LEAST_US <= time_us <= _MOST_US:
        raise InputError(f"a time is a positive number, not {str(value)[:40]}; a failed run has none")
    return time_us
