"""Solves a whole table, profile or network of problems into a results file, and resumes one."""

import contextlib
import dataclasses
import itertools
import json
import math
import os
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tilesat.core.calibrated import read_calibration
from tilesat.core.chips import ChipChoice
from tilesat.core.chips import chip as find_any_chip
from tilesat.core.io.file_kinds import Kind
from tilesat.core.io.files import StrPath, check_output, guarding_inputs, note_input, replacing
from tilesat.core.io.journal import Journal, line_of, open_journal, read_results
from tilesat.core.io.read import Record
from tilesat.core.limits import check_range, new_clock
from tilesat.core.loading import CalibrationChoice, OperatorChoice
from tilesat.core.request import Request
from tilesat.core.space import MAX_TOP
from tilesat.core.workers import Crash, check_workers, run_jobs
from tilesat.schemas.batch import BatchRow, BatchSummary
from tilesat.schemas.calibration import Calibration
from tilesat.schemas.errors import InputError
from tilesat.schemas.names import fold
from tilesat.schemas.notebook import MAX_ROWS, html_table
from tilesat.solver import DEFAULT_SECONDS, progress
from tilesat.tools.batch.export import check_export, export_layers, overview
from tilesat.tools.batch.jobs import BUNDLE, COLUMNS, Heading, Job, JobReader, bundles, failure, solve_bundle, solve_job
from tilesat.tools.batch.ledger import Ledger
from tilesat.tools.batch.sources import NetworkOptions, open_source

_LISTED = 10  # the most faults, and the most notes, in a summary


@dataclasses.dataclass(frozen=True)
class Batch:
    """A finished batch. Iterate over it for its rows, which are read from the file in the input's order."""

    summary: BatchSummary
    _inputs: frozenset[Path] = dataclasses.field(default=frozenset(), repr=False, compare=False)

    def __iter__(self) -> Iterator[BatchRow]:
        return read_results(self.summary.file)

    def __len__(self) -> int:
        return self.summary.rows

    @staticmethod
    def check_export(path: StrPath) -> None:
        """Refuses a file name that `export` would refuse. Call it before a long batch."""
        check_export(path)

    def export(self, path: StrPath) -> None:
        """Writes each row's best tiling as a flat table (`.csv`, `.parquet`) or as a C++ header (`.h`)."""
        with guarding_inputs(self._inputs):
            export_layers(path, self, self.summary.profile)

    def _repr_html_(self) -> str:
        return html_table([overview(row) for row in itertools.islice(self, MAX_ROWS)], len(self))


@guarding_inputs()
def batch(
    source: StrPath | Iterable[Mapping[str, Any]],
    output: StrPath,
    *,
    op: OperatorChoice | None = None,
    chip: ChipChoice | None = None,
    chip_changes: Mapping[str, Any] | None = None,
    rules: str = "default",
    calibration: CalibrationChoice | None = None,
    top: int = 1,
    time_limit: float = DEFAULT_SECONDS,
    workers: int | None = None,
    scheduler: str | None = None,
    sizes: Mapping[str, Any] | None = None,
    dtype: str | None = None,
    gradients: bool = False,
    vector: bool | None = None,
    python: StrPath | None = None,
) -> Batch:
    """Solves every problem of `source` that `output` does not already answer.

    Parameters
    ----------
    source
        A table (`.csv`, `.jsonl`, `.json`, `.parquet`), an Ascend profile, an `.onnx` model, or rows of `op`,
        `problem` and perhaps `name`, `chip`, `rules` and `count`.
    op, chip, rules
        For the rows that name none.
    calibration
        It applies to the rows of the operator that it was fitted for.
    time_limit
        Seconds for each problem.
    workers, scheduler
        The number of local processes, by default one per core; or the address of a Dask scheduler.
    sizes, dtype, gradients
        For a model: its symbolic sizes, a type to tile in instead of its own, and whether to add its backward pass.
    vector
        Whether to tile the vector kernels too: by default those of a model, and not those of a profile.
    python
        The Python that has the kernels' compiler. Only with it may a row name a kernel, whose file is then run.
    """
    start = time.monotonic()
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    _check(path, Path(output), top, time_limit)
    check_workers(workers, scheduler)
    if chip:
        chip = find_any_chip(chip)
    if calibration is not None and not isinstance(calibration, Calibration):
        calibration = read_calibration(calibration)
    defaults = Request(
        op or "", chip=chip, rules=rules, calibration=calibration, chip_changes=chip_changes or {}, python=python
    )
    opened = open_source(source, defaults, NetworkOptions(sizes or {}, dtype, gradients, vector))
    defaults = dataclasses.replace(defaults, chip=opened.chip or chip)
    reader = JobReader(defaults, path.parent if path else Path(), top, time_limit)

    with contextlib.closing(Ledger()) as ledger:
        notes = [*opened.notes, *_plan(opened.records, reader, ledger, str(path or "the source"))]
        check_output(output, kind=Kind.BATCH)  # the rows may have named further files
        figures = _update_results(output, reader, ledger, notes, workers, scheduler)
    figures |= opened.account(read_results(output))
    summary = BatchSummary(file=str(output), **figures, seconds=time.monotonic() - start)
    with guarding_inputs() as inputs:
        return Batch(summary, frozenset(inputs))


