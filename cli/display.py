"""Prints results for people."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from tilesat.cli.layout import Cell, print_columns
from tilesat.cli.progress import clear_progress
from tilesat.schemas.results import (
    Alternative,
    Baseline,
    Cost,
    Solution,
    SolveResult,
    Subject,
    TableVerdict,
    Usage,
    Verdict,
    Violation,
)
from tilesat.schemas.terms import VERDICTS, Status
from tilesat.schemas.text import word, words

_BAR_WIDTH = 20
_MOST_COLUMNS = 6
_UNCOVERED = "not judged: no tiling that the model covers meets every rule"
_HEADLINES = {
    Status.OPTIMAL: "optimal: proved for this model",
    Status.FEASIBLE: "feasible: the time ran out before a proof",
    Status.INFEASIBLE: "infeasible: no tiling in this space meets every rule",
    Status.UNKNOWN: "unknown: the time ran out before any tiling was found; raise --time-limit",
}
_COMPILED_HEADLINES = {
    Status.OPTIMAL: "optimal: it compiles and fits, and the compiles rule out every better tiling",
    Status.FEASIBLE: "feasible: it compiles and fits, and is the best that was found",
    Status.INFEASIBLE: "infeasible: no tiling in this space fits",
    Status.UNKNOWN: "not judged: no tiling that fits was found in the time or compiles allowed",
}
_SHOWN_LINES = 5


def say(text: str = "") -> None:
    """Prints a line, in place of any progress bar."""
    clear_progress()
    print(text)


def warn(*lines: str) -> None:
    """Prints to stderr, beside output that must stay clean."""
    clear_progress()
    for line in lines:
        print(line, file=sys.stderr)


def say_chip(chip: Any) -> None:
    """Prints a chip's note on standard error, for output that has no room for notes."""
    if chip and chip.note:
        print(chip.note, file=sys.stderr)


def print_json(value: BaseModel | Mapping[str, Any]) -> None:
    """Prints a result as one line of JSON."""
    say(value.model_dump_json() if isinstance(value, BaseModel) else json.dumps(value))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], *, right: Iterable[int] = ()) -> None:
    """Prints a table, with the columns in `right` aligned right."""
    say()
    cells = [[cell if isinstance(cell, Cell) else Cell(word(cell)) for cell in row] for row in rows]
    print_columns(header, cells, set(right))


def show_solve(result: SolveResult) -> None:
    headlines = _COMPILED_HEADLINES if result.footprints == "compiled" else _HEADLINES
    is_uncovered = result.status is Status.UNKNOWN and result.conflict
    say(f"{title(result)}: {_UNCOVERED if is_uncovered else headlines[result.status]}")
    if result.status is Status.FEASIBLE and result.lower_bound is not None:
        say(f"No tiling takes fewer than {result.lower_bound:,} cycles.")
    if result.conflict:
        say(f"These rules conflict: {', '.join(result.conflict)}")
    for reason in result.reasons:
        say(f"  {reason.rule}: {reason.message}")
    if result.solutions:
        _show_tilings(result.solutions, result.baseline)
        _show_figures(result.solutions[0].usage, result.solutions[0].cost)
        _show_source_lines(result, result.solutions[0].usage)
    if result.alternatives:
        _show_alternatives(result.alternatives)
    if result.baseline:
        _show_baseline(result.baseline, result.cost_error)
    show_trust(result, bool(result.solutions and result.solutions[0].cost))


def show_verdict(verdict: Verdict) -> None:
    """Prints the verdict on one tiling, with its memory use and any repair."""
    say(f"{title(verdict)}: {VERDICTS[verdict.legal]}")
    _show_findings(verdict)
    for warning in verdict.warnings:
        say(f"  warning: {warning.rule} ({warning.kind}): {warning.message}")
    rows = [(name, value, "completed" if name in verdict.completed else "") for name, value in verdict.tiling.items()]
    print_table(["field", "value", ""], rows, right=[1])
    _show_figures(verdict.usage, verdict.cost if verdict.legal else None)
    _show_source_lines(verdict, verdict.usage)
    if verdict.legal is False and not verdict.legal_with:  # a note names those choices
        say()
        show_repair(verdict, "")
    show_trust(verdict, verdict.legal is True and verdict.cost is not None)


