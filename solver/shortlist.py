"""Finds cheap points that really differ. The cheapest few of a flat cost are near copies of one another.

Each variable's values fall into classes, about one per doubling. For every two variables and every two classes, the
shortlist keeps the cheapest point found there, and breeds further points from those that it keeps.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from tilesat.solver.evaluate import Evaluator, all_hold
from tilesat.solver.question import Point, Question

CHEAPEST = 256  # these are kept as well, so that a small space is listed whole
_MOST_TRIED = 2**16
_BROOD, _GENERATIONS = 2**12, 16
_MOST_PAIRS = 120


class _Shortlist:
    """Points are held as positions in the domains, a column each, cheapest first."""

    def __init__(self, question: Question) -> None:
        self._question, self._domains = question, list(question.domains.values())
        self._evaluate = Evaluator([*question.keys[:1], *question.constraints], question.variables)
        self._random = np.random.default_rng(0)
        self.lengths = np.array([len(domain) for domain in self._domains])
        varying = np.flatnonzero(self.lengths > 1).tolist()
        pairs = list(itertools.combinations(varying, 2))
        self._pairs = [(v, v) for v in varying] + pairs[:: len(pairs) // _MOST_PAIRS + 1]
        self._kept, self._costs = np.zeros((len(self._domains), 0), np.int64), np.zeros(0)

    def values(self, positions: np.ndarray | None = None) -> list[np.ndarray]:
        rows = self._kept if positions is None else positions
        return [domain.at(row) for domain, row in zip(self._domains, rows, strict=True)]

    def offer(self, positions: np.ndarray) -> None:
        count, keys = positions.shape[1], len(self._question.keys[:1])
        results = self._evaluate(dict(zip(self._question.variables, self.values(positions), strict=True)))
        holds = all_hold(results[keys:], count)
        costs = np.broadcast_to(results[0] if keys else 0, count).astype(float)
        points = np.concatenate([self._kept, positions[:, holds]], axis=1)
        costs = np.concatenate([self._costs, costs[holds]])
        order = np.lexsort([*points[::-1], costs])
        order = order[np.diff(points[:, order], prepend=-1).any(axis=0)]
        points, costs = points[:, order], costs[order]
        classes = np.where(self.lengths[:, None] <= 8, points, np.log2(points + 1).round().astype(np.int64))
        firsts = [np.unique(classes[a] * 64 + classes[b], return_index=True)[1] for a, b in self._pairs]
        kept = np.unique(np.concatenate([np.arange(min(CHEAPEST, len(costs))), *firsts]))
        self._kept, self._costs = points[:, kept], costs[kept]

    def brood(self) -> np.ndarray:
        """Kept points with a few variables changed: by a step, by a factor, at random, or to another point's value."""
        random, shape, lengths = self._random, (len(self._domains), _BROOD), self.lengths[:, None]
        parents, others = (self._kept[:, random.integers(len(self._costs), size=_BROOD)] for _ in range(2))
        moves = [
            parents + random.choice([-1, 1], shape),
            ((parents + 1) * random.choice([0.5, 2], shape)).astype(np.int64) - 1,
            ((lengths + 1.0) ** random.random(shape)).astype(np.int64) - 1,
            others,
        ]
        changes = random.random(shape) * (self.lengths > 1).sum() < random.integers(1, 5, _BROOD)
        children: np.ndarray = np.where(changes, np.choose(random.integers(len(moves), size=shape), moves), parents)
        return children.clip(0, lengths - 1)


def shortlist(question: Question, seeds: Sequence[Point]) -> list[np.ndarray]:
    """A column of values per variable, by rising first key. `seeds` are points that meet the constraints."""
    found, domains = _Shortlist(question), question.domains.values()
    if math.prod(found.lengths.tolist()) <= _MOST_TRIED:
        found.offer(np.indices(found.lengths.tolist()).reshape(len(domains), -1))
        return found.values()
    found.offer(np.array([[d.values.index(value) for d, value in zip(domains, seed, strict=True)] for seed in seeds]).T)
    for _ in range(_GENERATIONS):
        found.offer(found.brood())
    return found.values()
