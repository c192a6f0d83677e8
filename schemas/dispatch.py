"""The answers about a range of shapes: a dispatch table, and the verdict on a user's own rule."""

from typing import Literal

from tilesat.schemas.results import Result, Subject, Verdict
from tilesat.schemas.terms import Tiling

Evidence = Literal["proved", "sampled"]
ProofStatus = Literal["proved", "fails", "not judged", "sampled"]


class Span(Result):
    """The sizes `first`, `first + step`, ... up to `last`."""

    first: int
    last: int
    step: int

    @classmethod
    def of(cls, values: range) -> "Span":
        """The span of a range that is not empty."""
        return cls(first=values[0], last=values[-1], step=values.step)

    def __str__(self) -> str:
        return f"{self.first}..{self.last}" + (f":{self.step}" if self.step > 1 else "")


class Ranged(Subject):
    """What every answer about a range of shapes states."""

    ranges: dict[str, Span]
    seconds: float


class Entry(Result):
    """One tiling for a box of shapes.

    `legality` says whether it is legal at every shape of the box, and `optimality` whether it is within the table's
    percentage at every one. The optimum was found at `solved` of them, and the tiling cost at most `gap` percent more.
    """

    ranges: dict[str, Span]
    tiling: Tiling
    legality: Evidence
    optimality: Evidence
    solved: int
    gap: float


class Dispatch(Ranged):
    """The entries share no shape, and together hold all. An infeasible table has none, and names a shape instead."""

    status: Literal["complete", "infeasible"]
    within: float
    entries: list[Entry]
    infeasible_at: dict[str, int] | None = None
    conflict: list[str]


class Failure(Result):
    """A shape at which a rule fails or is not judged. It has no `verdict` if the rule gives no tiling there."""

    sizes: dict[str, int]
    is_smallest: bool
    reasons: list[str]
    verdict: Verdict | None


class Gap(Result):
    """How many percent more than the optimum a program's legal tilings cost, at the `solved` shapes."""

    solved: int
    median: float
    worst: float
    worst_at: dict[str, int]


class Proof(Ranged):
    """`method` says who settled it: the solver with the sizes as variables, or `verify` at `checked` shapes.

    A program has a `command` and perhaps a `gap`, and its `rule` is empty.
    """

    status: ProofStatus
    method: Literal["solver", "verify"]
    rule: dict[str, str]
    shapes: int
    checked: int
    failure: Failure | None
    command: str | None = None
    gap: Gap | None = None
