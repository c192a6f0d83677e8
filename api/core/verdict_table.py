"""`Verdicts`: verifies many tilings at once, a column at a time."""

import bisect
import functools
import itertools
import json
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tilesat.core.io.files import StrPath
from tilesat.core.io.sheets import BLOCK_ROWS, with_index, without_row_labels
from tilesat.core.io.write import write_table
from tilesat.core.rows import is_remark
from tilesat.core.space_base import SpaceBase
from tilesat.schemas.errors import InputError, at_place
from tilesat.schemas.names import fold, resolve_keys
from tilesat.schemas.results import RowVerdict, TableVerdict, Verdict
from tilesat.schemas.rows import Row
from tilesat.schemas.terms import RuleKind, legality
from tilesat.solver import DEFAULT_SECONDS, progress
from tilesat.solver.fields import Field
from tilesat.solver.model import Rule
from tilesat.solver.queries.evaluation import evaluate_table, with_assumed

if TYPE_CHECKING:
    import pyarrow as pa

DETAILED_ROWS = 5
_NO_COST = -(2**63)
RowSource = Callable[[int], tuple[SpaceBase, dict[str, int]]]


class _Outcome(NamedTuple):
    legal: bool | None
    broken_rules: tuple[str, ...] = ()
    broken_conventions: tuple[str, ...] = ()
    unsupported: str | None = None


def _outcome(broken: Sequence[Rule]) -> _Outcome:
    legal = legality([rule.kind for rule in broken])
    faults = tuple(rule.name for rule in broken if rule.kind in (RuleKind.HARDWARE, RuleKind.KERNEL))
    conventions = tuple(rule.name for rule in broken if rule.kind == RuleKind.CONVENTION)
    gaps = "; ".join(rule.why for rule in broken if rule.kind == RuleKind.COVERAGE)
    return _Outcome(legal, faults, conventions, gaps if legal is None else None)


def _cost(cycles: Any) -> int | None:
    return None if cycles == _NO_COST else int(cycles)


def _across(starts: Sequence[int], functions: Sequence[Callable[[int], Any]], row: int) -> Any:
    """Asks the function of the block that holds the row. `starts` ends with the number of all rows."""
    row = range(starts[-1])[row]
    block = bisect.bisect_right(starts, row) - 1
    return functions[block](row - starts[block])


