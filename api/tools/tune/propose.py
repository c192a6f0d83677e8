"""The tilings that `tune` may propose, each with its modelled cost and the numbers that tell it from the others."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tilesat.core.space import Space
from tilesat.schemas.errors import LimitError
from tilesat.schemas.terms import Tiling
from tilesat.solver.engines.best import Clock, optimize
from tilesat.solver.expr.evaluate import Evaluator
from tilesat.solver.expr.expression import Expr, Value, term
from tilesat.solver.model import Rule
from tilesat.solver.program import Program
from tilesat.solver.queries.evaluation import Evaluation
from tilesat.tools.tune.shortlist import shortlist

_LEAST_SECONDS = 0.05  # for the search of one alternative
_TERM_FLOOR = 0.05  # a term below this share of the cost hardly tells tilings apart


class Candidate(NamedTuple):
    """`space` numbers the problem's alternative, and `codes` holds every field in order."""

    space: int
    codes: tuple[int, ...]


def rules_of(space: Space) -> list[Rule]:
    """The space's rules, and any that its rule set omits: an illegal tiling is never sent to a device."""
    searched = {rule.name for rule in space.scope.rules}  # a convention may have given way to `fix` or `where`
    rules = [*space.model.rules("legal"), *(rule for rule in space.model.rules(space.rules) if rule.name in searched)]
    return [*{rule.name: rule for rule in rules}.values(), *space.narrowing]


class Candidates:
    """Candidates in the order added. `allowed` marks those that may be proposed."""

    def __init__(self, spaces: Sequence[Space]) -> None:
        self.spaces = spaces
        self.numbers: dict[Candidate, int] = {}
        self.listed: list[Candidate] = []
        self.allowed: list[bool] = []
        self._terms = list(dict.fromkeys(name for space in spaces for name in space.model.terms))
        self.fields = {name: field for space in spaces for name, field in space.model.fields.items()}
        self._figures: list[Sequence[int]] = []  # the cycles, and then each term

    def __len__(self) -> int:
        return len(self.listed)

    def cycles(self, number: int) -> int:
        """A candidate's modelled cost."""
        return self._figures[number][0]

    def tiling(self, number: int) -> Tiling:
        """A candidate's fields, with their values as users write them."""
        space, codes = self.listed[number]
        fields = self.spaces[space].model.fields
        return {name: field.decode(code) for (name, field), code in zip(fields.items(), codes, strict=True)}

    def apart_from(self, numbers: Sequence[int], allowed: np.ndarray) -> np.ndarray:
        """The allowed candidates that differ from each of these in two ways or more; if there is none, all allowed."""
        rows = self._table()
        apart = allowed.copy()
        for number in numbers:
            apart &= (rows != rows[number]).sum(axis=1) >= 2
        return apart if apart.any() else allowed

    def _table(self) -> np.ndarray:
        """A row for each candidate: its alternative, and the fields of all alternatives. One that it lacks is 0."""
        rows = np.zeros((len(self.listed), 1 + len(self.fields)), np.int64)
        columns = [[1 + list(self.fields).index(name) for name in space.model.fields] for space in self.spaces]
        for row, (space, codes) in zip(rows, self.listed, strict=True):
            row[0], row[columns[space]] = space, codes
        return rows

    def _cost_and_terms(self, space: Space) -> list[Value]:
        model = space.model
        return [0 if model.cost is None else model.cost, *(model.terms.get(name, 0) for name in self._terms)]

    def _add(self, candidate: Candidate, figures: Sequence[int], is_allowed: bool) -> int:
        if candidate not in self.numbers:
            self.numbers[candidate] = len(self.listed)
            self.listed.append(candidate)
            self._figures.append(figures)
            self.allowed.append(False)
        self.allowed[self.numbers[candidate]] |= is_allowed
        return self.numbers[candidate]

    def search(self, clock: Clock) -> None:
        """Adds each space's optimum and its shortlist."""
        for index, space in enumerate(self.spaces):
            share = max(clock.left / (len(self.spaces) - index), _LEAST_SECONDS)
            try:
                found = list(self._shortlisted(space, Clock(share)))
            except LimitError:  # one share of many may be too short for a first tiling
                found = list(self._shortlisted(space, Clock(max(clock.left, _LEAST_SECONDS))))
            for codes, figures in found:
                self._add(Candidate(index, codes), figures, True)

    def _shortlisted(self, space: Space, clock: Clock) -> Iterator[tuple[tuple[int, ...], Sequence[int]]]:
        """The fields and the figures of the space's optimum, and then of each tiling on its shortlist."""
        model = space.scope.model if space.instance.searched_model(space.rules) is space.model else space.model
        program = Program(model, rules_of(space), model.objectives)
        best = optimize(program, clock)
        if not best.points and not best.proved:
            raise LimitError("no legal tiling was found or ruled out in time; raise the time limit")
        if not best.points:
            return
        listed = shortlist(program, best.points)
        columns = [np.append(first, column) for first, column in zip(best.points[0], listed, strict=True)]
        values = [*map(Expr.named, model.fields), *self._cost_and_terms(space)]
        nodes = [program.graph.value(term(value)) for value in values]
        results = Evaluator(nodes, program.variables)(dict(zip(program.variables, columns, strict=True)))
        for row in zip(*(np.broadcast_to(result, len(columns[0])).tolist() for result in results), strict=True):
            yield tuple(map(int, row[: len(model.fields)])), row[len(model.fields) :]

    def add_given(self, index: int, given: Mapping[str, int], *, offer: bool) -> tuple[int, bool]:
        """Adds a tiling, completed if need be. Returns its number, and whether it lies in the space."""
        space = self.spaces[index]
        model = space.model
        rules = rules_of(space)
        if not model.is_settled_by(given, rules):
            given = space.codes(space.verify_codes(dict(given), repair=False).tiling)
        evaluation = Evaluation(model, given)
        codes = tuple(evaluation.value(Expr.named(name)) or 0 for name in model.fields)
        figures = [evaluation.value(value) or 0 for value in self._cost_and_terms(space)]
        is_inside = not evaluation.broken(rules)
        return self._add(Candidate(index, codes), figures, offer and is_inside), is_inside

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """Each candidate's cycles and features: its alternative, its fields, and its terms' shares of its cost."""
        figures = np.array(self._figures, float)
        cycles = np.maximum(figures[:, 0], 1)
        spaces, *codes = self._table().astype(float).T
        columns = [spaces == index for index in range(len(self.spaces))]
        for field, column in zip(self.fields.values(), codes, strict=True):
            if field.labels:
                columns += [column == code for code in np.unique(column)]
            else:  # a field that spans many powers of two must not drown one that spans few
                size = np.log2(column + max(1 - column.min(), 0))
                columns.append(size / max(np.ptp(size) / 2, 1))
        shares = np.log2(np.maximum(figures[:, 1:], 0) / cycles[:, None] + _TERM_FLOOR)
        return cycles, np.column_stack([*columns, shares / 2])
