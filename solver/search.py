"""Branch and bound over boxes, thousands at a time.

A box gives each variable a run of its domain. Interval arithmetic bounds the constraints and the keys over a box, so
a box in which nothing is legal, or nothing can beat the ranking, is dropped whole. Each step tries both halves of every
variable of each box: it cuts off every half that is dropped, and splits the box where the bounds rise most.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from tilesat.solver.intervals import EXACT_BELOW, Enclosure, widen
from tilesat.solver.question import Question
from tilesat.solver.ranking import Ranking

_FIRST_TRIALS, _MOST_TRIALS = 2**10, 2**13
import os

MODE = os.environ.get("MODE", "")


class Search:
    """A search that can be paused. Its stack holds, per box, the first and last positions and a bound."""

    def __init__(self, question: Question, ranking: Ranking) -> None:
        self._question, self._ranking = question, ranking
        self._domains = list(question.domains.values())
        self._enclosure = Enclosure([*question.keys, *question.constraints], question.variables)
        read = functools.reduce(int.__or__, (node.inputs for node in (*question.keys, *question.constraints)), 0)
        last = [
            len(domain) - 1 if ranking.top > 1 or variable.inputs & read else 0
            for variable, domain in zip(question.variables, self._domains, strict=True)
        ]
        least = question.keys[0].low if question.keys else 0
        self._stack = [np.array([[0] * len(last) + last + [least]], float).T]
        self._trials = _FIRST_TRIALS
        self.steps = self.tried = 0

    @property
    def bound(self) -> float:
        """No point that is still to be found has a smaller first key."""
        return min((float(boxes[-1].min()) for boxes in self._stack), default=math.inf)

    def run(self, should_pause: Callable[[], bool]) -> bool:
        """Searches on, and says whether the ranking is now proved."""
        while self._stack:
            self._step(self._pop())
            if should_pause():
                break
        return not self._stack

    def _pop(self) -> np.ndarray:
        """The boxes on top of the stack. Batches start small, so that the first dive is quick."""
        size = len(self._domains)
        taken, room = [], self._trials
        while self._stack and room > 0:
            boxes = self._stack.pop()
            near = boxes[:, :room]
            trials = np.cumsum(2 * (near[size:-1] > near[:size]).sum(axis=0) + 1)
            count = int(np.searchsorted(trials, room)) + 1
            taken.append(boxes[:, :count])
            room -= trials[:count][-1]
            if count < boxes.shape[1]:
                self._stack.append(boxes[:, count:])
        if self._ranking.threshold and len(taken) > 1:
            self._trials = min(2 * self._trials, _MOST_TRIALS)
        return np.concatenate(taken, axis=1)

    def _values(self, positions: np.ndarray) -> np.ndarray:
        return np.array([domain.at(row) for domain, row in zip(self._domains, positions, strict=True)]).reshape(
            positions.shape
        )

    def _step(self, boxes: np.ndarray) -> None:
        size = len(self._domains)
        first, last, bound = boxes[:size], boxes[size:-1], boxes[-1]
        low, high = self._values(first), self._values(last)
        self._ranking.offer(list(low.astype(np.int64)), len(bound))
        is_open = last > first
        live = is_open.any(axis=0) & self._can_enter([bound])
        if not live.any():
            return
        first, last, bound, low, high, is_open = (a[..., live] for a in (first, last, bound, low, high, is_open))
        middle = np.minimum(np.floor(np.sqrt((first + 1) * (last + 1)) + 0.0) - 1, last - 1).clip(first)
        alive, bounds, uppers = self._try_halves(
            low, high, self._values(middle), self._values(np.minimum(middle + 1, last)), is_open
        )
        bounds = np.where(alive, np.maximum(bounds, bound), np.inf)
        bound = bounds.min(axis=0).max(axis=0)
        first, last = np.where(alive[0], first, middle + 1), np.where(alive[1], last, middle)
        splittable = is_open & alive[0] & alive[1]
        if "s" in MODE:
            splittable &= (alive[0] & alive[1]).all(axis=0)
        choice = self._choose(np.maximum(bounds, bound), bound, splittable, uppers, first, last)
        self._push(np.vstack([first, last, bound]), choice, middle, bounds, splittable.any(axis=0))

    def _try_halves(self, low, high, below, above, is_open):
        """For each half, variable and box: whether the half may hold a better point, and its first key's bound."""
        question = self._question
        variable, box = np.nonzero(is_open)
        count = len(box)
        both = np.concatenate([box, box])
        lows, highs = low.take(both, axis=1), high.take(both, axis=1)
        highs[variable, np.arange(count)] = below[variable, box]
        lows[variable, np.arange(count, 2 * count)] = above[variable, box]
        known = {}
        for node, least, most, varies in zip(question.variables, lows, highs, is_open.any(axis=1), strict=True):
            known[node] = least, most if varies else least
        results = self._enclosure(known)
        self.steps += 1
        self.tried += 2 * count
        keys = [least for least, _ in results[: len(question.keys)]]
        possible = (most for _, most in results[len(question.keys) :])
        holds = functools.reduce(np.logical_and, possible, self._can_enter([*keys, *lows]))
        alive, bounds = np.ones((2, *low.shape), bool), np.full((2, *low.shape), -np.inf)
        uppers = np.zeros((2, *low.shape))
        alive[:, variable, box] = np.broadcast_to(holds, 2 * count).reshape(2, count)
        if keys:
            bounds[:, variable, box] = np.broadcast_to(keys[0], 2 * count).reshape(2, count)
            uppers[:, variable, box] = np.broadcast_to(results[0][1], 2 * count).reshape(2, count)
        return alive, bounds, uppers

    def _can_enter(self, least_rank):
        """Whether a point whose rank starts at or after `least_rank` could still enter the ranking."""
        threshold = self._ranking.threshold
        if threshold is None or (not self._question.keys and len(least_rank) == 1 < len(threshold)):
            return np.True_
        less, equal = np.False_, np.True_
        for least, limit in zip(least_rank, threshold, strict=False):
            limit = float(limit) if abs(limit) < EXACT_BELOW else widen(float(limit), float(limit))[1]
            less, equal = less | (equal & (least < limit)), equal & (least == limit)
            if not equal.any():
                break
        return less | equal

    def _choose(self, bounds, bound, splittable, uppers, first, last):
        threshold = self._ranking.threshold
        with np.errstate(all="ignore"):
            gap = np.abs(bound) + 1
            if threshold and self._question.keys:
                gap = np.clip(float(threshold[0]) - bound, 1, gap)
            gain = np.minimum((bounds - bound) / gap, 1)
            eps = float(os.environ.get("EPS", 0.05))
            score = (gain[0] + eps) * (gain[1] + eps)
            if "u" in MODE:
                score = np.log((uppers - bounds + gap) / gap).sum(axis=0) * -1 + 1000
            if "o" in MODE:
                score = score * 0 + 1
            if "w" in MODE:
                score = score * np.log((last + 1) / (first + 1))
        return np.where(splittable, score, -1).argmax(axis=0)

    def _push(self, boxes, choice, middle, bounds, splits):
        size = len(self._domains)
        box = np.flatnonzero(splits)
        variable = choice[box]
        upper = boxes.take(box, axis=1)
        upper[variable, np.arange(len(box))] = middle[variable, box] + 1
        upper[-1] = np.maximum(upper[-1], bounds[1, variable, box])
        boxes[size + variable, box] = middle[variable, box]
        boxes[-1, box] = np.maximum(boxes[-1, box], bounds[0, variable, box])
        boxes = np.concatenate([boxes, upper], axis=1)
        boxes = boxes[:, boxes[-1] < np.inf]
        if boxes.size:
            self._stack.append(boxes.take(np.lexsort([*boxes[:size][::-1], boxes[-1]]), axis=1))
