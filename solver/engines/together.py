"""Solves many related problems in one search.

A step of branch and bound takes nearly as long for a few boxes as for thousands, and a usual problem has few. So the
problems share one program and one stack, and each has a ranking of its own.
"""

import bisect
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from tilesat.schemas.errors import InputError
from tilesat.solver.engines.best import Clock
from tilesat.solver.engines.branch import Search, rounded_up
from tilesat.solver.engines.neighbours import latest_answers, remember
from tilesat.solver.engines.ranking import Ranking
from tilesat.solver.model import Model
from tilesat.solver.program import Point
from tilesat.solver.template import Template, outline

LEAST_TOGETHER = 2
_MOST_BOXES = 2**13  # a problem that has more fills its steps alone, and gains nothing from the others
_NO_LIMIT = 1e200


def best_together(models: Sequence[Model], rule_set: str, clock: Clock) -> list[dict[str, int] | None]:
    """Each model's best point, as `optimize` would prove it. None for a model that must be solved alone."""
    groups: dict[Hashable, list[int]] = {}
    for number, model in enumerate(models):
        if model.objectives and all(variable.domain for variable in model.variables.values()):
            groups.setdefault(outline(model, rule_set), []).append(number)
    found: list[dict[str, int] | None] = [None] * len(models)
    for numbers in groups.values():
        if len(numbers) < LEAST_TOGETHER or clock.left <= 0:
            continue
        try:
            template = Template([models[number] for number in numbers], rule_set)
        except (InputError, RecursionError):  # a number is too large to be a variable's value, or the like
            continue
        names = list(models[numbers[0]].variables)
        for member, point in _proved(template, latest_answers(names), clock):
            found[numbers[member]] = dict(zip(names, point, strict=True))
            remember(names, [point])
    return found


def _proved(template: Template, hints: Sequence[Point], clock: Clock) -> Iterator[tuple[int, Point]]:
    program = template.program
    if program.is_plainly_empty:
        return
    search = _JointSearch(template, hints)
    search.run(lambda: clock.left <= 0)
    for member in sorted(search.best.keys() - search.unfinished()):
        yield member, search.best[member][len(program.objectives) :][template.own_variables]


class _JointSearch(Search):
    """The first variable of a box says which problem it belongs to. `best` holds each problem's least rank so far."""

    def __init__(self, template: Template, hints: Sequence[Point]) -> None:
        program = template.program
        self._spans, self._hints, self._own = template.spans, hints, template.own_variables
        self.best: dict[int, tuple[int, ...]] = {}
        self._thresholds = np.full((len(program.objectives) + len(program.variables), len(self._spans)), _NO_LIMIT)
        self._boxes_tried = np.zeros(len(self._spans), np.intp)
        super().__init__(program, Ranking(program, 1))

    def unfinished(self) -> set[int]:
        """The problems that still have boxes, or were given up for having too many."""
        given_up = np.flatnonzero(self._boxes_tried > _MOST_BOXES).tolist()
        return {*given_up, *(int(member) for boxes in self._stack for member in np.unique(boxes[0]))}

    def _promising(self, boxes: np.ndarray) -> np.ndarray:
        boxes = super()._promising(boxes)
        members = boxes[0].astype(np.intp)
        self._boxes_tried += np.bincount(members, minlength=len(self._spans))
        return boxes.compress(self._boxes_tried.take(members) <= _MOST_BOXES, axis=1)

    def _first_boxes(self, domains: Sequence[Sequence[int]]) -> Iterator[tuple[list[int], list[int]]]:
        own = self._own
        hinted = [list(map(bisect.bisect_left, domains[own], hint)) for hint in self._hints]
        for spans in self._spans:
            first = [bisect.bisect_left(values, low) for values, (low, _) in zip(domains, spans, strict=True)]
            last = [bisect.bisect_right(values, high) - 1 for values, (_, high) in zip(domains, spans, strict=True)]
            if all(map(int.__le__, first, last)):
                last = [end if read else start for start, end, read in zip(first, last, self._is_read, strict=True)]
                yield first, last
                for hint in hinted:
                    positions = first.copy()
                    positions[own] = map(min, map(max, hint, first[own]), last[own])
                    yield positions, positions

    def _limits(self, points: np.ndarray) -> Any:
        return self._thresholds.take(points[0].astype(np.intp), axis=1)

    def _offer(self, ranks: np.ndarray) -> None:
        objectives = len(self._program.objectives)
        while (ranks := self._better(ranks)).shape[1]:
            ranks = ranks.take(np.lexsort(ranks[::-1]), axis=1)
            firsts = np.unique(ranks[objectives], return_index=True)[1]  # each problem's most promising point
            columns = list(ranks[objectives:, firsts].astype(np.int64))
            holds, exact = self._ranking.ranks_of(columns, len(firsts))
            for rank in zip(*(column[holds].tolist() for column in exact), strict=True):
                member = rank[objectives]
                self.best[member] = min(rank, self.best.get(member, rank))
                self._thresholds[:, member] = list(map(rounded_up, self.best[member]))
            ranks = np.delete(ranks, firsts, axis=1)
