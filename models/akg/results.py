"""The answers about tilings written for MindSpore AKG."""

from enum import StrEnum
from typing import Any

from tilesat.schemas.results import Cost, Result, Usage, Violation
from tilesat.schemas.terms import Tiling


class Standing(StrEnum):
    """Where a tiling stands. The first that applies is given."""

    ILLEGAL = "illegal"
    OUTSIDE = "outside-by-convention"
    NORMALISED = "legal-after-normalising"
    LISTED = "in-akg-space"


class Finding(Result):
    """One tiling, normalised and verified.

    Attributes
    ----------
    rules, reasons
        The rules behind the verdict, by name and in full: hardware and kernel rules when the tiling is illegal, and
        otherwise those by which AKG's tuner leaves it out.
    listed_by_akg
        Whether AKG's tuner lists the normalised tiling. It lists some illegal ones.
    normalised
        Each number of `conv_tile` that means another, as it was written. None stands for one that was left out.
    attrs, dim
        The tiling as AKG takes it, with the other attrs that were given. None when it is illegal.
    nearest, nearest_attrs
        For an illegal tiling the nearest legal one, and for one outside AKG's space the nearest legal one inside.
    """

    op: str
    chip: str
    problem: dict[str, Any]
    verdict: Standing
    rules: list[str]
    reasons: list[Violation]
    listed_by_akg: bool
    tiling: Tiling
    normalised: dict[str, int | None]
    completed: list[str]
    usage: dict[str, Usage]
    cost: Cost | None
    attrs: dict[str, Any] | None
    dim: str | None
    nearest: Tiling | None
    nearest_attrs: dict[str, Any] | None
    notes: list[str]

    @property
    def legal(self) -> bool:
        """Whether the tiling breaks no hardware or kernel rule."""
        return self.verdict is not Standing.ILLEGAL


class EntryFinding(Result):
    """One entry of a repository. It has either a `finding` or, in `unsupported`, the reason why not."""

    graph: str
    shapes: str
    dtypes: str
    tiles_matmul: bool
    finding: Finding | None = None
    unsupported: str | None = None


class RepositoryFindings(Result):
    """`legal` holds when there are matmul tilings, and each was judged and is legal. The rest count entries."""

    legal: bool
    verdicts: dict[Standing, int]
    unsupported: dict[str, int]
    repaired: int
    entries: list[EntryFinding]
