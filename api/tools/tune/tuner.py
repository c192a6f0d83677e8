"""Tunes with the device in the loop: proposes a few tilings, and learns from each measured time."""

import contextlib
import functools
import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tilesat.core.chips import find_chip
from tilesat.core.io.file_kinds import Kind
from tilesat.core.io.files import StrPath, check_output, for_update, guarding_inputs, is_same_file
from tilesat.core.limits import check_range, new_clock
from tilesat.core.loading import overridden
from tilesat.core.measure import MAX_SECONDS, Command, Measure, RunError, as_text, by_function
from tilesat.core.rows import read_time, read_timings
from tilesat.core.space import Space
from tilesat.schemas.errors import InputError, at_place
from tilesat.schemas.names import fold
from tilesat.schemas.rows import Row
from tilesat.schemas.tuning import Trial, TuneResult
from tilesat.solver import DEFAULT_SECONDS
from tilesat.solver.queries.evaluation import with_assumed
from tilesat.tools.tune.calibrate import Table, read_table
from tilesat.tools.tune.log import TuningLog
from tilesat.tools.tune.propose import Candidates
from tilesat.tools.tune.surrogate import Surrogate

DEFAULT_RUNS = 8
DEFAULT_TIMEOUT = 600.0
MAX_RUNS = 1000
_MOST_DEATHS = 2  # one may be the user's own kill
_FUNCTION = "a Python function"  # in the log, in place of a command
_UNKNOWN_COMMAND = "Some runs in the log name no command, and are taken to be this command's."


class _Run(NamedTuple):
    """A finished run of the candidate with this `number`. Told times name no `command`."""

    number: int
    trial: Trial
    command: str | None


def tune(
    space: Space,
    measure: Measure | str | Sequence[str],
    *,
    log: StrPath | None,
    runs: int = DEFAULT_RUNS,
    timeout: float = DEFAULT_TIMEOUT,
    among: Table | None = None,
) -> TuneResult:
    """Times a few well-chosen tilings, and returns the fastest. `Tuner` has the parameters, and more control."""
    return Tuner(space, log=log, among=among).run(measure, runs=runs, timeout=timeout)


