"""Builds a dispatch table: a few boxes of shapes, each with one tiling.

From the lowest shape that is still open, a box is grown as far as some known tiling stays near the optimum at every
shape solved in it. The box is then tested: by a proof of legality, and by solving where the tiling is likeliest to
cost too much. A shape that defeats the tiling is remembered, and the box is grown again.
"""

import heapq
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tilesat.core.io.files import StrPath, replacing
from tilesat.core.limits import check_range, new_clock
from tilesat.core.loading import CalibrationChoice, OperatorChoice
from tilesat.core.request import Chips, Request
from tilesat.schemas.dispatch import Dispatch, Entry, Span
from tilesat.schemas.errors import InputError, LimitError
from tilesat.schemas.names import resolve_name
from tilesat.schemas.terms import Tiling
from tilesat.solver import DEFAULT_TABLE_SECONDS, progress
from tilesat.solver.queries.over_sizes import TileRule
from tilesat.tools.shapes.emit import EMITTERS, form_of
from tilesat.tools.shapes.prove import MAX_SAMPLES, find_failure
from tilesat.tools.shapes.ranges import Box, Shape, Shapes, ascending, corners, highest, lowest, spread, volume
from tilesat.tools.shapes.survey import InfeasibleError, Survey

MAX_ENTRIES = 1024
DEFAULT_SAMPLES = 256
_SEEDS = 24  # shapes that are solved first, to have some candidates
_HALVED_AT_ONCE = 16
_ROUND = 16
_RANDOM_SHARE = 32  # an entry is tested at one random shape for this many samples


class DispatchTable(Dispatch):
    """A table from shapes to tilings. Call it with the sizes, as in `table(m=512)`, for their tiling."""

    def __call__(self, **sizes: int) -> Tiling:
        if sizes.keys() != self.ranges.keys():
            raise InputError(f"this table takes the sizes {', '.join(self.ranges)}")
        for entry in self.entries:
            if all(_holds(span, sizes[name]) for name, span in entry.ranges.items()):
                return dict(entry.tiling)
        raise InputError(f"this table has no entry for {' '.join(f'{name}={size}' for name, size in sizes.items())}")

    @staticmethod
    def check_form(form: str | None = None, path: StrPath | None = None) -> None:
        """Refuses a form that `emit` lacks, or a file name that `write` would refuse. Call it before a long search."""
        if form:
            resolve_name("form of a table", form, EMITTERS)
        if path:
            form_of(Path(path))

    def emit(self, form: str, name: str | None = None) -> str:
        """The table as `json`, as a `python` function that imports nothing, or as a `cpp` header."""
        if not self.entries and form != "json":
            raise InputError("an infeasible table has no code")
        return EMITTERS[resolve_name("form of a table", form, EMITTERS)](self, name or f"{self.op}_tiling")

    def write(self, path: StrPath, name: str | None = None) -> None:
        """Writes a `.json`, `.py` or `.h` file."""
        text = self.emit(form_of(Path(path)), name)
        with replacing(path) as file:
            file.write(text.encode())


def _holds(span: Span, size: int) -> bool:
    return span.first <= size <= span.last and (size - span.first) % span.step == 0


