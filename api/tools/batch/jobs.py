"""Turns a table's row into a job, and a job into a result."""

import contextlib
import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tilesat.core.calibrated import calibrated
from tilesat.core.loading import operator, operators
from tilesat.core.operator import Operator
from tilesat.core.request import Request
from tilesat.core.roofline import roofline
from tilesat.core.rows import RowReader
from tilesat.core.solving import solve_together
from tilesat.core.space import Space
from tilesat.schemas.base import Schema, Size
from tilesat.schemas.batch import BatchRow, Depends
from tilesat.schemas.calibration import Calibration
from tilesat.schemas.errors import InputError, LimitError
from tilesat.schemas.names import fold
from tilesat.schemas.results import SolveResult
from tilesat.schemas.rows import REMARKS
from tilesat.solver.digest import digest, model_digest
from tilesat.solver.engines.best import Clock

COLUMNS = ("op", "problem", "chip", "rules", "name", "count")
BUNDLE, _LEAST_BUNDLE = 128, 16  # jobs


class Heading(Schema):
    """The columns of a row that do not change its result."""

    name: str | None = None
    count: Size = 1

    @classmethod
    def of(cls, cells: Mapping[str, Any], *, counted: bool = True) -> Self:
        """A row's name and, if `counted`, its count."""
        own = {fold(name): value for name, value in cells.items()}
        name = str(own["name"]) if "name" in own else None
        return cls.parse({"name": name, "count": own.get("count", 1) if counted else 1}, "row")


@dataclass(frozen=True)
class Job:
    """One distinct problem to solve, in a form that can be sent to a worker.

    `depends.model` is the model's digest in an earlier result that may still stand, or else empty. `subject` is the
    operator's name and the problem's required fields.
    """

    request: Request
    depends: Depends
    subject: tuple[str, Mapping[str, Any]]
    heading: Heading

    @property
    def seconds(self) -> float:
        return self.depends.time_limit or math.inf


class JobReader:
    """Turns the rows of one table into jobs.

    `defaults` has the operator, chip and rule set for the rows that name none; its `op` may be empty. Its chip changes
    apply to every row, and its calibration to the rows whose prices it holds. Files are looked for in `folder`.
    """

    def __init__(self, defaults: Request, folder: Path, top: int, time_limit: float) -> None:
        self.defaults = defaults
        self._folder = folder
        self._top = top
        self._time_limit = None if time_limit == math.inf else time_limit
        # Most rows share their operator and chip, which may each be a file.
        self._operator = functools.lru_cache(maxsize=256)(self._load_operator)
        self._chip = functools.lru_cache(maxsize=256)(self._load_chip)

    def job(self, cells: Mapping[str, Any]) -> Job:
        """The job of one row. A bad row raises `InputError`."""
        named = {fold(name): str(value) for name, value in cells.items() if fold(name) in ("op", "chip", "rules")}
        op = self._operator(named.get("op"))
        problem = _problem(op, cells)
        stated = op.problem.parse(op.dialect.read_problem(op, problem), f"problem of {op.name}")
        chip, chip_digest = self._chip(named.get("op"), named.get("chip"))
        parsed = op.completed(stated, chip).model_dump(mode="json")
        rules = named.get("rules", self.defaults.rules).lower()
        depends = Depends(
            problem=digest([op.name, _origin(op, named.get("op", "")), parsed]),
            chip=chip_digest,
            rules=rules,
            model="",
            top=self._top,
            time_limit=self._time_limit,
        )
        required = {name: parsed.get(name) for name, field in op.problem.model_fields.items() if field.is_required()}
        sent = op.name if op is _built_in(op.name) else op  # a worker finds a built-in operator by its name
        return Job(Request(sent, problem, chip, rules), depends, (op.name, required), Heading.of(cells))

    def _load_operator(self, named: str | None) -> Operator:
        choice = self.defaults.op
        if named:
            file, _, function = named.partition("::")
            suffix = Path(file).suffix.lower()
            if suffix == ".py" and not (function and self.defaults.python):
                leave = ", or allow its kernels by naming their compiler with --python" if function else ""
                raise InputError(f"a table may not run a program; leave op empty, and give {named[:80]} as --op{leave}")
            choice = self._folder / named if suffix else named
        if not choice:
            raise InputError("the row names no operator; add a column op, or give --op")
        op, fit = operator(choice, python=self.defaults.python), self.defaults.calibration
        return calibrated(op, fit, must_apply=False) if isinstance(fit, Calibration) else op

    def _load_chip(self, op_named: str | None, named: str | None) -> tuple[Any, str]:
        """The chip, and the digest of its figures."""
        choice = named or self.defaults.chip
        if named and named.lower().endswith(".ini"):
            choice = self._folder / named
        chip = Request(self._operator(op_named), chip=choice, chip_changes=self.defaults.chip_changes).device()
        figures = chip.model_dump(mode="json")
        if chip.note:
            figures["note"] = chip.note
        return chip, digest(figures)


