"""Lays results out for the report's template, which escapes every value."""

import base64
import hashlib
import heapq
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from typing import Any

import jinja2

from tilesat.schemas.batch import BatchRow, BatchSummary, Roofline
from tilesat.schemas.results import RowVerdict, Solution, SolveResult, Subject, TableVerdict, Verdict
from tilesat.schemas.terms import VERDICTS
from tilesat.tools.batch.export import as_words
from tilesat.tools.report.charts import COLOURS, Spot, roofline_chart, terms_chart

MAX_ROWS = 5000
MAX_DETAILS = 200
_MAX_ROOFLINES = 4
_SHOWN = 300  # characters of a layer's problem or fault


@dataclass(frozen=True)
class Detail:
    """One tiling, with its memory map."""

    title: str
    solution: Solution
    about: str = ""
    faults: Sequence[str] = ()


@dataclass(frozen=True)
class Table:
    """A sortable table. `links` gives each row's detail, if it has one."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    total: int
    links: Mapping[int, int] = field(default_factory=dict)


def solve_page(result: SolveResult, limits: Roofline | None) -> str:
    """The page of a search: its tilings, or the rules in conflict."""
    solutions = result.solutions[:MAX_ROWS]
    details = [
        Detail(f"Tiling {rank}", found, as_words(found.variant))
        for rank, found in enumerate(solutions[:MAX_DETAILS], 1)
    ]
    tables = []
    if len(solutions) > 1:
        first = solutions[0].tiling
        fields = [name for name in first if any(found.tiling[name] != first[name] for found in solutions)]
        rows = [
            [rank, found.cost.cycles if found.cost else None, *map(found.tiling.get, fields)]
            for rank, found in enumerate(solutions, 1)
        ]
        links = {index: index for index in range(len(details))}
        tables.append(Table("Tilings", ["rank", "cycles", *fields], rows, len(result.solutions), links))
    faults = [f"These rules conflict: {', '.join(result.conflict)}"] if result.conflict else []
    faults += [f"{reason.rule}: {reason.message}" for reason in result.reasons]
    best = solutions[0] if solutions else None
    return _page(**_about_one(result, str(result.status), best, limits), faults=faults, tables=tables, details=details)


def verdict_page(verdict: Verdict, limits: Roofline | None) -> str:
    """The page of one verified tiling, with its repair if it has one."""
    given = _solution(verdict)
    details = [Detail("The tiling", given)]
    if verdict.repair:
        details.append(Detail("The nearest legal tiling", verdict.repair))
    about = _about_one(verdict, VERDICTS[verdict.legal], given if verdict.legal else None, limits)
    about["notes"] += [f"Warning, {found.rule}: {found.message}" for found in verdict.warnings]
    about["notes"] += [f"Not covered, {found.rule}: {found.message}" for found in verdict.uncovered]
    return _page(**about, faults=_violations(verdict), details=details, opened=2)


def verdicts_page(summary: TableVerdict, verdicts: Iterable[RowVerdict]) -> str:
    """The page of a table of verified tilings, those that are not legal first."""
    shown = heapq.nsmallest(MAX_ROWS, verdicts, key=lambda row: row.legal is True)
    rows = [[v.place, VERDICTS[v.legal], v.cycles, ", ".join(v.broken_rules) or v.unsupported] for v in shown]
    details = [Detail(place, _solution(v), as_words(v.problem), _violations(v)) for place, v in summary.details.items()]
    numbers = {place: number for number, place in enumerate(summary.details)}
    links = {index: numbers[row.place] for index, row in enumerate(shown) if row.place in numbers}
    return _page(
        title=f"Tilings of {summary.op}",
        figures={"tilings": summary.count, "illegal": summary.illegal, "not judged": sum(summary.unsupported.values())},
        tables=[Table("Verdicts", ["place", "verdict", "cycles", "broken rules"], rows, summary.count, links)],
        details=details,
    )


def batch_page(summary: BatchSummary, results: Iterable[BatchRow]) -> str:
    """The page of a batch. Of a long one it shows the rows without a tiling, and then the slowest."""
    slowest = heapq.nlargest(MAX_ROWS, results, key=lambda row: (bool(row.fault), row.total_us))
    firsts = {_problem_of(row): row for row in reversed(slowest) if row.solutions}
    detailed = heapq.nlargest(MAX_DETAILS, firsts.values(), key=lambda row: row.total_us)
    detailed.sort(key=lambda row: row.row)
    numbers = {_problem_of(row): number for number, row in enumerate(detailed)}
    rows = sorted(slowest, key=lambda row: row.row)
    header = ["layer", "operator", "status", "count", "time, µs", "share, %", "bound by", "problem"]
    links = {index: numbers[_problem_of(row)] for index, row in enumerate(rows) if _problem_of(row) in numbers}
    tables = [Table("Layers", header, [_layer(row, summary.time_us) for row in rows], summary.rows, links)]
    if skipped := sorted(summary.skipped, key=lambda node: not node.is_product):
        cells = [[node.name, node.op_type, node.reason] for node in skipped[:MAX_ROWS]]
        tables.append(Table("Skipped nodes", ["node", "type", "reason"], cells, len(skipped)))
    tiled = [row for row in rows if not row.fault]
    figures = {"layers": summary.rows, "distinct problems": summary.solved + summary.reused, **summary.statuses}
    return _page(
        title=f"Layers on {', '.join(dict.fromkeys(row.chip or '' for row in tiled)) or 'no chip'}",
        figures=figures | {"modelled time, µs": summary.time_us},
        faults=summary.first_faults,
        notes=[*summary.notes, *_trust(tiled)],
        charts=_batch_charts(tiled),
        tables=tables,
        details=[Detail(row.label, row.solutions[0], f"{row.op} {as_words(row.tiled_problem)}") for row in detailed],
    )


def _problem_of(row: BatchRow) -> str | None:
    return row.depends.key if row.depends else None


def _layer(row: BatchRow, total_us: float) -> list[object]:
    cost = row.solutions[0].cost if row.solutions else None
    time_us, share = (row.total_us, 100 * row.total_us / total_us) if row.total_us else (None, None)
    about = row.fault or as_words({name: value for name, value in row.tiled_problem.items() if value is not False})
    bound_by = cost.bound_by if cost else None
    return [row.label, row.op, str(row.status), row.count, time_us, share, bound_by, about[:_SHOWN]]


def _batch_charts(rows: Sequence[BatchRow]) -> dict[str, str]:
    terms: Counter[str] = Counter()
    spots: dict[str, dict[str | None, Spot]] = {}
    for row in rows:
        cost = row.solutions[0].cost
        if cost is None:
            continue
        terms.update({name: cycles * row.count for name, cycles in cost.terms.items() if cycles})
        if row.roofline and cost.time_us:
            title = f"Roofline of {row.chip} at {row.roofline.peak_operations / 1e12:.0f} Top/s"
            spots.setdefault(title, {})[_problem_of(row)] = Spot(row.op, row.roofline, cost.time_us)
    fullest = heapq.nlargest(_MAX_ROOFLINES, spots, key=lambda title: len(spots[title]))
    charts = {title: roofline_chart(list(spots[title].values())) for title in fullest}
    if terms:
        charts["Cost terms, summed over these layers"] = terms_chart(terms)
    return charts


def _about_one(subject: Subject, status: str, solution: Solution | None, limits: Roofline | None) -> dict[str, Any]:
    cost = solution.cost if solution else None
    charts = {}
    figures: dict[str, object] = {"status": status}
    if cost:
        figures |= {"modelled cycles": cost.cycles, "modelled time, µs": cost.time_us, "bound by": cost.bound_by}
    if cost and cost.time_us and limits:
        charts["Roofline"] = roofline_chart([Spot(subject.op, limits, cost.time_us)])
    if cost and any(cost.terms.values()):
        charts["Cost terms"] = terms_chart({name: cycles for name, cycles in cost.terms.items() if cycles})
    return {
        "title": f"{subject.op} on {subject.chip}" if subject.chip else subject.op,
        "about": as_words(subject.problem),
        "figures": figures,
        "charts": charts,
        "notes": [*subject.notes, *_trust([subject])],
    }


def _trust(subjects: Sequence[Subject]) -> list[str]:
    """How far the footprints and the times of these results can be trusted."""

    def among(chosen: Iterable[Subject]) -> str:
        return ", ".join(dict.fromkeys(subject.op for subject in chosen))

    estimated = among(subject for subject in subjects if subject.footprints == "estimated")
    compilers = "; ".join(dict.fromkeys(subject.compiler for subject in subjects if subject.compiler))
    unfitted = among(subject for subject in subjects if not subject.calibrated)
    footprints = f"Footprints are estimated for {estimated}." if estimated else "Footprints are exact."
    if compilers:
        compiled = among(subject for subject in subjects if subject.footprints == "compiled")
        own = f"Footprints of {compiled} are from {compilers}. Lines that are not alive together share space."
        footprints = f"{footprints} {own}" if estimated else own
    times = "Times come from a cost model, and its terms may overlap."
    if unfitted:
        times += f" It is not calibrated on measurements for {unfitted}."
    return [footprints, times]


def _solution(verdict: Verdict) -> Solution:
    return Solution(tiling=verdict.tiling, cost=verdict.cost if verdict.legal else None, usage=verdict.usage)


def _violations(verdict: Verdict) -> list[str]:
    return [f"{found.rule} ({found.kind}): {found.message}" for found in verdict.violations]


def _shown(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.1f}"
    return str(value)


def _page(**content: Any) -> str:
    """The page's policy lets it load nothing, and run no script but its own."""
    files = resources.files(__package__)
    template, script = (files.joinpath(name).read_text("utf-8") for name in ("report.html.jinja", "report.js.jinja"))
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["shown"] = _shown
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return environment.from_string(template).render(content, script=script, script_hash=script_hash, colours=COLOURS)