def _update_results(
    output: StrPath, reader: JobReader, ledger: Ledger, notes: list[str], workers: int | None, scheduler: str | None
) -> dict[str, Any]:
    """Solves what the results file lacks, and puts it in order. Returns the summary's figures."""
    with open_journal(output) as journal:
        _read_old(ledger, journal, output)
        work = _solve(reader, ledger, journal, workers, scheduler)
        kept = ledger.prefer_stronger()
        if kept:
            notes.append(f"The time ran out on {kept:,} problems, which keep their earlier, stronger results.")
        moved = _set_aside(ledger, journal, earlier_file(output))
        if moved:
            notes.append(f"{moved:,} earlier results that this run did not replace are in {earlier_file(output)}.")
        return work | _put_in_order(ledger, journal, output, notes) | {"set_aside": moved}


def earlier_file(output: StrPath) -> Path:
    """Where results go that a rerun would otherwise lose: `NAME.earlier.jsonl`."""
    return Path(output).with_suffix(f".earlier{Path(output).suffix}")


def _check(source: Path | None, output: Path, top: int, time_limit: float) -> None:
    if source:
        note_input(source)
    check_output(output, kind=Kind.BATCH)
    if output.suffix.lower() not in (".jsonl", ".ndjson"):
        raise InputError(f"cannot write {output}: end its name in .jsonl; --export writes the results as a table")
    check_range("top", top, 1, MAX_TOP)
    new_clock(time_limit)


def _plan(records: Iterable[Record], reader: JobReader, ledger: Ledger, source: str) -> list[str]:
    """Enters the whole input in the ledger before the results are touched, and returns notes on it.

    An input without any problem is refused, since it must not replace the results.
    """
    first_error = None
    names_chips = False
    for number, record in enumerate(records, 1):
        heading, job = _read_row(record, reader)
        stamp = {"row": number, **dict(heading), "notes": record.notes, "place": _encodable(record.place)}
        if isinstance(job, Job):
            ledger.add_row(stamp, job.depends.key, record.cells)
            ledger.add_subject(*job.subject)
            names_chips |= "chip" in map(fold, record.cells)
        else:
            first_error = first_error or f"{record.place}: {job}"
            ledger.add_bad_row(stamp, _refused(record, job))
        progress.report("reading", number, None)
    if not ledger.job_count():
        raise InputError(f"no row of {source} is a problem; {first_error}" if first_error else f"{source} has no rows")
    if names_chips and reader.defaults.chip:
        return ["Rows that name a chip keep it; --chip is for the others."]
    return []


def _read_row(record: Record, reader: JobReader) -> tuple[Heading, Job | str]:
    """A row's heading, as far as it can be read, and its job or else what is wrong with it."""
    heading = Heading()
    try:
        text = json.dumps(record.cells, default=str, ensure_ascii=False)
        if text != _encodable(text):
            raise InputError("the row holds text that is not Unicode")
        heading = Heading.of(record.cells, counted=False)  # so that a row with a bad count keeps its name
        heading = Heading.of(record.cells)
        return heading, record.error or reader.job(record.cells)
    except InputError as error:
        return heading, str(error)


def _refused(record: Record, error: str) -> BatchRow:
    """The result of a bad row, which repeats what the row said."""
    cells = json.loads(_encodable(json.dumps(record.cells, default=str, ensure_ascii=False)))
    own = {fold(name): value for name, value in cells.items()}
    problem = own.get("problem", {name: value for name, value in cells.items() if fold(name) not in COLUMNS})
    return BatchRow.failed(_encodable(error), str(own.get("op", "")), problem if isinstance(problem, dict) else {})


def _encodable(text: str) -> str:
    """JSON's escapes and a file's name can both hold half of a character, which UTF-8 cannot."""
    return text.encode(errors="replace").decode()


