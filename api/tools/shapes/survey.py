"""What is known while a dispatch table is built: the optimum at each solved shape, and each candidate's cost there."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction

from tilesat.core.solving import solve_together
from tilesat.core.space import Space
from tilesat.schemas.errors import LimitError
from tilesat.schemas.results import SolveResult
from tilesat.schemas.terms import Status, Tiling
from tilesat.solver import progress
from tilesat.solver.engines.best import Clock
from tilesat.tools.shapes.ranges import Box, Shape, Shapes, lowest

_TOGETHER = 128  # shapes
_FEW_CANDIDATES = 6  # quicker to evaluate one by one than as a table
_NOMINAL_WORK = 2**400  # more than any merit, so that rounding hides no difference


class InfeasibleError(Exception):
    """Some shape has no tiling, so there can be no table."""

    def __init__(self, shape: Shape, conflict: list[str]) -> None:
        self.shape, self.conflict = shape, conflict


class Survey:
    """Solves shapes, and remembers. Each optimal tiling becomes a candidate, known by its position in `tilings`."""

    def __init__(self, shapes: Shapes, within: float, clock: Clock) -> None:
        self.shapes, self.clock = shapes, clock
        self.tilings: list[Tiling] = []
        self.unproved: set[Shape] = set()  # where a better tiling than the one found may exist
        self._factor = 1 + Fraction(str(within)) / 100
        self._optima: dict[Shape, int] = {}
        self._costs: dict[Shape, dict[int, float]] = {}

    def optimum(self, shape: Shape) -> int:
        """The least cycles at a shape, which is solved if it has not been."""
        if shape not in self._optima:
            with progress.listening(None):
                self._enter(shape, self.shapes.space(shape).solve(time_limit=max(self.clock.left, 1e-3)))
        return self._optima[shape]

    def ahead(self, shapes: Iterable[Shape]) -> Iterator[Shape]:
        """The same shapes, solved some way ahead of the reader, as far as they can be solved together."""
        shapes = iter(shapes)
        while some := list(itertools.islice(shapes, _TOGETHER)):
            new = [shape for shape in dict.fromkeys(some) if shape not in self._optima]
            with progress.listening(None):
                results = solve_together([self.shapes.space(shape) for shape in new], self.clock)
            for shape, result in zip(new, results, strict=True):
                if result:
                    self._enter(shape, result)
            yield from some

    def _enter(self, shape: Shape, result: SolveResult) -> None:
        if result.status is Status.INFEASIBLE:
            raise InfeasibleError(shape, result.conflict)
        if result.conflict:
            reason = f"no tiling that the model covers meets {', '.join(result.conflict)}"
            raise LimitError(f"not judged: at {self.shapes.words(shape)}, {reason}")
        if not result.solutions and result.reasons:
            raise LimitError(f"not judged: at {self.shapes.words(shape)}, {result.reasons[0].message}")
        is_confirmed = result.footprints == "compiled" and result.solutions  # a compiler seldom gives a proof
        if not (result.status is Status.OPTIMAL or is_confirmed) or self.clock.elapsed > self.clock.seconds:
            raise LimitError(
                f"no table was finished within {self.clock.seconds:g} s; "
                "raise the time limit or the percentage, or narrow the ranges"
            )
        best = result.solutions[0]
        self._optima[shape] = best.cost.cycles if best.cost else _nominal_cost(self.shapes.space(shape), best.tiling)
        if result.status is not Status.OPTIMAL:
            self.unproved.add(shape)
        if best.tiling not in self.tilings:
            self.tilings.append(best.tiling)

    def solved_in(self, box: Box) -> list[Shape]:
        """The solved shapes of a box. The latest come first, since they are the likeliest to rule a candidate out."""
        return [shape for shape in reversed(self._optima) if all(map(range.__contains__, box, shape))]

    def cost(self, shape: Shape, candidate: int) -> float:
        """A candidate's cycles at a shape: infinite if it is illegal there, or outside the space."""
        return self._costs_at(shape, [candidate])[candidate]

    def is_near(self, cost: float, optimum: int) -> bool:
        """Whether a cost is within the table's percentage of an optimum."""
        return cost <= math.floor(optimum * self._factor)

    def serves(self, shape: Shape, candidate: int) -> bool:
        """Whether a candidate is legal and near the optimum at a shape."""
        return self.is_near(self.cost(shape, candidate), self.optimum(shape))

    def serving(self, box: Box) -> list[int]:
        """The candidates that are near the optimum at every solved shape of the box."""
        alive = list(range(len(self.tilings)))
        first = lowest(box)  # every box that is grown from here asks about it, so its costs are mostly known
        for shape in sorted(self.solved_in(box), key=first.__ne__):
            costs = self._costs_at(shape, alive)
            most = math.floor(self._optima[shape] * self._factor)
            alive = [candidate for candidate in alive if costs[candidate] <= most]
        return alive

    def gaps(self, box: Box, candidate: int) -> list[float]:
        """How much more than the optimum a candidate costs at each solved shape, in percent."""
        pairs = ((self.cost(shape, candidate), self._optima[shape]) for shape in self.solved_in(box))
        return [100 * (cost - optimum) / max(optimum, 1) for cost, optimum in pairs]

    @functools.cached_property
    def _is_plain(self) -> bool:
        """Whether a whole tiling needs only to be evaluated, and has a cost."""
        space = self.shapes.first
        is_settled = space.model.is_settled_by(space.fields, space.verdict_rules())
        return bool(space.plain_scope) and is_settled and space.model.cost is not None

    def _costs_at(self, shape: Shape, candidates: Sequence[int]) -> dict[int, float]:
        costs = self._costs.setdefault(shape, {})
        new = [candidate for candidate in candidates if candidate not in costs]
        if not new:
            return costs
        space = self.shapes.space(shape)
        if len(new) <= _FEW_CANDIDATES and self._is_plain:
            costs |= {candidate: _cost(space, self.tilings[candidate]) for candidate in new}
        else:
            required = {rule.name for rule in (*space.model.rules(space.rules), *space.narrowing)}
            columns = {name: [self.tilings[candidate][name] for candidate in new] for name in space.fields}
            with progress.listening(None):
                verdicts = space.verify_table(columns).records()
            for candidate, verdict in zip(new, verdicts, strict=True):
                is_member = verdict["legal"] and required.isdisjoint(verdict["broken_conventions"])
                has_cost = space.model.cost is not None
                cycles = verdict["cycles"] if has_cost else _nominal_cost(space, self.tilings[candidate])
                costs[candidate] = cycles if is_member and cycles is not None else math.inf
        return costs


def _cost(space: Space, tiling: Tiling) -> float:
    """A whole tiling's cycles: infinite if it is illegal, or outside the space."""
    model, evaluation = space.model, space.evaluate(space.codes(tiling))
    is_member = evaluation.is_legal() and not evaluation.broken(model.rules(space.rules))
    cycles = evaluation.value(model.objectives[0]) if is_member else None
    return math.inf if cycles is None else cycles


def _nominal_cost(space: Space, tiling: Tiling) -> int:
    """Stands for the cycles in a model that has no cost."""
    return _NOMINAL_WORK // space.merit(tiling)
