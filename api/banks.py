"""Hands matmul tilings to CANN, as a MatMulV3 tuning bank."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tilesat.calibrations import read_table
from tilesat.chips import ChipChoice
from tilesat.formats import bank_entry
from tilesat.formats.bank import FILE_NAME
from tilesat.formats.bank_writer import Entry, bank_path, key_of, merge, read_lines
from tilesat.formats.dialects import dialect_of
from tilesat.formats.files import StrPath
from tilesat.loading import operator, space
from tilesat.schemas.calibration import Timing
from tilesat.schemas.cases import Case
from tilesat.schemas.errors import InputError
from tilesat.schemas.results import SolveResult
from tilesat.schemas.tuning import BankReport, TuneResult
from tilesat.spaces import Space
from tilesat.verdicts import at_place

Source = SolveResult | TuneResult | StrPath
OP = "matmul"


def write_bank(path: StrPath, *sources: Source, chip: ChipChoice | None = None, replace: bool = False) -> BankReport:
    """Merges the best tiling of each problem into a bank, or into the chip's bank in a folder.

    Parameters
    ----------
    sources
        Results of `solve` or `tune`, files of results, timings or tilings, or other banks, which are copied.
        Of several tilings of one problem the fastest measured wins, and else the cheapest.
    chip
        Takes the place of the chips that the sources name.
    replace
        Overwrite a different tiling that the bank holds for the same problem. Otherwise that one is kept.
    """
    best: dict[str, tuple[tuple[float, float], Entry]] = {}
    copied: list[Entry] = []
    stems, skipped = set[str](), Counter[str]()
    for source in sources:
        if not isinstance(source, SolveResult | TuneResult) and _is_bank(Path(source)):
            copied += [entry for _, entry in read_lines(source)]
            stems |= {f"{named['chip']}_{named['cores']}" for named in [FILE_NAME.match(Path(source).name)] if named}
            continue
        for timing in _timings(source):
            case = timing.case
            with at_place(case.place):
                found = None if case.unsupported else space(OP, chip=chip or case.chip, **case.problem)
                reason = bank_entry.refusal(found.instance.problem) if found else case.unsupported
                if not found or reason:
                    skipped[str(reason)] += 1
                    continue
                cycles, entry = _checked_entry(found, case.tiling)
            stems.add(_stem(found))
            offer = (timing.time_us or math.inf, cycles), entry
            best[key_of(entry)] = min(best.get(key_of(entry), offer), offer, key=lambda pair: pair[0])
    entries = [*(entry for _, entry in best.values()), *(entry for entry in copied if key_of(entry) not in best)]
    if not entries:
        raise InputError(f"there is no tiling for a bank: {'; '.join(skipped) or 'no source holds one'}")
    if len(stems) > 1:
        raise InputError(f"a bank is for one chip, and these tilings are for {', '.join(sorted(stems))}")
    report = merge(bank_path(path, min(stems, default=None)), entries, replace=replace)
    return report.model_copy(update={"skipped": dict(skipped)})


def check_bank(path: StrPath, found: Space) -> None:
    """Refuses, before any search or run, a space whose tilings this bank cannot take."""
    if found.operator.name != OP:
        raise InputError(f"tuning banks are written for {OP}, not {found.operator.name}")
    reasons = [bank_entry.refusal(own.instance.problem) for _, own in found.alternatives or [({}, found)]]
    if all(reasons):
        raise InputError(f"this problem cannot go into a bank: {reasons[0]}")
    target = bank_path(path, _stem(found))
    if not target.parent.is_dir():
        raise InputError(f"cannot write {target}: its folder does not exist")
    if target.exists():
        read_lines(target)


def _stem(found: Space) -> str:
    """A chip with changed figures has them in its name, but CANN knows it by the stock name and its cores."""
    chip = found.instance.chip
    return f"{chip.name.partition(' (')[0]}_{chip.cube_cores}"


def _is_bank(path: Path) -> bool:
    return dialect_of(operator(OP)).read_cases(operator(OP), path) is not None


def _timings(source: Source) -> Iterator[Timing]:
    """A source's tilings. Those of failed runs are marked as unsupported."""
    if isinstance(source, SolveResult | TuneResult):
        yield from _of_result(source)
        return
    timings = read_table(operator(OP), source)
    is_timed = any(timing.time_us or timing.error for timing in timings if not timing.case.unsupported)
    for timing in timings:
        failed = Case(timing.case.place, unsupported="the run failed")
        yield Timing(failed, None) if is_timed and not timing.time_us and not timing.case.unsupported else timing


def _of_result(result: SolveResult | TuneResult) -> Iterable[Timing]:
    def case(variant: Mapping[str, Any], tiling: Mapping[str, Any]) -> Case:
        return Case("the result", tiling, {**result.problem, **variant}, result.chip)

    if result.op != OP:
        raise InputError(f"tuning banks are written for {OP}, not {result.op}")
    if isinstance(result, TuneResult):
        return [Timing(case(t.variant, t.tiling), t.time_us) for t in result.ranking]
    found = [other.solution for other in result.alternatives if other.solution] or result.solutions[:1]
    return [Timing(case(solution.variant, solution.tiling), None) for solution in found]


def _checked_entry(found: Space, given: Mapping[str, Any]) -> tuple[int, Entry]:
    """The tiling's cycles and entry. It must be legal for the problem, and for the rounded one that it is filed as."""
    instance, verdict = found.instance, found.verify(given, repair=False)
    problem, tiling = (
        bank_entry.as_filed(instance.problem, found.codes(verdict.tiling)) if verdict.legal else (None, {})
    )
    if problem and problem != instance.problem:
        verdict = space(OP, chip=instance.chip, **problem.model_dump()).verify(tiling, repair=False)
    if not problem or not verdict.legal or not verdict.cost:
        raise InputError(f"the tiling is illegal, so nothing was written: {verdict.violations[0].message}")
    return verdict.cost.cycles, bank_entry.entry(problem, instance.chip, tiling)