def _built_in(name: str) -> Operator | None:
    return operator(name) if name in operators() else None


def _origin(op: Operator, named: str) -> str | None:
    """Where an operator came from, if it is not built in. Two files may give one name, even that of a built-in one."""
    if "." in named:
        return named
    built_in = _built_in(op.name)
    return None if built_in and op.build is built_in.build else "--op"


def _problem(op: Operator, cells: Mapping[str, Any]) -> dict[str, Any]:
    """The row's `problem`, with its other cells. Beside a `problem` object, cells that mean nothing here may stand."""
    fields = set(map(fold, op.problem.model_fields))
    flat = {name: value for name, value in cells.items() if fold(name) in fields - {*COLUMNS}}
    others = {name: value for name, value in cells.items() if fold(name) not in {*fields, *COLUMNS, *REMARKS}}
    nested = next((value for name, value in cells.items() if fold(name) == "problem"), None)
    if nested is None:
        return flat | others
    if not isinstance(nested, Mapping):
        raise InputError("problem must be an object of names and values; in CSV, give each field a column")
    return RowReader(op, COLUMNS).problem("the row", nested, flat | others)


def solve_job(job: Job) -> BatchRow | None:
    """The job's result, or None if the model is still the one that the earlier result came from."""
    try:
        space = job.request.space()
        model = _digest(space)
        if model == job.depends.model:
            return None
        return _row(job, space, model, space.solve(job.depends.top, job.seconds))
    except (InputError, LimitError) as error:
        return failure(job, str(error))
    except Exception as error:  # a fault in one row's model must not end the others
        return failure(job, f"{type(error).__name__}: {error}")


def bundles(jobs: Iterable[Job]) -> Iterator[list[Job]]:
    """Lists of jobs that may gain from being solved together. Other jobs are left out."""
    waiting: dict[tuple[str, str, str], list[Job]] = {}
    for job in jobs:
        if isinstance(job.request.op, str) and job.depends.top == 1:
            kind = job.request.op, job.depends.chip, job.depends.rules
            waiting.setdefault(kind, []).append(job)
            if len(waiting[kind]) == BUNDLE:
                yield waiting.pop(kind)
    yield from (bundle for bundle in waiting.values() if len(bundle) >= _LEAST_BUNDLE)


def solve_bundle(jobs: Sequence[Job]) -> dict[int, BatchRow | None]:
    """What `solve_job` gives, by position, for those jobs that one short search settles."""
    answers: dict[int, BatchRow | None] = {}
    spaces = {}
    for position, job in enumerate(jobs):
        with contextlib.suppress(Exception):  # `solve_job` will meet it again, and report it
            space = job.request.space()
            if job.depends.model and job.depends.model == _digest(space):
                answers[position] = None
            else:
                spaces[position] = space
    with contextlib.suppress(Exception):  # such as too little memory; the rest are then solved alone
        results = solve_together(list(spaces.values()), Clock(jobs[0].seconds))
        for (position, space), result in zip(spaces.items(), results, strict=True):
            if result:
                answers[position] = _row(jobs[position], space, _digest(space), result)
    return answers


def _row(job: Job, space: Space, model: str, result: SolveResult) -> BatchRow:
    """The result, with each of its tilings verified."""
    verdicts = [
        own.verify(found.tiling, time_limit=job.seconds, repair=False).legal
        for found in result.solutions
        for variant, own in space.alternatives or [({}, space)]
        if variant == found.variant
    ]
    return BatchRow(
        **dict(result),
        verified=all(verdicts) if verdicts else None,
        roofline=roofline(space.instance),
        depends=job.depends.model_copy(update={"model": model}),
    )


def _digest(space: Space) -> str:
    return digest([[variant, *_model_digests(own)] for variant, own in space.alternatives or [({}, space)]])


def _model_digests(space: Space) -> list[str]:
    """A rule set may search another model than the one that verifies its answers."""
    models = dict.fromkeys([space.instance.searched_model(space.rules), space.model])
    return [model_digest(model, space.rules) for model in models]


def failure(job: Job, message: str) -> BatchRow:
    """The result of a job that could not be solved."""
    op = job.request.op
    row = BatchRow.failed(message, op.name if isinstance(op, Operator) else str(op), job.request.problem)
    return row.model_copy(update={"chip": getattr(job.request.chip, "name", None), "rules": job.request.rules})
