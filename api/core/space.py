"""`Space`: the tilings of one problem, and every question that can be asked of them.

Each question imports what answers it. Counting and listing thus load no pydantic, which takes longer than most do.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

import numpy as np

from tilesat.core.limits import check_range, new_clock
from tilesat.core.space_base import SpaceBase
from tilesat.schemas.errors import InputError
from tilesat.schemas.names import resolve_name
from tilesat.schemas.terms import RuleKind, Tiling, Variant
from tilesat.solver import DEFAULT_SECONDS, progress
from tilesat.solver.engines.best import Clock, Engine, optimize
from tilesat.solver.engines.deadline import within
from tilesat.solver.expr.expression import Expr
from tilesat.solver.expr.parse import parse
from tilesat.solver.model import Rule
from tilesat.solver.program import Program

if TYPE_CHECKING:
    import pyarrow as pa

    from tilesat.core.io.files import StrPath
    from tilesat.core.operator import Operator
    from tilesat.core.verdict_table import Verdicts
    from tilesat.schemas.kernel_results import MaximalResult, OffsetsResult
    from tilesat.schemas.results import Solution, SolveResult, Verdict
    from tilesat.solver.engines.cpsat_export import CpSatModel

ListingEngine = Literal["diagram", "cp-sat"]
BATCH_ROWS = 2**15
MAX_TOP = 10_000
MAX_SAMPLE = 10**7


class Space(SpaceBase):
    """The tilings of a model under one rule set. A space never changes: `fix` and `where` return a narrower one."""

    @property
    def operator(self) -> Operator:
        """The operator whose tilings these are."""
        return self.instance.operator

    @property
    def fields(self) -> list[str]:
        """The names of a tiling's fields, in order."""
        return list(self.model.fields)

    def __repr__(self) -> str:
        chip = f" on {self.instance.chip.name}" if self.instance.chip else ""
        return f"<Space of {self.operator.name}{chip}: {', '.join(self.fields)}>"

    def fix(self, /, **values: Any) -> Self:
        """The tilings in which these fields have these values, which may be any that `verify` accepts."""
        space = self
        for name, code in self.codes(values).items():
            field = self.model.fields[name]
            space = space._narrowed(Rule(f"fix {name}={field.decode(code)}", field.expr == code, RuleKind.CONVENTION))
            space._fixed = space._fixed | {name: code}
        return space

    def where(self, condition: str | Expr) -> Self:
        """The tilings that meet a condition over the fields, the problem's sizes and the model's named formulas."""
        holds = parse(condition, self.model.names, "where") if isinstance(condition, str) else condition
        return self._narrowed(Rule(f"where {condition}", holds, RuleKind.CONVENTION))

    @functools.cached_property
    def alternatives(self) -> list[tuple[Variant, Space]]:
        """For a problem that leaves a choice open, as `kernel=any` does: each way to settle it, and its space."""
        return []

    def count(self, *, time_limit: float = math.inf) -> int:
        """The number of tilings, found without listing them. Past `time_limit` seconds it raises `LimitError`."""
        with within(new_clock(time_limit).seconds):
            return self._rows.count()

    def __getitem__(self, position: int) -> Tiling:
        """The tiling at this position of the listing."""
        if not isinstance(position, int | np.integer):
            raise InputError(f"a position is a whole number, not {position!r}; for several use batches(start=, limit=)")
        count = self.count()
        if not -count <= position < count:
            raise IndexError(f"the space has {count} tilings, so none at position {position}")
        return self._rows.tilings(self._rows.diagram.rows([int(position) % count]))[0]

    def __iter__(self) -> Iterator[Tiling]:
        for columns in self._rows.diagram.batches(2**10):
            yield from self._rows.tilings(columns)

    def sample(self, n: int, seed: int | None = None, *, time_limit: float = math.inf) -> list[Tiling]:
        """`n` different tilings, drawn uniformly; all of them if there are fewer."""
        return [tiling for columns in self._draw(n, seed, time_limit) for tiling in self._rows.tilings(columns)]

    def sample_batch(self, n: int, seed: int | None = None, *, time_limit: float = math.inf) -> pa.RecordBatch:
        """The same tilings as `sample`, as columns."""
        drawn = self._draw(n, seed, time_limit)
        return self._rows.batch(list(map(np.concatenate, zip(*drawn, strict=True))))

    def sample_batches(
        self, n: int, seed: int | None = None, *, time_limit: float = math.inf
    ) -> Iterator[pa.RecordBatch]:
        """The same tilings again, a batch at a time, so that any number of them takes the same memory."""
        drawn = self._draw(n, seed, time_limit)
        return map(self._rows.batch, drawn)

    def _draw(self, n: int, seed: int | None, time_limit: float) -> Iterator[list[np.ndarray]]:
        """Counts at once. Call it before reading `_rows`, so that the time limit covers the search for the scope."""
        from tilesat.core.draws import positions

        check_range("the sample size", n, 0, MAX_SAMPLE)
        with within(new_clock(time_limit).seconds):
            drawn = map(self._rows.at, positions(self._rows.count(), int(n), seed))
            first = iter([next(drawn)])  # `chain` would keep a list itself, and so the batch, to the end
        return (
            [column[start : start + BATCH_ROWS] for column in columns]
            for columns in itertools.chain(first, drawn)
            for start in range(0, max(len(columns[0]), 1), BATCH_ROWS)
        )

    @property
    def schema(self) -> pa.Schema:
        """The columns of `batches`."""
        return self._rows.schema

    def batches(
        self, size: int = BATCH_ROWS, *, start: int = 0, limit: int | None = None, engine: ListingEngine = "diagram"
    ) -> Iterator[pa.RecordBatch]:
        """At most `limit` tilings from position `start` on, at most `size` at a time, one column per field.

        The diagram lists in the order of the variables. CP-SAT, its slow cross-check, lists in no set order.
        """
        check_range("the batch size", size, 1, 2**24)
        check_range("start", start, 0, math.inf)
        check_range("the limit", limit or 0, 0, math.inf)
        rows = self._rows
        wanted = math.inf if limit is None else limit
        size = int(max(min(size, wanted), 1))
        total: float | None = limit
        if resolve_name("engine", engine, get_args(ListingEngine)) == "diagram":
            if rows.diagram.is_whole:
                total = min(rows.diagram.count() - start, wanted)
            listed = rows.diagram.batches(size, start)
        else:
            listed = rows.by_cpsat(size, start)
        done = 0
        for columns in listed:
            batch = rows.batch(columns).slice(0, int(min(wanted - done, size)))
            done += len(batch)
            progress.report("listing", done, total)
            yield batch
            if done >= wanted:
                return

    def write(
        self, path: StrPath, *, start: int = 0, limit: int | None = None, engine: ListingEngine = "diagram"
    ) -> int:
        """Writes the tilings as `.csv`, `.jsonl` or `.parquet`, whole or not at all, and returns their number."""
        from tilesat.core.io.write import write_table

        return write_table(path, self.schema, self.batches(start=start, limit=limit, engine=engine))

    def solve(
        self, top: int = 1, time_limit: float = DEFAULT_SECONDS, engine: Engine = "auto", *, baseline: bool = False
    ) -> SolveResult:
        """The `top` cheapest tilings. The status is `optimal` only with a proof that no other is cheaper.

        With `baseline`, the result also holds the operator's baseline tiling, if it has one.
        """
        from tilesat.core.on_chip import check_has_cost
        from tilesat.core.solving import with_baseline

        check_has_cost(self.instance)
        check_range("top", top, 1, MAX_TOP)
        clock = new_clock(time_limit)
        result = self._solve(top, clock, engine)
        if baseline and result.solutions and (named := self.baseline_tiling(clock)):
            return with_baseline(result, *named)
        return result

    def baseline_tiling(self, clock: Clock) -> tuple[str, Solution] | None:
        """The operator's baseline, by name, completed at least cost whatever `fix` and `where` say."""
        baseline = self.operator.baseline and self.operator.baseline(self.instance.problem, self.instance.chip)
        if not baseline:
            return None
        name, tiling = baseline
        given = self.codes(tiling)
        rules = self.model.rules("legal")  # another's tiling need not follow our conventions
        if self.model.is_settled_by(given, rules):
            whole = self.evaluate(given)
            return (name, whole.solution()) if whole.is_legal() else None
        program = Program(self.model, rules, self.model.objectives, given)
        best = optimize(program, clock)
        if not (best.proved and best.points):  # a poor completion would flatter our tiling
            return None
        return name, self.evaluate(program.codes(best.points[0]) | given).solution()

    def _solve(self, top: int, clock: Clock, engine: Engine) -> SolveResult:
        return self._search(top, clock, engine, explains=True)

    def _search(self, top: int, clock: Clock, engine: Engine, *, explains: bool) -> SolveResult:
        from tilesat.core.solving import search

        return search(self, self._own_scope(), top, clock, engine, explains=explains)

    def verify(self, tiling: Mapping[str, Any], *, time_limit: float = DEFAULT_SECONDS, repair: bool = True) -> Verdict:
        """Checks every hardware and kernel rule, whatever the rule set. Missing fields are solved for."""
        return self.verify_codes(self.codes(tiling), time_limit=time_limit, repair=repair)

    def verify_table(self, table: Any) -> Verdicts:
        """Verifies every row of an Arrow table, a data frame, a list of tilings or a mapping from fields to columns."""
        from tilesat.core.verdict_table import verify_table

        return verify_table(self, table)

    def verify_codes(
        self, given: dict[str, int], *, time_limit: float = DEFAULT_SECONDS, repair: bool = True
    ) -> Verdict:
        """Verifies a tiling that `codes` has read."""
        from tilesat.core.verdict import verdict

        return verdict(self, given, new_clock(time_limit), repair)

    def repair(self, tiling: Mapping[str, Any], *, time_limit: float = DEFAULT_SECONDS) -> Solution | None:
        """The nearest legal tiling, or None if there is none.

        It changes the fewest of the given fields, then by the least sum of relative changes, and then costs least.
        """
        from tilesat.core.verdict import repaired

        return repaired(self, self.codes(tiling), new_clock(time_limit))

    def emit(self, name: str, solutions: Sequence[Solution]) -> str:
        """The solutions as text to paste, such as `cpp`. `describe` lists the forms of each operator."""
        emitters = self.operator.dialect.emitters(self.operator)
        if not emitters:
            raise InputError(f"{self.operator.name} has no forms to emit; --json prints its tilings for programs")
        emitter = emitters[resolve_name(f"output form of {self.operator.name}", name, emitters)]
        return emitter(dataclasses.replace(self.instance, asked_rules=self._own_scope().rules), solutions)

    def checker(self) -> Callable[[Mapping[str, Any]], bool]:
        """A function that says in about a microsecond whether `verify` calls a tiling legal. Make it once."""
        from tilesat.core.checker import checker

        return checker(self.settled(), lambda tiling: self.verify(tiling, repair=False).legal is True)

    def cp_model(self) -> CpSatModel:
        """The space as an OR-Tools `CpModel`, with a named variable for each field. Add your own constraints to it."""
        from tilesat.solver.engines.cpsat_export import export

        scope = self.settled().scope
        return export(scope.model, scope.program(scope.model.objectives))

    def maximal(self, top: int = MAX_TOP, *, grow: Sequence[str] | None = None) -> MaximalResult:
        """The tilings in which no numeric field, or none of `grow`, can grow while the others stay. Cheapest first."""
        from tilesat.core.memory import maximal

        check_range("top", top, 1, MAX_TOP)
        return maximal(self, top, grow)

    def offsets(
        self, tiling: Mapping[str, Any], *, align: int = 32, time_limit: float = DEFAULT_SECONDS
    ) -> OffsetsResult:
        """An address for each buffer, with the least peak. Buffers that are never alive together share space."""
        from tilesat.core.memory import offsets

        check_range("align", align, 1, 2**20)
        clock = new_clock(time_limit)
        return offsets(self, self.verify(tiling, time_limit=time_limit, repair=False), align, clock)
