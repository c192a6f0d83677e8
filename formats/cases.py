"""Reads a table's rows as cases: a tiling, and perhaps its own problem and chip."""

from collections.abc import Mapping
from typing import Any

from tilesat.models.operator import Operator
from tilesat.schemas.base import fold
from tilesat.schemas.cases import Case
from tilesat.schemas.errors import InputError

# Any other column is a field: a misspelt one, if ignored, would be completed and could pass as legal.
REMARKS = frozenset({"name", "source", "comment", "note", "remarks", "cycles", "timeus", "legal"})


def read_cases(operator: Operator, place: str, row: Mapping[str, Any]) -> list[Case]:
    """The case of a row, or one for each solution of what `solve --json` prints."""
    solutions = row.get("solutions")
    if not isinstance(solutions, list) or len(solutions) == 1:
        return [read_case(operator, place, row)]
    if not solutions:
        return [Case(place, unsupported="the result holds no solution")]
    return [
        read_case(operator, f"{place}: solution {rank}", {**row, "solutions": [solution]})
        for rank, solution in enumerate(solutions, 1)
    ]


def read_case(operator: Operator, place: str, row: Mapping[str, Any]) -> Case:
    """A row is flat, or holds `tiling` and perhaps `problem` as objects, or is what `solve --json` prints."""
    cells = {fold(name): value for name, value in row.items()}
    if fold(str(cells.get("op", operator.name))) != fold(operator.name):
        return Case(place, unsupported=f"the row is for {str(cells['op'])[:60]!r}, not {operator.name}")
    variant = None
    if isinstance(solutions := cells.get("solutions"), list) and solutions and isinstance(solutions[0], Mapping):
        cells["tiling"], variant = solutions[0].get("tiling"), solutions[0].get("variant")
    in_problem = set(map(fold, operator.problem.model_fields))
    problem = {name: value for name, value in row.items() if fold(name) in in_problem}
    problem |= variant if isinstance(variant, Mapping) else {}
    others = in_problem | REMARKS | {"op", "chip", "problem"}
    tiling = cells.get("tiling", {name: value for name, value in row.items() if fold(name) not in others})
    nested = cells.get("problem", {})
    if not isinstance(tiling, Mapping) or not isinstance(nested, Mapping):
        raise InputError(f"{place}: problem and tiling must be objects of names and values")
    if not tiling:
        raise InputError(f"{place}: the row gives no tiling field")
    return Case(place, tiling, {**nested, **problem}, str(cells["chip"]) if "chip" in cells else None)
