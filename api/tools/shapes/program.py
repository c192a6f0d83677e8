"""Sends shapes through the user's own tiling program, and verifies the tilings that come back."""

import bisect
import contextlib
import functools
import itertools
import math
import shlex
import statistics
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tilesat.core.io.read import read_rows
from tilesat.core.measure import RunError, run_to_end, words_of
from tilesat.core.rows import is_remark
from tilesat.schemas.dispatch import Failure, Gap, Proof
from tilesat.schemas.errors import InputError, LimitError, at_place
from tilesat.schemas.names import fold, resolve_keys
from tilesat.schemas.terms import Status
from tilesat.solver import progress
from tilesat.solver.engines.best import Clock
from tilesat.solver.fields import Field
from tilesat.solver.model import Model
from tilesat.solver.queries.evaluation import evaluate_columns, evaluate_table
from tilesat.solver.queries.over_sizes import TileRule
from tilesat.tools.shapes.judge import failure_at, legal_codes, notes_on_left_out, status_of
from tilesat.tools.shapes.ranges import Shape, Shapes, in_turn, smallest_share, volume

Tilings = dict[Shape, dict[str, int]]
_OUTPUT = "output.csv"
_GAP_SHAPES, _GAP_SECONDS = 24, 3.0


def check_program(shapes: Shapes, command: str | Sequence[str], samples: int, clock: Clock) -> Proof:
    """Finds the smallest of the sampled shapes at which the program crashes, or gives no legal tiling."""
    words = words_of(command)
    asked = sorted(in_turn(shapes.box, samples), key=lambda shape: (sum(shape), shape))
    tilings, crash = _answers(shapes, words, asked, clock)
    answered = list(itertools.takewhile(tilings.__contains__, asked))

    def rule_at(shape: Shape) -> TileRule:
        return TileRule.of(tilings[shape])

    checked, is_illegal = _legal_so_far(shapes, answered, tilings, clock)
    is_smallest = checked < smallest_share(shapes.box, samples)
    failure = None
    if is_illegal:
        failure = failure_at(shapes, rule_at, asked[checked], is_smallest, clock.seconds)
    elif checked == len(answered) < len(asked):
        reason = crash.get(asked[checked], "the program prints no whole row for this shape")
        failure = Failure(sizes=shapes.sizes(asked[checked]), is_smallest=is_smallest, reasons=[reason], verdict=None)
    subject = shapes.subject()
    subject["notes"] += notes_on_left_out(shapes.first, rule_at(answered[0]), "program") if answered else []
    return Proof(
        **subject,
        status=status_of(failure, checked == volume(shapes.box)),
        method="verify",
        rule={},
        command=shlex.join(words),
        shapes=volume(shapes.box),
        checked=checked + (failure is not None),
        failure=failure,
        gap=_gap(shapes, [shape for shape in asked if shape in tilings], tilings),
        seconds=clock.elapsed,
    )


def _answers(shapes: Shapes, words: list[str], asked: list[Shape], clock: Clock) -> tuple[Tilings, dict[Shape, str]]:
    """The program's tilings. If it crashes: those before the crash, and the shape and the manner of the crash."""

    def crash(count: int) -> str | None:
        try:
            with _printed(words, asked[:count], clock):
                return None
        except RunError as error:
            return f"the program ends with {error}"

    with contextlib.suppress(RunError), _printed(words, asked, clock) as table:
        return read_tilings(shapes, table), {}
    if manner := crash(0):
        raise InputError(f"even with no shape to read, {manner}")
    # What a program had buffered is lost in a crash, so its last row does not tell the place.
    survived = bisect.bisect_left(range(1, len(asked)), True, key=lambda count: crash(count) is not None)
    manner = crash(survived + 1)
    if manner is None:
        raise InputError("the program failed once, and not again on the same shapes")
    with contextlib.suppress(RunError), _printed(words, asked[:survived], clock) as table:
        return read_tilings(shapes, table) if survived else {}, {asked[survived]: manner}
    return {}, {asked[0]: "the program fails only at times"}


@contextlib.contextmanager
def _printed(words: list[str], asked: Sequence[Shape], clock: Clock) -> Iterator[Path]:
    """The file of what the program prints for these shapes."""
    with tempfile.TemporaryDirectory() as folder:
        given, table = Path(folder, "shapes"), Path(folder, _OUTPUT)
        given.write_text("".join(" ".join(map(str, shape)) + "\n" for shape in asked))
        try:
            with given.open("rb") as lines, table.open("w+b") as out:
                run_to_end(words, lines, out, clock.seconds)
        except subprocess.TimeoutExpired:
            raise LimitError(
                f"the program did not end within {clock.seconds:g} s; raise --time-limit, or lower --samples"
            ) from None
        try:
            yield table
        except InputError as error:
            raise InputError(str(error).replace(str(table), "the program's output")) from None


