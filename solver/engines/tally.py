"""Counts a program's points by joining the tables of its variables, two at a time, until one is left.

The order of the joins changes the work a thousandfold, and no one rule for it suits every model. So several *plans*
race, and the one that looks cheapest goes on. Work is counted, not timed, so the same plan wins on every run.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tilesat.schemas.errors import InputError
from tilesat.solver.engines import deadline
from tilesat.solver.engines.join import NO_POINTS, NO_VARIABLES, Join, OutOfRoomError, StateTable
from tilesat.solver.engines.runs import listed_values
from tilesat.solver.expr.graph import Graph
from tilesat.solver.expr.ops import Node, inputs_of
from tilesat.solver.program import Program

ROOM = 2**28  # bytes for the tables of all plans; a join needs about as much again
_LONG_DOMAIN = 2**14
_SHORT_DOMAIN = 2
_SMALL_JOIN = 2**17  # pairs: quicker to try than to forecast
# Work is counted in about nanoseconds.
_PER_PAIR, _PER_CHECK, _PER_PASSED_PAIR, _PER_ROW, _PER_NODE = 1, 0.5, 40, 150, 20_000
_FEWEST_CHECKS = 2  # of a pair, in a join that is not yet planned
_MOST_CHOOSING = 3 * 10**9  # in all plans together, or huge constraints would take longer to plan for than to count
_HEAD_START = 2 * 10**8  # of each plan over the next

Pair = tuple[StateTable, StateTable]


class _Preference(NamedTuple):
    """A plan first makes the join that leaves fewest rows, divided by each of these three to this power."""

    larger_table: float
    smaller_table: float
    links: float  # 2 for each constraint that the two tables settle, and less for one that others share

    def score(self, join: Join, links: float) -> float:
        sizes = self.larger_table * math.log2(join.left.size) + self.smaller_table * math.log2(join.right.size)
        return math.log2(join.forecast.rows) - sizes - self.links * links


# With None, the variables are taken in their own order. That needs no forecasts, and is mostly good enough.
PREFERENCES = (
    None,
    _Preference(1, 0.5, 1),
    _Preference(0.75, 0.75, 0),
    _Preference(1, 0, 4),
    _Preference(1, 0, 2),
    _Preference(1, 0, 1),
    _Preference(1, 1, 1),
    _Preference(0.5, 0.5, 1),
    _Preference(1, 0.5, 0),
    _Preference(1, 1, 3),
)


class Tally:
    """The count of a program's points, and the point of each rank below it."""

    def __init__(self, names: Sequence[str], table: StateTable) -> None:
        self._names, self._table = names, table

    def count(self) -> int:
        return self._table.total

    def rows(self, ranks: Sequence[int] | np.ndarray) -> list[np.ndarray]:
        """A column for each variable."""
        if not len(ranks):
            return [np.zeros(0, np.int64)] * len(self._names)
        points = self._table.points(np.zeros(len(ranks), np.int64), np.array(ranks, self._table.weights.dtype))
        return [points[name] for name in self._names]


def tally(program: Program) -> Tally | None:
    """Counts the program. None if no plan fits in memory, or a constraint cannot be restated."""
    try:
        table = NO_POINTS if program.is_plainly_empty else _whole_table(program)
    except (InputError, RecursionError):  # restated, a formula can be larger and deeper than it was written
        return None
    return Tally(list(program.domains), table) if table else None


def _whole_table(program: Program) -> StateTable | None:
    tables, constraints = [], program.constraints
    for name, variable in zip(program.domains, program.variables, strict=True):
        table = StateTable.of_variable(name, variable, *listed_values(program, name, _LONG_DOMAIN))
        if table.size > _SHORT_DOMAIN or len(program.domains) == 1:  # merges the values that no constraint tells apart
            table, constraints = Join(program.graph, constraints, table, NO_VARIABLES).run(math.inf)
        if not table.size:
            return table
        tables.append(table)
    return _race([_Plan(program.graph, constraints, tables, preference) for preference in PREFERENCES])


