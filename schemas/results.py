"""The answers: what `solve` and `verify` return, and what `--json` prints."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from tilesat.schemas.terms import RuleKind, Status, Tiling, Variant


class Result(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    def _repr_html_(self) -> str:
        from tilesat.schemas.notebook import html_of

        return html_of(self.model_dump(mode="json"))


class Cost(Result):
    """Modelled cycles. Terms may overlap in time, so they need not add up; `bound_by` names the largest."""

    cycles: int
    time_us: float | None
    terms: dict[str, int]
    bound_by: str | None


class Usage(Result):
    """The peak use of one memory, with the buffers alive at the peak, largest first."""

    bytes: int
    capacity: int
    buffers: dict[str, int]


class Solution(Result):
    tiling: Tiling
    cost: Cost | None
    usage: dict[str, Usage]
    variant: Variant = {}


class Alternative(Result):
    """The best tiling of one of a problem's alternatives."""

    variant: Variant
    status: Status
    lower_bound: int | None
    solution: Solution | None
    cost_error: float | None


class Baseline(Result):
    """The usual tiling, which takes `1 + gain` times as long as ours. An unknown error counts as `within_error`."""

    name: str
    solution: Solution
    gain: float
    within_error: bool


class Violation(Result):
    """A broken rule. The byte counts are those of a capacity rule."""

    rule: str
    kind: RuleKind
    message: str
    needed: int | None = None
    available: int | None = None
    excess: int | None = None
    buffers: dict[str, int] | None = None


def _is_none(value: object) -> bool:
    return value is None


class Subject(Result):
    """What an answer is about, and how far to trust it. `cost_error` is the cost's median relative error, if known.

    Where a compiler was asked, `compiler` is its version, and `compiles` counts those that were not in the cache.
    """

    op: str
    chip: str | None
    problem: dict[str, Any]
    rules: str
    footprints: Literal["exact", "estimated", "compiled"]
    calibrated: bool
    cost_error: float | None = None
    compiler: str | None = Field(default=None, exclude_if=_is_none)
    compiles: int | None = Field(default=None, exclude_if=_is_none)
    notes: list[str]


class SolveResult(Subject):
    """`conflict` names rules that cannot hold together, and `reasons` shows how close a tiling comes."""

    status: Status
    lower_bound: int | None
    solutions: list[Solution]
    conflict: list[str]
    reasons: list[Violation]
    seconds: float
    alternatives: list[Alternative] = []
    baseline: Baseline | None = None


class Verdict(Subject):
    """`violations` are broken hardware and kernel rules; `warnings` are broken conventions.

    `legal` is None for a tiling that is not judged, and `uncovered` then says what lies outside the model.
    `repair` is the nearest legal tiling. If it leaves an estimate no margin, `recommended` is the nearest that does.
    There is no repair if `legal_with` lists choices, such as `kernel=api`, that the problem left out and that suit it.
    """

    legal: bool | None
    tiling: Tiling
    completed: list[str]
    violations: list[Violation]
    warnings: list[Violation]
    cost: Cost | None
    usage: dict[str, Usage]
    repair: Solution | None
    recommended: Solution | None = None
    uncovered: list[Violation] = []
    legal_with: list[str] = []


class RowVerdict(Result):
    """One row of a file. `legal` is None, with the reason in `unsupported`, for an entry that cannot be judged."""

    place: str
    legal: bool | None
    broken_rules: list[str]
    broken_conventions: list[str]
    cycles: int | None
    unsupported: str | None


class TableVerdict(Result):
    """`legal` is False if a row is illegal, else None if a row is not judged, and else True.

    `unsupported` and `broken` count rows by reason and by rule. `details` has the first illegal rows, by place.
    The last five are given where a compiler was asked: `warned` counts the legal rows by warning, and `notes` says
    what was assumed.
    """

    op: str
    legal: bool | None
    count: int
    illegal: int
    unsupported: dict[str, int]
    broken: dict[str, int]
    details: dict[str, Verdict]
    footprints: Literal["compiled"] | None = Field(default=None, exclude_if=_is_none)
    compiler: str | None = Field(default=None, exclude_if=_is_none)
    compiles: int | None = Field(default=None, exclude_if=_is_none)
    warned: dict[str, int] | None = Field(default=None, exclude_if=_is_none)
    notes: list[str] | None = Field(default=None, exclude_if=_is_none)