def show_table_verdict(summary: TableVerdict) -> None:
    """Prints how many rows of a table are legal, and the first illegal ones."""
    unsupported = sum(summary.unsupported.values())
    legal = summary.count - summary.illegal - unsupported
    judged = f"{summary.count - unsupported:,}"
    if unsupported:
        judged += " judged"
    say(f"{summary.op}: {legal:,} of {judged} tilings are legal")
    for reason, count in summary.unsupported.items():
        say(f"  {count:,} not judged: {reason}")
    for warning, count in (summary.warned or {}).items():
        say(f"  {count:,} of them with a warning: {warning}")
    if summary.broken:
        print_table(["broken rule", "rows"], summary.broken.items(), right=[1])
    for place, verdict in summary.details.items():
        say(f"\n{place}: illegal on {verdict.chip}")
        _show_findings(verdict)
        show_repair(verdict, "  ")
    if summary.illegal > len(summary.details):
        say(f"\n{summary.illegal - len(summary.details):,} more are illegal; -o FILE or --json gives every row.")
    if summary.compiler:
        say(f"\nFootprints are from {summary.compiler}.")
    for note in summary.notes or ():
        say(note)


def title(subject: Subject) -> str:
    """The start of a headline, such as `matmul on Ascend910B3`."""
    return f"{subject.op} on {subject.chip}" if subject.chip else subject.op


def show_violations(violations: Iterable[Violation]) -> None:
    """Prints an indented line for each broken rule."""
    for violation in violations:
        say(f"  {violation.rule} ({violation.kind}): {violation.message}")


def _show_findings(verdict: Verdict) -> None:
    show_violations(verdict.violations)
    for gap in verdict.uncovered:
        say(f"  {gap.rule} (not covered): {gap.message}")


def show_repair(verdict: Verdict, indent: str) -> None:
    """Prints the legal tilings that are nearest to an illegal one."""
    if verdict.legal_with:
        say(f"{indent}It is legal with {' or '.join(verdict.legal_with)}. Add that if you meant it.")
        return
    if verdict.repair is None:
        say(f"{indent}No legal tiling was found; `tilesat solve` says why.")
        return
    if verdict.recommended:
        _show_change("Recommended, with a margin", verdict, verdict.recommended, indent)
    _show_change("Nearest legal tiling", verdict, verdict.repair, indent)


def _show_change(label: str, verdict: Verdict, solution: Solution, indent: str) -> None:
    tiling = solution.tiling
    given = verdict.tiling.keys() - verdict.completed
    changes = [
        f"{name} {word(verdict.tiling[name])} -> {word(value)}"
        for name, value in tiling.items()
        if name in given and value != verdict.tiling[name]
    ]
    cost = f" ({_time(solution.cost)})" if solution.cost else ""
    say(f"{indent}{label}: {', '.join(changes)}{cost}")
    say(f"{indent}  {words(tiling)}")


def _show_alternatives(alternatives: Sequence[Alternative]) -> None:
    rows = [
        (
            words(found.variant),
            found.status,
            _time(found.solution.cost) if found.solution and found.solution.cost else "",
            "unknown" if found.cost_error is None else f"{found.cost_error:.0%}",
        )
        for found in alternatives
    ]
    print_table(["alternative", "status", "best cost", "usual error"], rows, right=[2, 3])
    say()


def _show_baseline(baseline: Baseline, error: float | None) -> None:
    name = baseline.name[0].upper() + baseline.name[1:]
    if not baseline.gain:
        say(f"{name} costs the same as ours.")
        return
    if error is None:
        doubt = "and the cost's error is unknown"
    else:
        doubt = f"which is {'within' if baseline.within_error else 'beyond'} the cost's usual error"
    direction = "more" if baseline.gain > 0 else "less"
    share = f"{abs(baseline.gain):.1%}" if abs(baseline.gain) >= 0.001 else "under 0.1%"
    say(f"{name} costs {share} {direction} than ours, {doubt}.")


