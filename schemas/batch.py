"""The rows of a batch's results file, and what a batch says of itself."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from tilesat.schemas.results import Result, SolveResult
from tilesat.schemas.terms import Status

FORMAT = "tilesat-batch/1"


class Skipped(Result):
    """A network's node or a profile's kernel that gave no problem. `is_product` marks a product or a convolution.

    `operations` is a product's work, if its sizes are known. `time_us` is the measured time of all a kernel's calls.
    """

    name: str
    op_type: str
    reason: str
    is_product: bool
    operations: int | None = None
    calls: int = 1
    time_us: float | None = None


class NetworkShare(Result):
    """How much of a network's products and convolutions has a tiling.

    `operations` counts multiplications and additions. It lacks those of the `unsized_products`.
    """

    products: int
    tiled_products: int
    unsized_products: int
    operations: int
    tiled_operations: int


class Saving(Result):
    """A profile's kernel against its best tiling. The two times are those of one call.

    `saving_us` is for all the calls. It is 0 where the gap is within `cost_error`, and None where that is unknown.
    """

    row: int
    name: str
    op: str
    calls: int
    measured_us: float
    modelled_us: float
    cost_error: float | None
    saving_us: float | None


class ProfileRanking(Result):
    """A profile's tiled kernels, largest saving first. `tiled_us` is their part of the profile's `measured_us`."""

    calls: int
    measured_us: float
    tiled_us: float
    saving_us: float
    kernels: list[Saving]


class Roofline(Result):
    """A problem's least work, and the chip's limits per second. `bytes` counts each input and output once."""

    operations: int
    bytes: int
    peak_operations: float
    bandwidths: dict[str, float]


class Depends(Result):
    """What a result follows from. `problem`, `chip` and `model` are digests."""

    problem: str
    chip: str
    rules: str
    model: str
    top: int
    time_limit: float | None

    @property
    def question(self) -> str:
        """Equal for two rows whose best tiling is the same."""
        return f"{self.problem} {self.chip} {self.rules}"

    @property
    def key(self) -> str:
        """Equal for two rows that ask the same question."""
        return f"{self.question} {self.top}"


class _Stamp(Result):
    format: str = FORMAT  # first on its line, so that even a torn line can be recognised
    row: int = 0
    name: str | None = None
    count: int = 1


class BatchRow(SolveResult, _Stamp):
    """What `solve` answers, or the status `error` and its cause. `verified` is `verify`'s word on the solutions."""

    status: Status | Literal["error"]  # type: ignore[assignment]
    error: str | None = None
    verified: bool | None = None
    layer_notes: list[str] = Field(default_factory=list)  # on how the network's node became this problem
    roofline: Roofline | None = None
    depends: Depends | None = None

    @classmethod
    def failed(cls, error: str, op: str = "", problem: Mapping[str, Any] | None = None) -> "BatchRow":
        """The result of a row that is bad, or that could not be solved."""
        return cls(
            op=op, chip=None, problem=dict(problem or {}), rules="", footprints="estimated", calibrated=False, notes=[],
            status="error", lower_bound=None, solutions=[], conflict=[], reasons=[], seconds=0, error=error,
        )  # fmt: skip

    @property
    def label(self) -> str:
        """The row's name, or else its number."""
        return self.name or f"row {self.row}"

    @property
    def tiled_problem(self) -> dict[str, Any]:
        """The problem with the choices that its best tiling made, such as a kind of kernel."""
        return {**self.problem, **self.solutions[0].variant} if self.solutions else self.problem

    @property
    def total_us(self) -> float:
        """The best tiling's modelled time, `count` times over; 0 without one."""
        cost = None if self.fault else self.solutions[0].cost
        return self.count * cost.time_us if cost and cost.time_us else 0.0

    @property
    def fault(self) -> str | None:
        """Why the row has no tiling to use, if it has none."""
        if self.status == Status.INFEASIBLE:
            return f"infeasible; these rules conflict: {', '.join(self.conflict)}"
        if self.status == Status.UNKNOWN and self.reasons and not self.conflict:
            return f"not judged; {self.reasons[0].message}"
        if self.status == Status.UNKNOWN and self.conflict:
            return f"not judged; no tiling that the model covers meets {', '.join(self.conflict)}"
        if self.status == Status.UNKNOWN:
            return "the time ran out before any tiling was found"
        if self.verified is False:
            return f"rule set {self.rules} gave a tiling that does not verify"
        return self.error


class BatchSummary(Result):
    """`statuses` counts rows. `solved` and `reused` count distinct problems, and `dropped` the old results not reused.

    `set_aside` counts the lines that moved to the file of earlier results, since nothing as good replaced them.
    `faults` counts the rows with no tiling to use, and `first_faults` gives the causes of the first of them.
    """

    file: str
    rows: int
    statuses: dict[str, int]
    solved: int
    reused: int
    dropped: int
    set_aside: int = 0
    time_us: float
    faults: int
    first_faults: list[str]
    notes: list[str]
    skipped: list[Skipped]
    network: NetworkShare | None = None
    profile: ProfileRanking | None = None
    seconds: float


class PartsSummary(Result):
    """What `parts` did. `count` counts tilings, and `written` and `reused` count parts."""

    folder: str
    count: int
    parts: int
    written: int
    reused: int
