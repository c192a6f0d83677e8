"""Branch and bound over boxes, thousands at a time.

A box gives each variable a run of its domain. Interval arithmetic bounds the constraints and the objectives over a box,
so a box in which nothing is legal, or nothing can enter the ranking, is dropped whole. Each step tries both halves of
every variable of each box. It cuts off the halves that are dropped, and splits where the cost's bound rises most.
"""

import bisect
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tilesat.solver.engines.ranking import Ranking
from tilesat.solver.expr.bounds import Enclosure
from tilesat.solver.expr.intervals import EXACT_BELOW, widen
from tilesat.solver.expr.ops import inputs_of
from tilesat.solver.program import Program

_FIRST_TRIALS, _MOST_TRIALS = 2**11, 2**13  # halves tried in one step
_FEW_TRIALS = 2**9  # a step with no more than these takes hardly longer than an empty one
_LEAST_GAP = 1e-9
_LEAST_GAIN = 0.05  # so that a split on which one half gains still beats one on which neither does

# Once it has freed a block this large, glibc keeps smaller ones for reuse. Else each step's arrays get new pages from
# the system, which takes a sixth of the time.
np.empty(2**23, np.uint8)


class _Domains:
    """The domains of all variables, to be read at once."""

    def __init__(self, domains: Sequence[Sequence[int]]) -> None:
        self._starts = np.array([values[0] for values in domains], float)[:, None]
        self._steps = np.array([values[:2][-1] - values[0] for values in domains], float)[:, None]
        self._uneven = {
            variable: np.array(values, float)
            for variable, values in enumerate(domains)
            if len(values) > 2 and not isinstance(values, range)
        }

    def at(self, positions: np.ndarray) -> np.ndarray:
        """The values at these positions, whose last axis but one runs over the variables."""
        values: np.ndarray = positions * self._steps + self._starts
        for variable, listed in self._uneven.items():
            values[..., variable, :] = listed.take(positions[..., variable, :].astype(np.intp))
        return values


