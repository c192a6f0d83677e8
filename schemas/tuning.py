"""What `tune` proposes, and what it has measured."""

from tilesat.schemas.results import Result, Subject
from tilesat.schemas.terms import Tiling, Variant


class Trial(Result):
    """One tiling, with its modelled time. Once it has run it has `time_us`, or else the `error` of a failed run."""

    tiling: Tiling
    variant: Variant
    predicted_us: float | None = None
    time_us: float | None = None
    error: str | None = None


class TuneResult(Subject):
    """`trials` are all runs of this problem in the log, in order, of which the first `resumed` were there before.

    `ranking` has the timed tilings that lie in the space, fastest first, each with the median of its times. `best` is
    the first of them, and `usual` is the operator's baseline, such as the vendor's own tile, if that was timed.
    """

    best: Trial | None
    usual: Trial | None
    ranking: list[Trial]
    trials: list[Trial]
    resumed: int
    log: str | None


class BankReport(Result):
    """What became of the tilings given to a bank, which now has `entries`.

    `kept` counts those for whose problem the bank keeps another tiling. `skipped` counts, by reason, those that no
    bank can hold.
    """

    file: str
    entries: int
    added: int
    replaced: int
    unchanged: int
    kept: int
    skipped: dict[str, int]