def _race(plans: list["_Plan"]) -> StateTable | None:
    """The last table of the plan that ends first. A further plan starts only while that looks worth its work."""
    running, waiting = plans[:1], plans[1:]
    while running:
        deadline.check()
        best = min(running, key=_Plan.outlook)
        if len(best.tables) == 1:
            return best.tables[0]
        may_choose = sum(plan.choosing for plan in plans) < _MOST_CHOOSING
        explored = sum(plan.spent for plan in running) - best.spent
        is_doubtful = best.outlook() > _HEAD_START * (len(running) + 1) + 2 * explored
        if not (waiting and may_choose and is_doubtful):
            try:
                best.step(may_choose)
            except OutOfRoomError:
                best.give_up()
            if sum(plan.held for plan in running) > ROOM:
                max(running, key=lambda plan: plan.held).give_up()
        if waiting and may_choose and (is_doubtful or not any(plan.tables for plan in running)):
            running.append(waiting.pop(0))
        running = [plan for plan in running if plan.tables]
    return None


class _Plan:
    """The tables that one order of joins has reached, and the constraints over their columns."""

    def __init__(
        self, graph: Graph, constraints: list[Node], tables: list[StateTable], preference: _Preference | None
    ) -> None:
        self.tables = tables
        self.choosing = self._joining = 0.0  # work
        self.held = 0  # bytes
        self._graph, self._constraints, self._preference = graph, constraints, preference
        self._scores: dict[Pair, float] = {}
        self._next: Join | None = None

    @property
    def spent(self) -> float:
        return self.choosing + self._joining

    def outlook(self) -> float:
        """The work so far, that of the next join, and a low guess at the rest."""
        join = self._next
        if len(self.tables) == 1:
            return -math.inf
        if not join or join.pairs <= _SMALL_JOIN:
            return self.spent
        others = [table for table in self.tables if table not in (join.left, join.right)]
        per_row = sum(_pair_work(_FEWEST_CHECKS) * table.size + _PER_ROW for table in others)
        return self.spent + _work(join) + join.forecast.rows * per_row

    def give_up(self) -> None:
        """Frees the tables."""
        self.tables, self._scores, self._next = [], {}, None

    def step(self, may_choose: bool) -> None:
        """Makes the join that is chosen, or else goes on choosing."""
        if self._next:
            self._make(self._next)
            self._next = None
            return
        for pair in self._linked_pairs():
            if not (self._preference and may_choose):
                self._next = self._join(pair)
                return
            if pair not in self._scores:
                join = self._join(pair)
                self._scores[pair] = self._preference.score(join, self._links(pair))
                self.choosing += _PER_NODE * join.nodes
                return
        unlinked = self.tables[0], self.tables[1]
        self._next = self._join(min(self._scores, key=self._scores.__getitem__, default=unlinked))

    def _join(self, pair: Pair) -> Join:
        return Join(self._graph, self._constraints, *pair)

    def _linked_pairs(self) -> Iterator[Pair]:
        """The pairs that some constraint reads, in the order of their later table."""
        for position, later in enumerate(self.tables):
            neighbours = inputs_of(node for node in self._constraints if node.inputs & later.inputs)
            yield from ((earlier, later) for earlier in self.tables[:position] if earlier.inputs & neighbours)

    def _links(self, pair: Pair) -> float:
        shared = [node for node in self._constraints if all(node.inputs & table.inputs for table in pair)]
        return sum(1 / (sum(bool(node.inputs & table.inputs) for table in self.tables) - 1) for node in shared)

    def _make(self, join: Join) -> None:
        joined, self._constraints = join.run(ROOM - self.held)
        self._joining += _work(join) + _PER_ROW * joined.size
        self.held += joined.size * join.row_bytes
        first, second = sorted((join.left, join.right), key=self.tables.index)
        self.tables = [joined if table is first else table for table in self.tables if table is not second]
        if not joined.size:
            self.tables = [joined]
        self._scores = {pair: score for pair, score in self._scores.items() if first not in pair and second not in pair}


def _pair_work(checks: int) -> float:
    return _PER_PAIR + _PER_CHECK * checks


def _work(join: Join) -> float:
    passed = join.pairs / 2 if join.pairs <= _SMALL_JOIN else join.forecast.passed
    return _PER_NODE * join.nodes + _pair_work(join.checked_nodes) * join.pairs + _PER_PASSED_PAIR * passed