class Verdicts:
    """The verdict on each row of a table. Index it or iterate over it for a `RowVerdict`."""

    def __init__(self, op: str, count: int, place: Callable[[int], str], source: RowSource, seconds: float) -> None:
        self._op = op
        self._place = place
        self._source = source
        self._seconds = seconds
        self._outcomes: dict[_Outcome, int] = {}  # few are distinct, so each row holds only a number
        self._outcome_of = np.zeros(count, np.int32)
        self._cycles = np.full(count, _NO_COST, np.int64)  # Python's own integers, once one passes 64 bits
        self._compiler: str | None = None
        self._compiles: int | None = None
        self._notes: dict[str, None] = {}
        self._assumptions: dict[str, None] = {}  # notes on what the file could not state

    @staticmethod
    def joined(blocks: Iterable["Verdicts"]) -> "Verdicts":
        """The verdicts on the blocks of one table, in order. No row is held twice, if nothing else keeps the blocks."""
        starts, places, sources = [0], list[Callable[[int], str]](), list[RowSource]()
        whole = Verdicts(
            "", 0, functools.partial(_across, starts, places), functools.partial(_across, starts, sources), 0
        )
        outcomes, cycles, past_64_bits = [], array("q"), {}  # an array grows in place
        for block in blocks:
            numbers = np.array([whole._number(outcome) for outcome in block._outcomes])
            outcomes.append(numbers.astype(np.min_scalar_type(len(whole._outcomes)))[block._outcome_of])
            if block._cycles.dtype == object:
                past_64_bits[starts[-1]] = block._cycles
            cycles.frombytes(bytes(8 * len(block)) if starts[-1] in past_64_bits else block._cycles.tobytes())
            starts.append(len(cycles))
            places.append(block._place)
            sources.append(block._source)
            whole._take_over(block)
        whole._outcome_of = np.concatenate(outcomes)
        whole._cycles = np.frombuffer(cycles, np.int64).astype(object if past_64_bits else np.int64, copy=False)
        for start, exact in past_64_bits.items():
            whole._cycles[start : start + len(exact)] = exact
        return whole

    def _take_over(self, block: "Verdicts") -> None:
        """Takes what a block says of all its rows."""
        self._op, self._seconds = block._op, block._seconds
        self._compiler, self._compiles = block._compiler, block._compiles
        self._notes |= block._notes
        self._assumptions |= block._assumptions

    def __len__(self) -> int:
        return len(self._cycles)

    def __iter__(self) -> Iterator[RowVerdict]:
        return (RowVerdict(**row) for row in self.records())

    def __getitem__(self, row: int) -> RowVerdict:
        outcome: dict[str, Any] = list(self._outcomes)[self._outcome_of[row]]._asdict()
        return RowVerdict(place=self._place(range(len(self))[row]), cycles=_cost(self._cycles[row]), **outcome)

    def _repr_html_(self) -> str:
        from tilesat.schemas.notebook import MAX_ROWS, html_table

        return html_table([self[row].model_dump() for row in range(min(len(self), MAX_ROWS))], len(self))

    def records(self) -> Iterator[dict[str, Any]]:
        """Each row's verdict as a plain dict, which is quicker than a `RowVerdict`."""
        outcomes = [outcome._asdict() for outcome in self._outcomes]
        for row, (number, cycles) in enumerate(zip(self._outcome_of, self._cycles, strict=True)):
            yield {"place": self._place(row), **outcomes[number], "cycles": _cost(cycles)}

    def explain(self, row: int) -> Verdict:
        """The full verdict on one row, with its repair."""
        space, codes = self._source(row)
        verdict = space.verify_codes(codes, time_limit=self._seconds)
        return verdict.model_copy(update={"notes": [*verdict.notes, *self._assumptions]})

    def summary(self, detailed: int = DETAILED_ROWS, *, after: TableVerdict | None = None) -> TableVerdict:
        """The counts, with the full verdicts of the first illegal rows.

        For a block of `verify_blocks`, `after` is the summary of the blocks before it, which is then included.
        """
        empty = TableVerdict(op=self._op, legal=True, count=0, illegal=0, unsupported={}, broken={}, details={})
        earlier = after or empty
        totals = np.zeros(len(self._outcomes), np.int64)
        np.add.at(totals, self._outcome_of, 1)
        counts = {outcome: count for outcome, count in zip(self._outcomes, totals.tolist(), strict=True) if count}
        broken, warned, unsupported = Counter(earlier.broken), Counter(earlier.warned), Counter(earlier.unsupported)
        for outcome, count in counts.items():
            broken.update(dict.fromkeys(outcome.broken_rules, count))
            warned.update(dict.fromkeys(outcome.broken_conventions if outcome.legal else (), count))
            if outcome.unsupported:
                unsupported[outcome.unsupported] += count
        is_illegal = np.array([outcome.legal is False for outcome in self._outcomes], bool)
        illegal = earlier.illegal + int(totals[is_illegal].sum())
        firsts = itertools.islice(self._rows_with(is_illegal), max(detailed - len(earlier.details), 0))
        legal = earlier.legal
        if illegal:
            legal = False
        elif not all(outcome.legal for outcome in counts):
            legal = None
        notes = dict.fromkeys(earlier.notes or ()) | (self._notes if self._compiler else self._assumptions)
        return TableVerdict(
            op=self._op,
            legal=legal,
            count=earlier.count + len(self),
            illegal=illegal,
            unsupported=dict(unsupported),
            broken=dict(broken.most_common()),
            details=earlier.details | {self._place(row): self.explain(row) for row in firsts},
            footprints="compiled" if self._compiler else None,
            compiler=self._compiler,
            compiles=self._compiles,
            warned=dict(warned) if self._compiler else None,
            notes=list(notes) if self._compiler or notes else None,
        )

    def _rows_with(self, is_wanted: np.ndarray) -> Iterator[int]:
        """The rows whose outcome is marked."""
        for start in range(0, len(self), BLOCK_ROWS):
            yield from (start + np.flatnonzero(is_wanted[self._outcome_of[start : start + BLOCK_ROWS]])).tolist()

    def to_arrow(self) -> "pa.Table":
        """One row per verdict. Rule names are joined by spaces, and cycles past 64 bits are left empty."""
        return self._table(slice(None))

    def _table(self, rows: slice) -> "pa.Table":
        import pyarrow as pa

        outcomes, cycles = list(self._outcomes), self._cycles[rows]

        def spread(values: list[Any], kind: Any) -> Any:
            return pa.array(values, kind).take(self._outcome_of[rows])

        is_shown = (cycles > _NO_COST) & (cycles < 2**63)
        columns = {
            "place": pa.array(map(self._place, range(len(self))[rows]), pa.string()),
            "legal": spread([outcome.legal for outcome in outcomes], pa.bool_()),
            "broken_rules": spread([" ".join(outcome.broken_rules) for outcome in outcomes], pa.string()),
            "broken_conventions": spread([" ".join(outcome.broken_conventions) for outcome in outcomes], pa.string()),
            "cycles": pa.array(np.where(is_shown, cycles, 0).astype(np.int64), mask=~is_shown),
            "unsupported": spread([outcome.unsupported for outcome in outcomes], pa.string()),
        }
        return pa.table(columns)

    def write(self, path: StrPath) -> int:
        """Writes the table of `to_arrow` as `.csv`, `.jsonl` or `.parquet`, and returns the number of rows."""
        return self.write_all([self], path)

    @staticmethod
    def write_all(blocks: Iterable["Verdicts"], path: StrPath) -> int:
        """Writes the blocks of `verify_blocks` as one such table, each as it comes."""
        rest = iter(blocks)
        first = next(rest)
        schema = first._table(slice(0)).schema
        tables = (
            block._table(slice(start, start + BLOCK_ROWS))
            for block in itertools.chain([first], rest)
            for start in range(0, len(block), BLOCK_ROWS)
        )
        return write_table(path, schema, (batch for table in tables for batch in table.to_batches()))

    def _set_cycles(self, rows: Any, cycles: np.ndarray) -> None:
        if cycles.dtype == object and np.any((cycles < _NO_COST) | (cycles >= 2**63)):
            self._cycles = self._cycles.astype(object, copy=False)
        self._cycles[rows] = cycles

    def _number(self, outcome: _Outcome) -> int:
        return self._outcomes.setdefault(outcome, len(self._outcomes))

    def _evaluate(self, space: SpaceBase, rows: np.ndarray, given: Mapping[str, np.ndarray]) -> None:
        """Records the verdicts on rows that give the same fields."""
        rules = space.verdict_rules()
        assumed = with_assumed(space.model, {})  # one that reads other fields is left to each row
        columns = {name: np.full(len(rows), code) for name, code in assumed.items()} | dict(given)
        if not space.is_judged_by_model or not space.model.is_settled_by(columns, rules):
            self._complete_each(space, rows, given)
            return
        evaluated = evaluate_table(space.model, rules, columns, len(rows))
        self._set_cycles(rows[evaluated.priced], evaluated.cycles[evaluated.priced])
        numbers = [self._number(_outcome(list(itertools.compress(rules, pattern)))) for pattern in evaluated.patterns]
        self._outcome_of[rows] = np.array(numbers)[evaluated.pattern_of]
        if space.model.yielding - given.keys():  # another value than the assumed one may make a row legal
            again = np.array([not outcome.legal for outcome in self._outcomes])[self._outcome_of[rows]]
            self._complete_each(space, rows[again], {name: column[again] for name, column in given.items()})

    def _complete_each(self, space: SpaceBase, rows: np.ndarray, columns: Mapping[str, np.ndarray]) -> None:
        tilings = [{name: int(column[index]) for name, column in columns.items()} for index in range(len(rows))]
        for row, verdict in zip(rows, space.verify_each(tilings, self._seconds), strict=True):
            progress.report("verifying", row, len(self))
            faults, warnings = (tuple(found.rule for found in kind) for kind in (verdict.violations, verdict.warnings))
            gaps = "; ".join(gap.message for gap in verdict.uncovered) if verdict.legal is None else None
            self._outcome_of[row] = self._number(_Outcome(verdict.legal, faults, warnings, gaps))
            self._set_cycles([row], np.array([verdict.cost.cycles if verdict.cost else _NO_COST], object))
            self._compiler, self._compiles = verdict.compiler, verdict.compiles
        if self._compiler:
            self._notes |= dict.fromkeys(space.subject()["notes"])