class Tuner:
    """Proposes tilings of a space with `ask`, and learns their times from `tell`.

    Parameters
    ----------
    log
        A `.jsonl` file that gets each run at once, and from which a later tuner resumes. None keeps nothing.
    among
        A table of the only tilings that may be proposed, such as kernels that are already compiled.
    retry
        Forget the log's failed runs, so that their tilings may be proposed again.
    time_limit
        For finding the model's optimum.
    """

    def __init__(
        self,
        space: Space,
        *,
        log: StrPath | None,
        among: Table | None = None,
        retry: bool = False,
        time_limit: float = DEFAULT_SECONDS,
    ) -> None:
        if not space.is_judged_by_model:
            raise InputError(
                "tune needs a model of what is legal; for a kernel, give the configs of `maximal --emit triton` to its "
                "own autotuner, or tune the file that `init --from` writes"
            )
        self._space = space
        self._log = None if log is None else TuningLog(log)
        self._variants, self._spaces = zip(*(space.alternatives or [({}, space)]), strict=True)
        self._choices = list(dict.fromkeys(name for variant in self._variants for name in variant))
        self._candidates = Candidates(self._spaces)
        self._notes: list[str] = []
        self._runs: list[_Run] = []
        self._inside: set[int] = set()  # of the candidates that have run, those that lie in the space
        self._pending: list[int] = []  # the candidates that were proposed and have not run
        self._search_seconds = new_clock(time_limit).seconds if among is None else None
        with guarding_inputs() as self._inputs:
            if among is not None:
                self._offer(read_table(space.operator, among))
        self._baseline = None
        if baseline := space.baseline_tiling(new_clock(time_limit)):
            _, stock = baseline
            index = self._variants.index(stock.variant)
            codes = self._spaces[index].codes(stock.tiling)
            self._baseline, _ = self._candidates.add_given(index, codes, offer=among is None)
        self._read_log(retry)
        self._resumed = len(self._runs)

    def _read_log(self, retry: bool = False) -> None:
        """Takes in this problem's runs that the log has gained."""
        if self._log is None:
            return
        for place, cells in self._log.new_rows():
            command = str(cells["command"]) if cells.get("command") else None
            rest = {name: value for name, value in cells.items() if name != "command"}
            for row in read_timings(self._space.operator, [(place, rest)]):
                if retry and not row.time_us:
                    continue
                index = self._alternative(row)
                if index is not None:
                    number, trial = self._trial_of(index, row)
                    self._runs.append(_Run(number, trial, command))

    def _keep_only(self, command: str) -> None:
        """Refuses another command's times, and forgets its failures, which may have been that command's own fault."""
        is_ours = [run.command in (None, command) for run in self._runs]
        for run in self._runs:
            if run.trial.time_us and run.command not in (None, command):
                holder = self._log.name if self._log else "this tuner"
                raise InputError(
                    f"{holder} holds times of this problem from {run.command!r}, which cannot be compared with those"
                    f" of {command!r}; run that again, or choose another log"
                )
        self._resumed = sum(is_ours[: self._resumed])
        self._runs = list(itertools.compress(self._runs, is_ours))

    def _allowed(self) -> np.ndarray:
        """Which candidates may be proposed. The search for them waits until now, since telling times needs none."""
        if self._search_seconds is not None:
            self._candidates.search(new_clock(self._search_seconds))
            self._search_seconds = None
        return np.array(self._candidates.allowed, bool)

    def _offer(self, rows: Sequence[Row]) -> None:
        """Allows the tilings of a table, as far as they lie in the space."""
        inside = 0
        for row in rows:
            index = self._alternative(row)
            if index is None:
                continue
            with at_place(row.place):
                _, is_inside = self._candidates.add_given(index, self._codes(index, row), offer=True)
            if is_inside:
                inside += 1
        if inside < len(rows):
            self._notes.append(f"{len(rows) - inside} of the {len(rows)} given tilings are outside this space.")

    def _codes(self, index: int, row: Row) -> dict[str, int]:
        return with_assumed(self._spaces[index].model, self._spaces[index].codes(row.tiling))

    def _alternative(self, row: Row) -> int | None:
        """The space that a row is for, if any. What the row leaves out of its problem is taken to be ours."""
        op, chip = self._space.operator, self._space.instance.chip
        if row.unsupported or (row.chip and chip and not self._is_our_chip(row.chip)):
            return None
        problems = [space.instance.problem for space in self._spaces]
        stated = op.dialect.read_problem(op, row.problem)
        try:
            problem = op.problem.parse(overridden(self._space.instance.problem.model_dump(), stated), row.place)
        except InputError:
            return None
        if problem not in problems and problem == self._space.instance.problem:
            raise InputError(f"{row.place}: the row must also give {' and '.join(self._variants[0])}")
        return problems.index(problem) if problem in problems else None

    def _is_our_chip(self, name: str) -> bool:
        ours = self._space.instance.chip.name
        if fold(name) == fold(ours):
            return True
        try:
            return bool(find_chip(name, self._space.operator.catalogue).name == ours)
        except InputError:
            return False

    def _trial(self, number: int) -> Trial:
        candidates, chip = self._candidates, self._space.instance.chip
        cycles = candidates.cycles(number)
        variant = self._variants[candidates.listed[number].space]
        freq_mhz = getattr(chip, "freq_mhz", None)
        predicted_us = cycles / freq_mhz if freq_mhz and cycles else None
        return Trial(tiling=candidates.tiling(number), variant=variant, predicted_us=predicted_us)

    def _trial_of(self, index: int, row: Row) -> tuple[int, Trial]:
        with at_place(row.place):
            number, is_inside = self._candidates.add_given(index, self._codes(index, row), offer=False)
        if is_inside:
            self._inside.add(number)
        error = None if row.time_us else row.error or "failed"
        return number, self._trial(number).model_copy(update={"time_us": row.time_us, "error": error})

    def _times(self) -> dict[int, float]:
        """The median time of each candidate that has one."""
        times: dict[int, list[float]] = {}
        for number, trial, _ in self._runs:
            if trial.time_us:
                times.setdefault(number, []).append(trial.time_us)
        return {number: float(np.median(repeats)) for number, repeats in times.items()}

    def ask(self, count: int = 1) -> list[Trial]:
        """Up to `count` legal tilings that were not proposed before: the optimum, the baseline, then the promising."""
        check_range("the number of tilings", count, 1, MAX_RUNS)
        times = self._times()
        tried = [run.number for run in self._runs]
        allowed = self._allowed()
        allowed[[*tried, *self._pending]] = False
        if not allowed.any():
            return []
        surrogate = Surrogate(*self._candidates.arrays())
        failed = sorted(set(tried) - times.keys())
        proposed: list[int] = []
        while allowed.any() and len(proposed) < count:
            is_first = not tried and not self._pending
            if self._baseline is not None and allowed[self._baseline] and not is_first:
                number = self._baseline
            else:
                apart = self._candidates.apart_from(self._pending, allowed)  # near twins would waste a run
                number = surrogate.choose(times, failed, self._pending, apart)
            allowed[number] = False
            self._pending.append(number)
            proposed.append(number)
        return [self._trial(number) for number in proposed]

    def tell(self, tiling: Trial | Mapping[str, Any], time_us: float | None, error: str | None = None) -> Trial:
        """Records a run of any tiling of this problem. A failed run has no time."""
        values = tiling.variant | tiling.tiling if isinstance(tiling, Trial) else tiling
        variant = {name: value for name, value in values.items() if name in self._choices}
        row = Row("tell", {name: value for name, value in values.items() if name not in variant}, variant)
        index = self._alternative(row)
        if index is None:
            raise InputError(f"tell: {variant} is none of this problem's alternatives")
        return self._record(*self._trial_of(index, replace(row, time_us=read_time(time_us), error=error)))

    def _record(self, number: int, trial: Trial, command: str | None = None) -> Trial:
        if self._log:
            self._log.append(self._row(number) | {"command": command, "time_us": trial.time_us, "error": trial.error})
        self._runs.append(_Run(number, trial, command))
        self._pending = [other for other in self._pending if other != number]
        return trial

    def _row(self, number: int) -> dict[str, Any]:
        subject = self._spaces[self._candidates.listed[number].space].subject()
        return {name: subject[name] for name in ("op", "chip", "problem")} | {"tiling": self._candidates.tiling(number)}

    def ask_file(self, path: StrPath, count: int) -> list[Trial]:
        """Writes proposals as a table whose empty `time_us` column is to be filled in, for `tell_file`."""
        import pyarrow as pa

        from tilesat.core.io.write import write_table

        if self._log and is_same_file(path, self._log.path):
            raise InputError(f"{path} is the log; choose another name for the proposals")
        check_output(path, self._inputs, Kind.TIMINGS)
        with for_update():
            old = read_table(self._space.operator, path) if Path(path).exists() else []
        if any(trial.time_us for _, trial in self._unknown_runs(old)):
            raise InputError(f"{path} holds times that are not in the log; tell them first, or choose another name")
        subject = self._space.subject()
        trials = self.ask(count)
        stated = {"chip": subject["chip"], **subject["problem"]}
        flat = {name: value for name, value in stated.items() if value is not None and "{" not in json.dumps(value)}
        shared = {name: as_text(value) if isinstance(value, list) else value for name, value in flat.items()}
        if trials:
            blank = dict.fromkeys(name for trial in trials for name in trial.tiling)  # not every trial has them all
            table = pa.Table.from_pylist(
                [shared | trial.variant | blank | trial.tiling | {"time_us": None} for trial in trials]
            )
            table = table.set_column(table.num_columns - 1, "time_us", pa.nulls(len(table), pa.float64()))
            write_table(path, table.schema, table.to_batches(), Kind.TIMINGS)
        return trials

    def tell_file(self, table: Table) -> list[Trial]:
        """Records the runs of a table, except those that are already known. A row with no time is a failed run."""
        with for_update():  # once its times are told, the next proposals may take its place
            rows = read_table(self._space.operator, table)
        if not any(row.time_us or row.error for row in rows):
            name = table if isinstance(table, str | Path) else "the table"
            raise InputError(f"{name} holds no time; fill in time_us, and write failed for a run that failed")
        return [self._record(number, trial) for number, trial in self._unknown_runs(rows)]

    def _unknown_runs(self, rows: Sequence[Row]) -> list[tuple[int, Trial]]:
        """The runs among these rows that are not yet recorded."""
        known = {(run.number, run.trial.time_us) for run in self._runs}
        unknown = []
        for row in rows:
            index = self._alternative(row)
            if index is None:
                raise InputError(f"{row.place}: the row is for another problem or chip")
            number, trial = self._trial_of(index, row)
            if (number, trial.time_us) not in known:
                unknown.append((number, trial))
        return unknown

    def run(
        self,
        measure: Measure | str | Sequence[str],
        *,
        runs: int = DEFAULT_RUNS,
        timeout: float = DEFAULT_TIMEOUT,
        on_trial: Callable[[Trial], None] | None = None,
    ) -> TuneResult:
        """Times tilings until there are `runs`, counting failed ones and those in the log.

        `measure` is a command, or a function from a tiling to microseconds. A run fails if it raises, gives no time,
        or lasts more than `timeout` seconds.
        """
        check_range("runs", runs, 1, MAX_RUNS)
        if not isinstance(timeout, int | float) or not 0 < timeout <= MAX_SECONDS:
            raise InputError(f"the timeout must be more than 0 and at most {MAX_SECONDS} seconds, not {timeout!r}")
        timer = functools.partial(by_function, measure) if callable(measure) else self._command(measure)
        command = timer.line if isinstance(timer, Command) else _FUNCTION
        while trial := self._run_next(runs, command, lambda values: timer(values, timeout)):
            if on_trial:
                on_trial(trial)
        resumed_commands = [run.command for run in self._runs[: self._resumed]]
        if None in resumed_commands and _UNKNOWN_COMMAND not in self._notes:
            self._notes.append(_UNKNOWN_COMMAND)
        return self.result()

    def _run_next(self, runs: int, command: str, timer: Callable[[dict[str, Any]], float]) -> Trial | None:
        """Processes that share a log take turns at a problem, and each learns from the others' runs."""
        subject = self._space.subject()
        sizes = [value for value in subject["problem"].values() if type(value) is int]  # alternatives share these
        with self._log.turn([subject["op"], subject["chip"], sizes]) if self._log else contextlib.nullcontext():
            self._read_log()
            self._keep_only(command)
            if sum(run.number in self._inside for run in self._runs) >= runs or not self.ask():
                return None
            return self._time(self._pending.pop(), command, timer)

    def _time(self, number: int, command: str, timer: Callable[[dict[str, Any]], float]) -> Trial:
        """Times a candidate, and records the outcome even if Ctrl-C comes just then."""
        trial = self._trial(number)
        done = len(self._runs)
        self._inside.add(number)
        with self._log.attempt(self._row(number)) if self._log else contextlib.nullcontext(0) as deaths:
            try:
                if deaths >= _MOST_DEATHS:
                    raise RunError(f"the process died in this run {deaths} times")
                outcome: dict[str, Any] = {"time_us": timer(self._values(trial))}
            except RunError as error:
                outcome = {"error": str(error)}
            try:
                return self._record(number, trial.model_copy(update=outcome), command)
            except KeyboardInterrupt:  # a run that is saved twice does no harm
                if len(self._runs) == done:
                    self._record(number, trial.model_copy(update=outcome), command)
                raise

    def _values(self, trial: Trial) -> dict[str, Any]:
        """What a timer is given: every choice and every field. One that the trial's alternative lacks is 0."""
        stated: dict[str, Any] = self._space.instance.problem.model_dump(mode="json", include=set(self._choices))
        return stated | trial.variant | dict.fromkeys(self._candidates.fields, 0) | trial.tiling

    def _command(self, words: str | Sequence[str]) -> Command:
        command = Command(words, [*self._choices, *self._candidates.fields], self._space.subject()["problem"])
        if missing := [name for name in command.unpassed if name in self._choices]:
            raise InputError(f"the proposals differ in {missing[0]}, so the command needs {{{missing[0]}}}")
        offered = [self._candidates.tiling(number) for number in np.flatnonzero(self._allowed()).tolist()]
        if varying := [name for name in command.unpassed if len({tiling.get(name) for tiling in offered}) > 1]:
            self._notes.append(f"The command is not given {', '.join(varying)}, in which the proposals may differ.")
        return command

    def result(self) -> TuneResult:
        """The runs so far, and the fastest."""
        times = self._times()
        timed = {number: self._trial(number).model_copy(update={"time_us": time}) for number, time in times.items()}
        ranking = sorted((number for number in times if number in self._inside), key=times.__getitem__)
        best = next(iter(ranking), None)
        winner = self._space if best is None else self._spaces[self._candidates.listed[best].space]
        subject = winner.subject()
        subject["notes"] += self._notes
        if self._search_seconds is None and not any(self._candidates.allowed):
            subject["notes"].append("There is no legal tiling to propose; `tilesat solve` says why.")
        return TuneResult(
            **subject,
            best=None if best is None else timed[best],
            usual=None if self._baseline is None else timed.get(self._baseline),
            ranking=[timed[number] for number in ranking],
            trials=[run.trial for run in self._runs],
            resumed=self._resumed,
            log=self._log.name if self._log else None,
        )
