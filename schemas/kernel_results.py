"""The answers about a kernel's memory: maximal tilings, buffer offsets, and advice on a compiler's error."""

from pydantic import Field

from tilesat.schemas.problems.blocks import Reported
from tilesat.schemas.results import Result, Solution, SolveResult, Subject, Violation
from tilesat.schemas.terms import Tiling


class MaximalResult(Subject):
    """`count` tilings are maximal in the fields `grown`. `solutions` holds the cheapest of them."""

    grown: list[str]
    count: int
    solutions: list[Solution]


class PlacedBuffer(Result):
    """A buffer's copies lie one after another from `offset`."""

    name: str
    offset: int
    bytes: int
    live: tuple[int, int] | None


class MemoryLayout(Result):
    """No layout has a peak below `lower_bound`, so one that reaches it is optimal."""

    peak: int
    lower_bound: int
    capacity: int
    buffers: list[PlacedBuffer]


class OffsetsResult(Subject):
    """`fits` holds when the tiling is legal and every memory's peak is within its capacity."""

    fits: bool
    tiling: Tiling
    violations: list[Violation]
    memories: dict[str, MemoryLayout]


class Overflow(Result):
    """One error of the compiler, in bytes. `families` are the chips whose memory has that capacity.

    Where `memory` is `grid`, the figures count programs. Some tools name the `buffer` that found no room; later
    buffers may then need more. Others say how many of the needed bytes are `reserved`. `tiling` holds the blocks that
    the log itself gives.

    `without_doubling` holds when the log shows that the compiler had turned multibuffer off before this error.
    """

    line: int
    tool: str
    memory: str
    needed: int
    available: int
    excess: int
    families: list[str]
    without_doubling: bool = False
    reserved: int = 0
    buffer: str | None = None
    buffer_bytes: int | None = None
    tiling: dict[str, int] = Field(default_factory=dict)
    is_memory_guessed: bool = False  # from the buffer's name
    is_simt: bool = Field(False, exclude=True)  # the capacity is what a 950 leaves to a kernel with SIMT parts


class Guess(Result):
    """A value for one block, and the power of two on the safe side of it. `limit` leaves no margin.

    The other blocks stay, except those in `also`, which would fill another memory.
    """

    block: str
    failed: int
    value: int
    power_of_two: int
    limit: int
    also: dict[str, int] = Field(default_factory=dict)


class OverflowAdvice(Result):
    """`can_fit` is false when no block can work. With a kernel, `solved` has blocks that fit the fitted estimate."""

    errors: list[Overflow]
    can_fit: bool
    guesses: list[Guess]
    reported: list[Reported]
    solved: SolveResult | None
    notes: list[str]
