"""The best points found so far, each checked by exact evaluation."""

import functools
from collections.abc import Sequence

import numpy as np

from tilesat.solver.expr.evaluate import Evaluator, all_hold, at_point
from tilesat.solver.expr.ops import Node, topological
from tilesat.solver.program import Point, Program


class Ranking:
    """The `top` least ranks. A point's rank is its objectives and then its variables, so no two are equal."""

    def __init__(self, program: Program, top: int) -> None:
        self.top = top
        self.ranks: list[tuple[int, ...]] = []
        self._program = program
        self._roots = [*program.objectives, *program.constraints]

    @functools.cached_property
    def _evaluate(self) -> Evaluator:
        return Evaluator(self._roots, self._program.variables)

    @functools.cached_property
    def _nodes(self) -> list[Node]:
        return topological(self._roots, self._program.variables)

    @property
    def points(self) -> list[Point]:
        return [rank[len(self._program.objectives) :] for rank in self.ranks]

    @property
    def threshold(self) -> tuple[int, ...] | None:
        """The rank that a point must beat to enter."""
        return self.ranks[-1] if len(self.ranks) == self.top else None

    def offer_one(self, point: Point) -> bool:
        """Takes in a point, and says whether it meets the constraints."""
        program = self._program
        values = at_point(self._nodes, dict(zip(program.variables, point, strict=True)))
        holds = all(values[constraint] for constraint in program.constraints)
        if holds:
            self._admit({(*(values[objective] for objective in program.objectives), *point)})
        return holds

    def _admit(self, ranks: set[tuple[int, ...]]) -> None:
        self.ranks = sorted(ranks.union(self.ranks))[: self.top]

    def ranks_of(self, columns: Sequence[np.ndarray], count: int) -> tuple[np.ndarray, list[np.ndarray]]:
        """Which of `count` points meet the constraints, and a column for each part of their ranks."""
        program = self._program
        values = self._evaluate(dict(zip(program.variables, columns, strict=True)))
        objectives, checks = values[: len(program.objectives)], values[len(program.objectives) :]
        return all_hold(checks, count), [*(np.broadcast_to(objective, count) for objective in objectives), *columns]

    def offer(self, columns: Sequence[np.ndarray], count: int) -> None:
        """Takes in `count` points, one array per variable."""
        holds, ranks = self.ranks_of(columns, count)
        kept = np.flatnonzero(holds)
        if ranks and self.threshold:
            kept = kept[ranks[0][kept] <= self.threshold[0]]
        if ranks and len(kept) > self.top:
            kept = kept[np.lexsort([_sortable(column[kept]) for column in reversed(ranks)])[: self.top]]
        self._admit({tuple(int(column[row]) for column in ranks) for row in kept})


def _sortable(column: np.ndarray) -> np.ndarray:
    return np.unique(column, return_inverse=True)[1] if column.dtype == object else column