class Search:
    """A search that can be paused. It first tries the program's hints, each moved into the domains.

    A column of the stack's arrays is a box: each variable's first position, each one's last, and the box's *key*.
    The whole part of a key bounds the first objective, and its fraction rises with the bounds of the later ones.
    """

    def __init__(self, program: Program, ranking: Ranking) -> None:
        self._program, self._ranking = program, ranking
        domains = [domain.values for domain in program.domains.values()]
        self._size = len(domains)
        self._values = _Domains(domains).at
        roots = [*program.objectives, *program.constraints]
        sides = [-1] * len(program.objectives) + [1] * len(program.constraints)
        self._enclosure = Enclosure(roots, program.variables, sides)
        read = inputs_of(roots)
        self._is_read = [bool(variable.inputs & read) for variable in program.variables]
        least = program.objectives[0].low if program.objectives else 0
        boxes = [[*first, *last, least] for first, last in self._first_boxes(domains)]
        self._stack = [np.array(boxes, float).T] if boxes else []
        self._trials = _FIRST_TRIALS
        self._gained, self._offered = np.zeros(self._size), np.ones(self._size)  # by each variable's splits so far

    def _first_boxes(self, domains: Sequence[Sequence[int]]) -> Iterator[tuple[list[int], list[int]]]:
        """The whole space, and a box of one point for each hint."""
        is_searched = [is_read or self._ranking.top > 1 for is_read in self._is_read]
        last = [len(values) - 1 if searched else 0 for values, searched in zip(domains, is_searched, strict=True)]
        yield [0] * self._size, last
        for hint in self._program.hints:
            positions = list(map(min, map(bisect.bisect_left, domains, hint), last))
            yield positions, positions

    def _limits(self, points: np.ndarray) -> Sequence[Any]:
        """The rank that these points must beat, in doubles that are no smaller. It is empty while any point will do."""
        return list(map(rounded_up, self._ranking.threshold or ()))

    @property
    def bound(self) -> float:
        """No point that is still to be found has a smaller first objective."""
        return min((float(np.floor(boxes[-1].min())) for boxes in self._stack), default=math.inf)

    def run(self, should_pause: Callable[[], bool]) -> bool:
        """Searches on, and says whether the ranking is now proved."""
        while self._stack:
            self._step(self._pop())
            if should_pause():
                break
        return not self._stack

    def _pop(self) -> np.ndarray:
        """The boxes on top of the stack. Steps are small until the first dive has found a point to prune by."""
        taken, room = [], self._trials
        while self._stack and room > 0:
            boxes = self._stack.pop()
            near = boxes[:, :room]
            trials = np.cumsum(2 * (near[self._size : -1] > near[: self._size]).sum(axis=0) + 1)
            count = int(np.searchsorted(trials, room)) + 1
            taken.append(boxes[:, :count])
            room -= trials[:count][-1]
            if count < boxes.shape[1]:
                self._stack.append(boxes[:, count:])
        if len(taken) > 1:
            self._trials = min(2 * self._trials, _MOST_TRIALS)
        return self._promising(np.concatenate(taken, axis=1))

    def _promising(self, boxes: np.ndarray) -> np.ndarray:
        """The boxes that can still enter the ranking, by what was known of them when they were stacked."""
        limits = self._limits(boxes)
        if not len(limits):
            return boxes
        least_rank = [np.floor(boxes[-1])] if self._program.objectives else self._values(boxes[: self._size])
        return boxes.compress(can_enter(least_rank, limits), axis=1)

    def _step(self, boxes: np.ndarray) -> None:
        if not boxes.shape[1]:
            return
        first, last, key = boxes[: self._size], boxes[self._size : -1], boxes[-1]
        is_open = last > first
        # Costs follow the ratios of sizes, so a run is halved at its geometric mean.
        middle = np.maximum(np.minimum(np.floor(np.sqrt((first + 1) * (last + 1))) - 1, last - 1), first)
        keys = np.maximum(self._try_halves(first, middle, last, is_open), key)
        key = keys.min(axis=0).max(axis=0, initial=-np.inf)
        live = np.flatnonzero((key < np.inf) & is_open.any(axis=0))
        if len(live):
            keeps_lower, keeps_upper = keys < np.inf
            cut = np.vstack([np.where(keeps_lower, first, middle + 1), np.where(keeps_upper, last, middle), key])
            splittable = is_open & keeps_lower & keeps_upper
            self._push(*(array.take(live, axis=-1) for array in (cut, middle, np.maximum(keys, key), splittable)))

    def _try_halves(self, first: np.ndarray, middle: np.ndarray, last: np.ndarray, is_open: np.ndarray) -> np.ndarray:
        """The key by half, variable and box: infinite where the half is dropped. It also tries each least corner."""
        program = self._program
        low, below, above, high = self._values(np.array([first, middle, middle + is_open, last]))
        variable, box = np.nonzero(is_open)
        count, both = len(box), np.concatenate([box, box])
        lows, highs = (np.concatenate([end.take(both, axis=1), low], axis=1) for end in (low, high))
        highs[variable, np.arange(count)] = below[variable, box]
        lows[variable, np.arange(count, 2 * count)] = above[variable, box]
        ends = zip(program.variables, lows, highs, np.any(is_open, axis=1).ravel(), strict=True)
        results = self._enclosure({node: (least, most if varies else least) for node, least, most, varies in ends})
        ranks = np.empty((len(program.objectives) + self._size, lows.shape[1]))
        for row, (least, _) in enumerate(results[: len(program.objectives)]):
            ranks[row] = least
        ranks[len(program.objectives) :] = lows
        possible = (most for _, most in results[len(program.objectives) :])
        may_hold = functools.reduce(np.logical_and, possible, np.ones(lows.shape[1], bool))
        self._offer(ranks[:, 2 * count :].compress(may_hold[2 * count :], axis=1))
        halves = ranks[:, : 2 * count]
        kept = may_hold[: 2 * count] & can_enter(halves, self._limits(lows[:, : 2 * count]))
        keys = np.full((2, *low.shape), -np.inf)
        keys[:, variable, box] = np.where(kept, self._key(halves), np.inf).reshape(2, count)
        return keys

    def _offer(self, ranks: np.ndarray) -> None:
        """Hands the ranking those points that can enter it. The first mostly shuts the others out."""
        objectives = len(self._program.objectives)
        ranks = self._better(ranks)
        if not ranks.shape[1]:
            return
        ranks = ranks.take(np.lexsort(ranks[::-1]), axis=1) if len(ranks) else ranks
        self._ranking.offer_one(tuple(map(int, ranks[objectives:, 0])))
        others = self._better(ranks[:, 1:])
        if others.shape[1]:
            self._ranking.offer(list(others[objectives:].astype(np.int64)), others.shape[1])

    def _better(self, ranks: np.ndarray) -> np.ndarray:
        """Of some points' bounds, those that leave the point a chance."""
        limits = self._limits(ranks[len(self._program.objectives) :])
        return ranks.compress(can_enter(ranks, limits, or_equal=False), axis=1) if len(limits) else ranks

    def _key(self, rank: Any) -> Any:
        """The key of a rank, or of the bounds on one."""
        objectives = self._program.objectives
        if not objectives:
            return 0.0
        fraction = 0.0
        for later in reversed(range(1, len(objectives))):
            node = objectives[later]
            excess = np.maximum(rank[later] - node.low, 0) + fraction
            fraction = np.log(excess + 1) / (2 * math.log(node.high - node.low + 3))  # less than a half
        if objectives[0].magnitude >= EXACT_BELOW:  # there a fraction could be rounded up to a whole
            fraction = fraction * (np.abs(rank[0]) < EXACT_BELOW)
        return rank[0] + fraction

    def _push(self, boxes: np.ndarray, middle: np.ndarray, keys: np.ndarray, splittable: np.ndarray) -> None:
        """Splits each box that can be, and stacks the parts with the most promising on top.

        While the next step would have little to do, the parts are split again, each on its next best variable.
        """
        size, parent = self._size, np.arange(boxes.shape[1])
        for choice in self._choices(keys, boxes, splittable):
            variable = choice.take(parent)
            box = np.flatnonzero(splittable[variable, parent])
            variable, origin = variable.take(box), parent.take(box)
            upper, cut = boxes.take(box, axis=1), middle[variable, origin]
            upper[variable, np.arange(len(box))] = cut + 1
            boxes[size + variable, box] = cut
            boxes[-1, box], upper[-1] = np.maximum(keys[:, variable, origin], upper[-1])
            boxes, parent = np.concatenate([boxes, upper], axis=1), np.concatenate([parent, origin])
            if self._stack or not len(box) or 4 * np.count_nonzero(boxes[size:-1] > boxes[:size]) > _FEW_TRIALS:
                break
        self._stack.append(boxes.take(np.lexsort([*boxes[:size][::-1], boxes[-1]]), axis=1))

    def _choices(self, keys: np.ndarray, boxes: np.ndarray, splittable: np.ndarray) -> np.ndarray:
        """For each box, the variables by how much of the gap to the ranking their halves close. Equals keep order.

        A variable's mean gain so far, its *pseudo-cost*, counts too, since a wide run may gain nothing from one split.
        """
        key, limits = boxes[-1], self._limits(boxes)
        gap = np.abs(key) + 1
        rises = np.floor(keys) - np.floor(key)
        if len(limits) and self._program.objectives:
            gap = np.minimum(np.maximum(self._key(limits) - key, _LEAST_GAP), gap)
            rises = np.where(key >= limits[0], keys - key, rises)  # later objectives matter only in a tie
        gains = np.minimum(rises / gap, 1)
        self._gained += (gains.sum(axis=0) * splittable).sum(axis=1)
        self._offered += splittable.sum(axis=1)
        is_wide = boxes[self._size : -1] - boxes[: self._size] > 1
        gains += _LEAST_GAIN + (self._gained / (2 * self._offered))[:, None] * is_wide
        return np.argsort(np.where(splittable, -gains[0] * gains[1], 1), axis=0, kind="stable")


def rounded_up(exact: int) -> float:
    """A double that is no smaller."""
    return float(exact) if abs(exact) < EXACT_BELOW else float(widen(float(exact), float(exact))[1])


def can_enter(least_rank: Sequence[Any] | np.ndarray, limits: Sequence[Any], *, or_equal: bool = True) -> Any:
    """Whether a point could beat a rank, given a bound on each of the first parts of its own."""
    less, equal = np.False_, np.True_
    for least, limit in zip(least_rank, limits, strict=False):
        less, equal = less | (equal & (least < limit)), equal & (least == limit)
        if not equal.any():
            break
    return less | equal if or_equal else less