def dispatch(
    op: OperatorChoice | Request,
    /,
    *,
    chip: Chips | None = None,
    rules: str = "default",
    calibration: CalibrationChoice | None = None,
    fix: Mapping[str, Any] | None = None,
    where: Sequence[str] | str = (),
    within: float = 5,
    samples: int | None = None,
    time_limit: float = DEFAULT_TABLE_SECONDS,
    **problem: Any,
) -> DispatchTable:
    """Builds a short table that gives a tiling for every shape in some ranges of sizes.

    Parameters
    ----------
    op, chip, rules, calibration
        As for `space`.
    fix, where
        Fixed values of fields, and conditions that the tilings must meet.
    within
        How many percent more than the optimum a tiling may cost.
    samples
        The most shapes at which to test one entry. If the ranges hold no more, every shape is solved.
    time_limit
        Seconds for the whole table.
    problem
        The problem's fields, with one or more sizes as a `range` or as text such as `"1..8192"`.
    """
    shapes = Shapes(Request.of(op, problem, chip=chip, rules=rules, calibration=calibration, fix=fix, where=where))
    if not isinstance(within, int | float) or not 0 <= within <= 10_000:
        raise InputError(f"within must be a percentage in 0..10000, not {within!r}")
    if samples is None:
        samples = DEFAULT_SAMPLES // len(shapes.box) ** 2
    check_range("the number of samples", samples, 1, MAX_SAMPLES)
    if not shapes.first.is_judged_by_model and volume(shapes.box) > samples:
        raise InputError(
            f"the ranges hold {volume(shapes.box):,} shapes, and each must be compiled; "
            f"give a step, as in 1024..8192:1024, or raise --samples from {samples}"
        )

    survey = Survey(shapes, within, new_clock(time_limit))
    outcome: dict[str, Any]
    try:
        outcome = {"status": "complete", "entries": _cover(survey, samples), "conflict": []}
    except InfeasibleError as error:
        sizes = shapes.sizes(error.shape)
        outcome = {"status": "infeasible", "entries": [], "conflict": error.conflict, "infeasible_at": sizes}
    subject = shapes.subject()
    if shapes.first.model.cost is None and not shapes.first.is_judged_by_model:
        subject["notes"].insert(0, "There is no cost, so tilings are compared as solve ranks them.")
    return DispatchTable(**subject, **outcome, within=within, seconds=survey.clock.elapsed)


def _cover(survey: Survey, samples: int) -> list[Entry]:
    """Entries that share no shape and together hold all."""
    whole = survey.shapes.box
    is_small = volume(whole) <= samples
    seeds = ascending(whole) if is_small else sorted(itertools.islice(spread(whole), _SEEDS))
    for done, shape in enumerate(survey.ahead(seeds)):
        progress.report("solving", done, volume(whole) if is_small else _SEEDS)
        survey.optimum(shape)
    entries: list[Entry] = []
    regions = [whole]  # that have no entry yet
    covered = 0
    while regions:
        if len(entries) == MAX_ENTRIES:
            raise LimitError(f"the table needs more than {MAX_ENTRIES} entries; raise the percentage or add a step")
        region = regions.pop()
        entry = None
        while entry is None:
            progress.report(f"finding entry {len(entries) + 1}", covered, volume(whole))
            box = _grown(survey, region)
            entry = _tested(survey, box, samples)
        entries.append(entry)
        regions += _remainder(region, box)
        covered += volume(box)
    return sorted(entries, key=lambda entry: [span.first for span in entry.ranges.values()])


def _remainder(region: Box, box: Box) -> list[Box]:
    """Boxes that hold the rest of a region, once `box` is cut from its lowest corner."""
    rests = [(*box[:axis], region[axis][len(box[axis]) :], *region[axis + 1 :]) for axis in range(len(box))]
    return [rest for rest in rests if volume(rest)]


def _grown(survey: Survey, region: Box) -> Box:
    """A large box at the region's lowest corner that one candidate serves: grown on all axes at once, then on each."""

    def is_served(box: Box) -> bool:
        for shape in corners(box):
            if not survey.serving(box):
                return False
            survey.optimum(shape)
        return bool(survey.serving(box))

    def widest(base: Box, axes: Sequence[int]) -> Box:
        def cut(length: int) -> Box:
            return tuple(region[axis][:length] if axis in axes else values for axis, values in enumerate(base))

        least = max(len(base[axis]) for axis in axes)
        most = max(len(region[axis]) for axis in axes)
        before = _steps_before(region[axes[0]])
        return cut(_last_true(lambda end: is_served(cut(end - before)), before + least, before + most) - before)

    box = tuple(values[:1] for values in region)
    survey.optimum(lowest(box))
    if not survey.serving(box):
        shapes = survey.shapes
        raise InputError(f"at {shapes.words(lowest(box))}, rule set {shapes.first.rules} gives an illegal tiling")
    box = widest(box, range(len(region)))
    if len(region) > 1:
        for axis in reversed(range(len(region))):
            box = widest(box, [axis])
    return box