def _read_old(ledger: Ledger, journal: Journal, output: StrPath) -> None:
    """Enters the results of earlier runs in the ledger. A file of only other problems is refused."""
    is_related = False
    for position, old in journal.old_rows():
        if old.depends:
            ledger.add_result(old.depends.key, position, old)
            is_related = is_related or ledger.has_subject(old)
    if ledger.result_count() and not is_related:
        raise InputError(f"{output} holds only the results of other problems; choose another name, or delete it first")


def _set_aside(ledger: Ledger, journal: Journal, path: Path) -> int:
    """Appends to `path` the results that would be lost. They are on disk there before they leave the journal."""
    positions = ledger.unreplaced()
    first = next(positions, None)
    if first is None:
        return 0
    check_output(path, kind=Kind.BATCH)
    with open_journal(path) as earlier:
        for _ in earlier.old_rows():  # refuses a file that is not a batch's, and mends a torn end
            pass
        moved = 0
        for position in itertools.chain([first], positions):
            earlier.add(journal.at(position))
            moved += 1
        earlier.close()
    return moved


def _solve(
    reader: JobReader, ledger: Ledger, journal: Journal, workers: int | None, scheduler: str | None
) -> dict[str, Any]:
    """Solves each distinct problem whose earlier result does not stand, and counts what was done."""
    old_results = ledger.result_count()
    count = ledger.job_count()
    reused = failed = 0

    def jobs() -> Iterator[Job]:
        for job in map(reader.job, ledger.jobs()):
            known = job.depends.model_copy(update={"model": ledger.known_model(job.depends)})
            yield dataclasses.replace(job, depends=known)

    with contextlib.closing(_results(jobs, count, workers, scheduler)) as results:
        for done, (job, result) in enumerate(results, 1):
            ledger.mark_done(job.depends.key)
            if result is None:
                reused += 1
            elif isinstance(result, Crash) or result.error:
                row = failure(job, result.message) if isinstance(result, Crash) else result
                ledger.add_failure(job.depends.key, row)
                failed += 1
                cause = row.error
            else:
                position = journal.add(result.model_copy(update=dict(job.heading)))
                ledger.add_result(job.depends.key, position, result)
            progress.report("solving", done, count)
    if failed == count:  # such as for a misspelt rule set, which must not cost the old results
        raise InputError(f"no problem could be solved: {cause}")
    return {"solved": count - reused - failed, "reused": reused, "dropped": old_results - reused}


def _results(
    jobs: Callable[[], Iterator[Job]], count: int, workers: int | None, scheduler: str | None
) -> Generator[tuple[Job, BatchRow | Crash | None], None, None]:
    """Each of `count` jobs with its result: first those that are solved in bundles, and then the others one by one.

    `jobs()` gives the jobs whose result has not been taken yet.
    """
    left = count
    bundled = bundles(jobs())
    if first := next(bundled, None):
        tasks = itertools.chain([first], bundled)
        with contextlib.closing(
            run_jobs(solve_bundle, tasks, math.ceil(count / BUNDLE), workers, scheduler)
        ) as results:
            for bundle, answers in results:
                for position, answer in () if isinstance(answers, Crash) else answers.items():
                    left -= 1
                    yield bundle[position], answer
    yield from run_jobs(solve_job, jobs(), left, workers, scheduler)


def _put_in_order(ledger: Ledger, journal: Journal, output: StrPath, first_notes: list[str]) -> dict[str, Any]:
    """Replaces the journal by one result for each row of the input, and sums them up."""
    statuses: Counter[str] = Counter()
    notes = dict.fromkeys(first_notes)
    first_faults: list[str] = []
    faults = 0
    time_us = 0.0
    with replacing(output, updating=True) as file:
        for stamp, answer in ledger.rows():
            row = _stamped(answer if isinstance(answer, BatchRow) else journal.at(answer), stamp)
            file.write(line_of(row))
            statuses[str(row.status)] += 1
            if row.fault:
                faults += 1
                if faults <= _LISTED:
                    first_faults.append(row.error or f"{stamp['place']}: {row.fault}")
            time_us += row.total_us
            for note in (*row.notes, *row.layer_notes):
                if len(notes) < _LISTED:
                    notes[f"{row.op}: {note}"] = None
        journal.close()  # Windows replaces no open file
    totals = {"rows": statuses.total(), "statuses": statuses, "time_us": time_us, "notes": list(notes)}
    return totals | {"faults": faults, "first_faults": first_faults}


def _stamped(row: BatchRow, stamp: Mapping[str, Any]) -> BatchRow:
    """A shared result, with the number, name, count and place of one input row."""
    own = {name: stamp[name] for name in ("row", "name", "count")}
    error = f"{stamp['place']}: {row.error}" if row.error else None
    return row.model_copy(update=own | {"layer_notes": stamp["notes"], "error": error})