def verify_table(
    space: SpaceBase, table: Any, place: Callable[[int], str] = "row {}".format, seconds: float = DEFAULT_SECONDS
) -> Verdicts:
    """Verifies tilings of one space. `place` names a row by its number."""
    import pyarrow as pa

    fields = space.model.fields
    own = set(map(fold, fields))
    if isinstance(table, list) and all(isinstance(row, Mapping) for row in table):  # as `sample` gives
        rows = [_row_of(place(number), cells, own) for number, cells in enumerate(table)]
        return verify_rows(space.instance.operator.name, rows, lambda _: space, seconds)
    try:
        table = pa.table(table)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"a table of tilings has one column of values per field: {error}") from None
    table = without_remarks(without_row_labels(with_index(table, "the table")), own)
    if len(table) > BLOCK_ROWS:
        return Verdicts.joined(
            verify_table(space, table.slice(start, BLOCK_ROWS), functools.partial(_from, start, place), seconds)
            for start in range(0, len(table), BLOCK_ROWS)
        )
    has_gaps = any(column.null_count for column in table.columns) or (fields and not table.num_columns)
    if has_gaps or not space.is_judged_by_model:
        return verify_table(space, table.to_pylist(), place, seconds)
    columns = dict(zip(table.column_names, table.columns, strict=True))
    named = resolve_keys("tiling field", columns, [*fields, *space.model.ignored])
    codes = {name: _encode(fields[name], column, place) for name, column in named.items() if name in fields}
    verdicts = Verdicts(
        space.instance.operator.name,
        len(table),
        place,
        lambda row: (space, {name: int(values[numbers[row]]) for name, (values, numbers) in codes.items()}),
        seconds,
    )
    if len(table):
        verdicts._evaluate(space, np.arange(len(table)), {name: values[at] for name, (values, at) in codes.items()})
    return verdicts