def read_tilings(shapes: Shapes, table: Path) -> Tilings:
    """Rows that lack a value are left out: the solver would complete them, and they could pass."""
    model = shapes.first.model
    fields = {**model.fields, **{name: Field.chosen(name, [0], "a size") for name in shapes.names}}
    encode = functools.cache(lambda name, text: fields[name].encode(text))
    rows = list(read_rows(table, fields))
    with at_place(str(table)):
        columns = _columns(shapes, dict.fromkeys(name for _, cells in rows for name in cells), fields)
    tilings: Tilings = {}
    for place, cells in rows:
        try:
            codes = {name: encode(name, cells[column]) for name, column in columns.items()}
        except KeyError:
            continue
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        shape = tuple(map(codes.pop, shapes.names))
        if tilings.setdefault(shape, codes) != codes:
            raise InputError(f"{place}: a second tiling for {shapes.words(shape)}; print one row for each shape")
    return tilings


def _columns(shapes: Shapes, header: Mapping[str, Any], fields: Mapping[str, Field]) -> dict[str, str]:
    """The column of each size and field."""
    own = set(map(fold, fields))
    stated = {name: name for name in header if not is_remark(name, own)}
    columns = resolve_keys("column", stated, [*fields, *shapes.first.model.ignored])
    columns = {name: column for name, column in columns.items() if name in fields}
    if not columns.keys() > set(shapes.names):
        example = ",".join([*shapes.names, *shapes.first.fields[:2]])
        raise InputError(f"print a header of the sizes and the tiling's fields, such as {example}, and then the rows")
    return columns


def _legal_so_far(shapes: Shapes, answered: list[Shape], tilings: Tilings, clock: Clock) -> tuple[int, bool]:
    """How many of the first shapes have a legal tiling, and whether the next is known not to.

    The first open row is verified in its own model. A symbolic model then clears every row that the same values of the
    left-out fields make legal.
    """
    is_symbolic = bool(answered) and shapes.first.is_judged_by_model and shapes.is_symbolic
    model, rows = shapes.first.model, np.arange(len(answered))
    columns = _as_columns(shapes, answered, tilings) if is_symbolic else {}
    tried: list[dict[str, int]] = []
    while len(rows):
        if tried and clock.left <= 0:
            return int(rows[0]), False
        whole = legal_codes(shapes, lambda shape: TileRule.of(tilings[shape]), answered[rows[0]], Clock(clock.seconds))
        if whole is None:
            return int(rows[0]), True
        rows = rows[1:]
        completion = {name: code for name, code in whole.items() if name not in columns}
        if completion not in tried[-1:]:
            tried.append(completion)
            if is_symbolic and len(rows):
                rows = rows[~_are_legal(model, {name: column[rows] for name, column in columns.items()}, completion)]
        progress.report("verifying", len(answered) - len(rows), len(answered))
    return len(answered), False


def _as_columns(shapes: Shapes, answered: list[Shape], tilings: Tilings) -> dict[str, np.ndarray]:
    """The sizes, the given fields, and the left-out fields that can only take their default."""
    model = shapes.first.model
    columns = dict(zip(shapes.names, np.array(answered, np.int64).T, strict=True))
    for name in tilings[answered[0]]:
        columns[name] = np.array([tilings[shape][name] for shape in answered], np.int64)
    for name, default in model.assumed.items():
        if name not in columns and name not in model.yielding and not model.variables_read([default], columns):
            columns[name] = np.broadcast_to(evaluate_columns(model, [default], columns)[0], len(answered))
    return columns


def _are_legal(model: Model, columns: dict[str, np.ndarray], completion: Mapping[str, int]) -> np.ndarray:
    count = len(next(iter(columns.values())))
    columns = columns | {name: np.full(count, code) for name, code in completion.items()}
    evaluated = evaluate_table(model, [*model.rules("legal"), model.computable()], columns, count)
    return np.take(~evaluated.patterns.any(axis=1), evaluated.pattern_of)


def _gap(shapes: Shapes, answered: list[Shape], tilings: Tilings) -> Gap | None:
    """Solves some shapes, evenly spaced from the largest, and compares the costs where the tiling is legal."""
    if not answered or shapes.first.model.cost is None or not shapes.first.is_judged_by_model:
        return None
    clock, gaps = Clock(_GAP_SECONDS), dict[Shape, float]()
    step = math.ceil(len(answered) / _GAP_SHAPES)
    for shape in answered[::-step]:
        if clock.left <= 0:
            break
        space = shapes.space(shape)
        with progress.listening(None), contextlib.suppress(LimitError):
            verdict = space.verify_codes(tilings[shape], time_limit=_GAP_SECONDS, repair=False)
            best = space.solve(time_limit=_GAP_SECONDS) if verdict.legal else None
            if verdict.cost and best and best.status is Status.OPTIMAL and (least := best.solutions[0].cost):
                gaps[shape] = max(100 * (verdict.cost.cycles / max(least.cycles, 1) - 1), 0)
    if not gaps:
        return None
    worst = max(gaps, key=gaps.__getitem__)
    return Gap(
        solved=len(gaps), median=statistics.median(gaps.values()), worst=gaps[worst], worst_at=shapes.sizes(worst)
    )
