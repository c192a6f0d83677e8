"""Fits a kernel's own sum of bytes to the figures that its compiler reported."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from tilesat.schemas.errors import InputError
from tilesat.schemas.names import resolve_keys
from tilesat.schemas.problems.blocks import DOUBLING, Reported
from tilesat.solver.expr.expression import Expr, Value, ceil_div, maximum
from tilesat.solver.model import Model
from tilesat.solver.queries.evaluation import Evaluation

_FINEST = 2**20  # a slope's largest denominator, which keeps the model's numbers small


@dataclass(frozen=True)
class Line:
    """`slope * x + fixed`, which lies on or above every point that it was fitted to."""

    slope: Fraction
    fixed: int

    @classmethod
    def through(cls, points: Sequence[tuple[int, int]]) -> "Line":
        """One distinct x gives a scale. More give the least-squares line, unless either of its terms is negative."""
        mean = Fraction(sum(x for x, _ in points), len(points))
        spread = sum((x - mean) ** 2 for x, _ in points)
        if spread:
            slope = _coarse(sum((x - mean) * y for x, y in points) / spread)
            fixed = math.ceil(max(y - slope * x for x, y in points))
            if slope >= 0 and fixed >= 0:
                return cls(slope, fixed)
        return cls(_coarse(max(Fraction(y, x) for x, y in points)), 0)

    def at(self, x: Value) -> Value:
        """The line's value, rounded up."""
        return ceil_div(x * self.slope.numerator, self.slope.denominator) + self.fixed

    def largest_within(self, capacity: int) -> int:
        """The largest x that fits, or 0. The line was fitted to overflows, so a level one never fits."""
        return max((capacity - self.fixed) // self.slope, 0) if self.slope else 0


def _coarse(slope: Fraction) -> Fraction:
    return slope if slope.denominator <= _FINEST else Fraction(math.ceil(slope * _FINEST), _FINEST)


@dataclass(frozen=True)
class Fit:
    """How one memory's need follows the plain sum of its listed buffers."""

    line: Line
    modelled: list[int]  # the plain sum at each report
    doubled: list[bool]  # the setting that each report is taken to belong to
    suspects: dict[str, int]  # the blocks that the fixed part is taken to shrink with, from these values down

    def estimate(self, plain_sum: Value) -> Value:
        """The bytes that the compiler is expected to need."""
        if not self.suspects:
            return self.line.at(plain_sum)
        parts = [ceil_div(self.line.fixed * Expr.named(name), value) for name, value in self.suspects.items()]
        return Line(self.line.slope, 0).at(plain_sum) + maximum(*parts)


def fit_reports(model: Model, reports: Sequence[Reported]) -> dict[str, Fit]:
    """The fit of each memory that has reports."""
    fits = {}
    for memory in dict.fromkeys(report.memory for report in reports):
        own = [report for report in reports if report.memory == memory]
        places = [resolve_keys("block or size of a report", r.at, [*model.variables, *model.sizes]) for r in own]
        sums, doubled = zip(*(_plain_sum(model, r, at) for r, at in zip(own, places, strict=True)), strict=True)
        line = Line.through([(plain, report.bytes) for plain, report in zip(sums, own, strict=True)])
        pool = model.pools[memory]
        blocks = sorted(model.variables_read([pool.peak()], [DOUBLING]))
        suspects = _untested(blocks, places) if line.fixed >= pool.capacity else {}
        fits[str(memory)] = Fit(line, list(sums), list(doubled), suspects)
    return fits


def _untested(blocks: Sequence[str], places: Sequence[Mapping[str, int]]) -> dict[str, int]:
    """The blocks that never shrank unless another grew, each with its least value. A fixed part may be theirs."""
    tested = set()
    for small, large in itertools.permutations(places, 2):
        if all(small[name] <= large[name] for name in blocks):
            tested |= {name for name in blocks if small[name] < large[name]}
    least = {name: min(at[name] for at in places) for name in blocks if name not in tested}
    return {name: value for name, value in least.items() if value > 1}


def _plain_sum(model: Model, report: Reported, at: Mapping[str, int]) -> tuple[int, bool]:
    """Newer compilers retry without doubling, so a report that does not say belongs to the nearer of the two sums."""
    if report.memory not in model.pools:
        raise InputError(f"the compiler reports on {report.memory.upper()}, but the kernel lists no buffer there")
    peak = model.pools[report.memory].peak()
    if missing := sorted(model.variables_read([peak], [*at, DOUBLING])):
        raise InputError(f"a report on {report.memory.upper()} must give the value of {', '.join(missing)}")
    settings = [bool(at[DOUBLING])] if DOUBLING in at else [True, False] if DOUBLING in model.variables else [False]
    sums = {doubled: Evaluation(model, {**at, DOUBLING: doubled}).value(peak) or 0 for doubled in settings}
    if report.all_doubled and True in sums:  # whatever this model's chip does
        sums[True] = 2 * (Evaluation(model, {**at, DOUBLING: False}).value(peak) or 0)
    if min(sums.values()) <= 0 or report.bytes <= 0:
        raise InputError(f"a report on {report.memory.upper()} needs bytes above 0, at blocks that use that memory")
    doubled = min(settings, key=lambda setting: abs(math.log(sums[setting]) - math.log(report.bytes)))
    return sums[doubled], doubled