def _last_true(holds: Callable[[int], bool], good: int, most: int) -> int:
    """The largest number up to `most` that holds, by bisection from `good`, which does.

    Tiles are round, so a tiling mostly serves up to a round size. Trying those saves half of the solves.
    """
    bad = most
    if good == most or holds(most):
        return most
    while bad - good > 1:
        is_likely_last = good % _ROUND == 0 and bad - good <= _ROUND
        # Far apart, the geometric mean finds the order of magnitude in fewer steps.
        highest_try = min(bad - 1, 2 * math.isqrt((good + 1) * bad))
        middle = good + 1 if is_likely_last else _roundest(good, highest_try)
        if holds(middle):
            good = middle
        else:
            bad = middle
    return good


def _steps_before(values: range) -> int:
    """What turns a length of this range into its last size, counted in steps."""
    return values.start // values.step - 1


def _roundest(above: int, most: int) -> int:
    """The number in `above + 1 .. most` that the largest power of two divides."""
    zeros = (above ^ most).bit_length() - 1
    return most >> zeros << zeros


def _tested(survey: Survey, box: Box, samples: int) -> Entry | None:
    """The entry for a box, or None if a shape was found that its tiling does not serve."""
    shapes = survey.shapes
    gaps = {candidate: survey.gaps(box, candidate) for candidate in survey.serving(box)}
    if not gaps:
        return None
    candidate = min(gaps, key=lambda candidate: (max(gaps[candidate]), sum(gaps[candidate])))
    tiling = survey.tilings[candidate]
    drawn = itertools.islice(spread(box), len(corners(box)) + samples // _RANDOM_SHARE)
    for shape in itertools.chain(survey.ahead(drawn), itertools.islice(_doubtful(survey, box, candidate), samples)):
        survey.optimum(shape)
        if not survey.serves(shape, candidate):
            return None
    solved = survey.solved_in(box)  # more than the loop has seen, since shapes are solved ahead of it
    if not all(survey.serves(shape, candidate) for shape in solved):
        return None
    is_legal = len(solved) == volume(box)
    is_near = is_legal and survey.unproved.isdisjoint(solved)
    if not is_legal:
        with progress.listening(None):
            found = find_failure(
                shapes, lambda shape: TileRule.of(shapes.space(shape).codes(tiling)), box, samples, survey.clock
            )
        if found.shape:
            survey.optimum(found.shape)
            return None
        is_legal = found.is_certain
    return Entry(
        ranges=shapes.spans(box),
        tiling=tiling,
        legality="proved" if is_legal else "sampled",
        optimality="proved" if is_near else "sampled",
        solved=len(solved),
        gap=math.ceil(100 * max(0, *survey.gaps(box, candidate))) / 100,
    )


def _doubtful(survey: Survey, box: Box, candidate: int) -> Iterator[Shape]:
    """Shapes to solve, most doubtful first.

    Costs rise with sizes, as a rule. So a box is left alone when the tiling's cost at its highest shape is near the
    optimum at its lowest, and is halved otherwise.
    """
    waiting: list[tuple[float, Shape, Box]] = []
    halves = [box]
    while True:
        for half in halves:
            most = survey.cost(highest(half), candidate)
            least = survey.optimum(lowest(half))
            if most == math.inf:
                yield highest(half)
            if volume(half) > 1 and not survey.is_near(most, least):
                heapq.heappush(waiting, (-most / max(least, 1), lowest(half), half))
        if not waiting:
            return
        parents = [heapq.heappop(waiting)[-1] for _ in range(min(len(waiting), _HALVED_AT_ONCE))]
        halves = [half for parent in parents for half in _halved(parent)]
        yield from survey.ahead(map(lowest, halves[1::2]))


def _halved(box: Box) -> list[Box]:
    """The two halves of a box, cut at a round size on the axis whose sizes differ by the largest factor."""
    axis = max(range(len(box)), key=lambda axis: (box[axis][-1] + 1) / (box[axis][0] + 1))
    before, length = _steps_before(box[axis]), len(box[axis])
    middle = _roundest(before + length // 4, before + 3 * length // 4) - before
    return [(*box[:axis], part, *box[axis + 1 :]) for part in (box[axis][:middle], box[axis][middle:])]
