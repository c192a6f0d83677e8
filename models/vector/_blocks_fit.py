"""Fits a kernel's own sum of bytes to the figures that its compiler reported."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from tilesat.schemas.base import resolve_keys
from tilesat.schemas.blocks import DOUBLING, Reported
from tilesat.schemas.errors import InputError
from tilesat.solver.expr import Value, ceil_div
from tilesat.solver.judge import Judge
from tilesat.solver.model import Model

_FINEST = 2**20  # a slope's largest denominator, which keeps the model's numbers small


@dataclass(frozen=True)
class Line:
    """`slope * x + fixed`, which lies on or above every point that it was fitted to."""

    slope: Fraction
    fixed: int

    @classmethod
    def through(cls, points: Sequence[tuple[int, int]]) -> "Line":
        """One distinct x gives a scale. More give the least-squares slope, unless that needs a negative fixed part."""
        mean = Fraction(sum(x for x, _ in points), len(points))
        spread = sum((x - mean) ** 2 for x, _ in points)
        if spread:
            slope = _coarse(max(sum((x - mean) * y for x, y in points) / spread, Fraction(0)))
            fixed = math.ceil(max(y - slope * x for x, y in points))
            if fixed >= 0:
                return cls(slope, fixed)
        return cls(_coarse(max(Fraction(y, x) for x, y in points)), 0)

    def at(self, x: Value) -> Value:
        return ceil_div(x * self.slope.numerator, self.slope.denominator) + self.fixed


def _coarse(slope: Fraction) -> Fraction:
    return slope if slope.denominator <= _FINEST else Fraction(math.ceil(slope * _FINEST), _FINEST)


@dataclass(frozen=True)
class Fit:
    line: Line
    modelled: list[int]  # the plain sum at each report
    doubled: list[bool]  # the setting that each report is taken to belong to


def fit_reports(model: Model, reports: Sequence[Reported]) -> dict[str, Fit]:
    """The fit of each memory that has reports."""
    fits = {}
    for memory in dict.fromkeys(report.memory for report in reports):
        own = [report for report in reports if report.memory == memory]
        sums, doubled = zip(*(_plain_sum(model, report) for report in own), strict=True)
        line = Line.through([(plain, report.bytes) for plain, report in zip(sums, own, strict=True)])
        fits[str(memory)] = Fit(line, list(sums), list(doubled))
    return fits


def _plain_sum(model: Model, report: Reported) -> tuple[int, bool]:
    """Newer compilers retry without doubling, so a report that does not say belongs to the nearer of the two sums."""
    at = resolve_keys("block or size of a report", report.at, [*model.variables, *model.sizes])
    if report.memory not in model.pools:
        raise InputError(f"the compiler reports on {report.memory.upper()}, but the kernel lists no buffer there")
    peak = model.pools[report.memory].peak()
    if missing := sorted(model.variables_read([peak], [*at, DOUBLING])):
        raise InputError(f"a report on {report.memory.upper()} must give the value of {', '.join(missing)}")
    settings = [bool(at[DOUBLING])] if DOUBLING in at else [True, False]
    sums = {doubled: Judge(model, {**at, DOUBLING: doubled}).value(peak) or 0 for doubled in settings}
    if min(sums.values()) <= 0 or report.bytes <= 0:
        raise InputError(f"a report on {report.memory.upper()} needs bytes above 0, at blocks that use that memory")
    doubled = min(settings, key=lambda setting: abs(math.log(sums[setting]) - math.log(report.bytes)))
    return sums[doubled], doubled