def _from(start: int, place: Callable[[int], str], row: int) -> str:
    return place(start + row)


def _row_of(place: str, cells: Mapping[str, Any], own: Collection[str]) -> Row:
    tiling = {name: value for name, value in cells.items() if value is not None and not is_remark(str(name), own)}
    if own and not tiling:
        raise InputError(f"{place}: the row gives no tiling field")
    return Row(place, tiling)


def without_remarks(table: "pa.Table", own: Collection[str]) -> "pa.Table":
    """The table without the columns that no model reads. `own` has the folded names that the operator reads."""
    return table.drop_columns([name for name in table.column_names if is_remark(name, own)])


def _encode(field: Field, column: Any, place: Callable[[int], str]) -> tuple[np.ndarray, np.ndarray]:
    """The codes of the distinct values, and for each row the number of its own."""
    if column.type.num_fields:
        raise InputError(f"the column {field.name!r} holds {column.type}, not single values")
    encoded = column.combine_chunks().dictionary_encode(null_encoding="encode")
    numbers, codes = np.from_dlpack(encoded.indices).astype(np.intp), []
    for number, value in enumerate(encoded.dictionary.to_pylist()):
        try:
            codes.append(field.encode(value))
        except InputError as error:
            raise InputError(f"{place(int(np.argmax(numbers == number)))}: {error}") from None
    narrow = numbers.astype(np.min_scalar_type(len(codes)))
    return np.array(codes, np.int64), np.broadcast_to(0, len(narrow)) if len(codes) == 1 else narrow


class _Coded(NamedTuple):
    """What is kept of a row that was read, in a tenth of its memory. `problem` is the first row with its problem."""

    place: str
    problem: Row
    names: tuple[str, ...]
    codes: list[int]


def verify_rows(op: str, rows: Sequence[Row], space_of: Callable[[Row], SpaceBase], seconds: float) -> Verdicts:
    """Verifies rows that may each have their own problem. The space of each problem is built once."""
    kept: list[Row | _Coded] = list(rows)

    def source(number: int) -> tuple[SpaceBase, dict[str, int]]:
        row = kept[number]
        if isinstance(row, _Coded):
            return space_of(row.problem), dict(zip(row.names, row.codes, strict=True))
        space = space_of(row)
        return space, space.codes(row.tiling)

    verdicts = Verdicts(op, len(rows), lambda number: kept[number].place, source, seconds)
    by_problem: dict[str, list[int]] = {}
    for number, row in enumerate(rows):
        if row.unsupported:
            verdicts._outcome_of[number] = verdicts._number(_Outcome(None, unsupported=row.unsupported))
        else:
            problem = json.dumps([row.problem, row.chip, row.chip_figures], default=str)
            by_problem.setdefault(problem, []).append(number)
    for numbers in by_problem.values():
        first = rows[numbers[0]]
        with at_place(first.place):
            space = space_of(first)
        verdicts._assumptions |= dict.fromkeys(_assumptions(first, space))
        by_fields: dict[tuple[str, ...], list[tuple[int, ...]]] = {}
        for number in numbers:
            with at_place(rows[number].place):
                codes = space.codes(rows[number].tiling)
            by_fields.setdefault(tuple(codes), []).append((number, *codes.values()))
        for names, entries in by_fields.items():
            for number, *values in entries:
                kept[number] = _Coded(rows[number].place, first, names, values)
            positions, *columns = np.array(entries, np.int64).T
            verdicts._evaluate(space, positions, dict(zip(names, columns, strict=True)))
        progress.report("verifying", numbers[0], len(rows))
    return verdicts


def _assumptions(row: Row, space: SpaceBase) -> Iterator[str]:
    for name in row.unheld:
        problem = space.instance.problem
        if name not in problem.model_fields_set:
            value = getattr(problem, name)
            yield f"The data does not hold {name}, so it is taken to be {value}. Give {name}= if it is another."