def _show_tilings(solutions: Sequence[Solution], baseline: Baseline | None = None) -> None:
    """Prints a column for each tiling. Of many tilings only the best gets one, and a second table lists them all."""
    is_compared = len(solutions) > 1 or baseline is not None
    tilings = [_cells(solution, with_cycles=is_compared) for solution in solutions]
    are_many = len(tilings) > _MOST_COLUMNS
    columns: dict[str, dict[str, object]] = {}
    if len(tilings) == 1:
        columns["value"] = tilings[0]
    elif are_many:
        columns["#1"] = tilings[0]
    else:
        columns = {f"#{rank}": tiling for rank, tiling in enumerate(tilings, 1)}
    if baseline:
        columns["usual"] = _cells(baseline.solution, with_cycles=True)
    rows = [(name, *(column.get(name, "") for column in columns.values())) for name in _names(columns.values())]
    print_table(["field", *columns], rows, right=range(1, len(columns) + 1))
    if are_many:
        _show_differences(tilings)


def _cells(solution: Solution, *, with_cycles: bool) -> dict[str, object]:
    cells: dict[str, object] = {**solution.variant, **solution.tiling}
    if with_cycles and solution.cost:
        cells["cycles"] = f"{solution.cost.cycles:,}"
    return cells


def _names(tilings: Iterable[Mapping[str, object]]) -> list[str]:
    """The names in any of the tilings, which may be of different alternatives. The cycles come last."""
    return sorted(dict.fromkeys(name for tiling in tilings for name in tiling), key=lambda name: name == "cycles")


def _show_differences(tilings: Sequence[Mapping[str, object]]) -> None:
    """Prints a row for each tiling, with its cycles and the fields in which the tilings differ."""
    differing = [name for name in _names(tilings) if name == "cycles" or len({t.get(name) for t in tilings}) > 1]
    rows = [(f"#{rank}", *(tiling.get(name, "") for name in differing)) for rank, tiling in enumerate(tilings, 1)]
    print_table(["", *differing], rows, right=range(len(differing) + 1))


def _show_figures(usage: Mapping[str, Usage], cost: Cost | None) -> None:
    if usage:
        rows = [
            (name.upper(), *_bar(used.bytes, used.capacity), f"{used.bytes:,}", f"{used.capacity:,}")
            for name, used in usage.items()
        ]
        print_table(["memory", "use", "", "bytes", "capacity"], rows, right=[2, 3, 4])
    if cost:
        terms = sorted(cost.terms.items(), key=lambda term: -term[1])
        if terms:
            print_table(["cost term", "cycles"], [(name, f"{cycles:,}") for name, cycles in terms if cycles], right=[1])
        say(f"\nCost: {_time(cost)}" + (f", bound by {cost.bound_by}" if cost.bound_by else ""))


def _show_source_lines(subject: Subject, usage: Mapping[str, Usage]) -> None:
    """A compiler's buffers are named by the lines that they come from."""
    lines = [(size, memory.upper(), name) for memory, used in usage.items() for name, size in used.buffers.items()]
    if subject.footprints == "compiled" and lines:
        largest = sorted(lines, key=lambda line: -line[0])[:_SHOWN_LINES]
        print_table(["bytes", "in", "largest buffers"], [(f"{size:,}", *rest) for size, *rest in largest], right=[0])
        say()


def _bar(used: int, capacity: int) -> tuple[Cell, str]:
    share = used / capacity if capacity > 0 else float(used > 0)
    full, empty = "█░" if "utf" in str(sys.stdout.encoding).lower() else "#."
    filled = max(min(round(share * _BAR_WIDTH), _BAR_WIDTH), 0)
    return Cell(full * filled + empty * (_BAR_WIDTH - filled), "red" if used > capacity else "green"), f"{share:.0%}"


def _time(cost: Cost) -> str:
    return f"{cost.cycles:,} cycles" + ("" if cost.time_us is None else f", {cost.time_us:,.1f} us")


def show_trust(subject: Subject, has_cost: bool) -> None:
    fitted = "fitted to measurements" if subject.calibrated else "not calibrated on measurements"
    if subject.cost_error is not None:
        fitted += f" of such problems, and usually off by {subject.cost_error:.0%}"
    source = f"from {subject.compiler}" if subject.footprints == "compiled" else subject.footprints
    say(f"Footprints are {source}." + (f" The cost is a model, {fitted}." if has_cost else ""))
    for note in subject.notes:
        say(note)
