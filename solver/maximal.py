"""The maximal points of a question: those in which no variable can grow while the others stay."""

from collections.abc import Collection, Sequence

import numpy as np

from tilesat.schemas.errors import InputError
from tilesat.solver import progress
from tilesat.solver.diagram import Columns, Diagram
from tilesat.solver.question import Point, Question
from tilesat.solver.ranking import Ranking

MAX_POINTS = 2**23
_BATCH = 2**18


def maximal_points(
    question: Question, growing: Collection[str], compared: Sequence[str], top: int
) -> tuple[int, list[Point]]:
    """How many points are maximal, and the best `top` of them by the question's keys.

    A variable in `growing` may rise to any larger value, not only the next, because rules need not be monotone.
    The `compared` variables, which include those, tell one point from another.
    """
    columns = _all_points(question)
    if not columns:
        return 0, []
    named = dict(zip(question.domains, columns, strict=True))
    is_maximal = np.ones(len(columns[0]), bool)
    for done, name in enumerate(growing):
        progress.report("comparing", done, len(growing))
        is_maximal &= _is_largest(named[name], [named[other] for other in compared if other != name])
    count, ranking = int(is_maximal.sum()), Ranking(question, top)
    ranking.offer([column[is_maximal] for column in columns], count)
    return count, ranking.points


def _all_points(question: Question) -> Columns:
    batches, count = [], 0
    for batch in Diagram(question).batches(_BATCH):
        batches.append([np.array(column, np.int64) for column in batch])
        count += len(batch[0])
        if count > MAX_POINTS:
            raise InputError(
                f"maximal tilings are found among at most {MAX_POINTS:,}, and this space has more; "
                "fix some fields, or give the blocks coarser values"
            )
    return [np.concatenate(parts) for parts in zip(*batches, strict=True)] if count else []


def _is_largest(values: np.ndarray, others: Columns) -> np.ndarray:
    """Whether each row has the largest value among the rows that agree with it on the others."""
    order = np.lexsort([values, *others])
    ends_group = np.zeros(len(order), bool)
    ends_group[-1] = True
    for column in others:
        ordered = column[order]
        ends_group[:-1] |= ordered[1:] != ordered[:-1]
    is_largest = np.empty_like(ends_group)
    is_largest[order] = ends_group
    return is_largest
