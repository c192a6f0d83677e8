"""Tables that count the points of some variables, and the join that makes one table of two.

A row of a table is a state: the values that the table's variables fix and that other constraints still read. Its weight
is the number of points that lead to it. A join tries each pair of rows, drops the pairs that break a constraint, and
merges those that reach the same state.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tilesat.solver import progress
from tilesat.solver.engines import deadline
from tilesat.solver.engines.runs import Runs, joined_ranges
from tilesat.solver.engines.states import States, frontier, merge, stacked, state_bytes
from tilesat.solver.expr.evaluate import Evaluator, all_hold, storage
from tilesat.solver.expr.gather import Gathering
from tilesat.solver.expr.graph import Graph
from tilesat.solver.expr.ops import Node, inputs_of, topological
from tilesat.solver.program import conjuncts

Points = dict[str, np.ndarray]  # a column for each variable
_BLOCK_BYTES = 2**23  # of the states of one block of pairs, if all of them pass
_LEAST_PROBE, _PROBED_SHARE, _MOST_PROBE = 2**11, 128, 2**15
_LEAST_FOLD = 2**20
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


class OutOfRoomError(Exception):
    """A join's table would not fit the memory that it was given."""


class StateTable:
    """`points(rows, ranks)` gives, for each row, its point of that rank below its weight."""

    def __init__(self, states: States, weights: np.ndarray, points: Callable[[np.ndarray, np.ndarray], Points]) -> None:
        self.columns, self.size = states
        self.weights, self.points = weights, points
        self.inputs = inputs_of(self.columns)
        self.total = int(weights.sum())

    @classmethod
    def of_variable(cls, name: str, variable: Node, values: np.ndarray, runs: Runs | None) -> "StateTable":
        """A row for each value, or for each run of values."""

        def points(rows: np.ndarray, ranks: np.ndarray) -> Points:
            return {name: values.take(rows) + (ranks.astype(np.int64) * runs.step if runs else 0)}

        weights = runs.lengths if runs else np.ones(len(values), np.int64)
        return cls(States({variable: values.astype(storage(variable))}, len(values)), weights, points)

    def states(self, nodes: Sequence[Node]) -> States:
        """Nodes that read only this table, at each of its rows."""
        return States(dict(zip(nodes, Evaluator(nodes, self.columns)(self.columns), strict=True)), self.size)


NO_VARIABLES = StateTable(States({}, 1), np.ones(1, np.int64), lambda rows, ranks: {})
NO_POINTS = StateTable(States({}, 0), np.ones(0, np.int64), lambda rows, ranks: {})


class Forecast(NamedTuple):
    """The pairs of a join that pass, and the rows that they merge into, as a sample suggests."""

    passed: float
    rows: float


class _Side:
    """One table of a join. What it hands on unchanged is numbered, since one small number merges faster than many."""

    def __init__(self, table: StateTable, kind: Node, after: list[Node], combined: list[Node]) -> None:
        own = table.states([node for node in after if not node.inputs & ~table.inputs])
        firsts, kinds = merge(own)
        self.kind, self.kinds = kind, own.take(firsts)
        self.order = np.argsort(kinds, kind="stable")  # rows of one kind then meet in one block
        read = table.states(frontier(combined, table.inputs)).columns | {self.kind: kinds.astype(np.int32)}
        self.read = States(read, table.size).take(self.order)
        self.checked = States(table.columns, table.size).take(self.order)
        self.weights = table.weights.take(self.order)


class _Block(NamedTuple):
    """Pairs that pass: the position on each side, the state reached, and the points that the pair stands for."""

    left: np.ndarray
    right: np.ndarray
    reached: States
    weights: np.ndarray


class Join:
    """The join of two tables, under constraints over the columns of all tables. `left` is the larger."""

    def __init__(self, graph: Graph, constraints: Sequence[Node], left: StateTable, right: StateTable) -> None:
        self.left, self.right = (left, right) if left.size >= right.size else (right, left)
        self.pairs = left.size * right.size
        self._graph = graph
        known = left.inputs | right.inputs
        gathering = Gathering(graph, known)
        restated = (gathering.of(node) for node in constraints if node.inputs & known)
        own = list(dict.fromkeys(part for node in restated for part in conjuncts(node)))
        self._untouched = [node for node in constraints if not node.inputs & known]
        self._pending = [node for node in own if node.inputs & ~known]
        self._after = frontier(self._pending, known)
        # Gathered once more, most checks are one comparison of a left number with a right one.
        by_left = Gathering(graph, self.left.inputs)
        checks = [part for node in own for part in conjuncts(by_left.of(gathering.may_hold(node)))]
        self._check = Evaluator(checks, [*left.columns, *right.columns])
        self._combined = _reading_both(self._after, left, right)
        self._weight_type = np.int64 if left.total * right.total < 2**62 else object
        self.nodes = len(topological(own))
        self.checked_nodes = len(_reading_both(topological(checks), left, right))  # evaluated for each pair
        self.row_bytes = state_bytes(self._after) + 16

    @functools.cached_property
    def forecast(self) -> Forecast:
        """The same on every run. It is exact for a small join."""
        probed = min(self.pairs, max(_LEAST_PROBE, min(self.pairs // _PROBED_SHARE, _MOST_PROBE)))
        left, right = np.divmod(_scattered(self.pairs, probed), self.right.size)
        sides = (self.left, left), (self.right, right)
        probe = States(
            {node: column.take(rows) for table, rows in sides for node, column in table.columns.items()}, probed
        )
        passed = probe.take(np.flatnonzero(all_hold(self._check(probe.columns), probed)))
        reached = Evaluator(self._after, probe.columns)(passed.columns)
        met = np.bincount(merge(States(dict(zip(self._after, reached, strict=True)), passed.size))[1])
        # Chao's estimate of the states that the sample missed, from those that it met once and twice.
        once, twice, scale = int((met == 1).sum()), int((met == 2).sum()), self.pairs / probed
        missed = min(once * (scale - 1), once**2 / (2 * twice) if twice else math.inf)
        return Forecast(max(passed.size, 1) * scale, len(met) + missed if passed.size else scale)

    def run(self, room: float) -> tuple[StateTable, list[Node]]:
        """The joined table, made in about `room` bytes, and the constraints over its columns and the other tables'."""
        left, right = self._sides()
        states, weights = _summed(self._blocks(left, right), room / self.row_bytes)
        columns = {node: states.columns[node] for node in self._combined}
        for side in (left, right):
            columns |= side.kinds.take(states.columns[side.kind]).columns
        # A column becomes an input with the bounds of its values, so that later joins neither open it nor doubt it.
        inputs = {node: self._input_for(node, column) for node, column in columns.items() if states.size}
        columns = {new: columns[node].astype(storage(new), copy=False) for node, new in inputs.items() if new.inputs}
        table = StateTable(States(columns, states.size), weights, functools.partial(self._points, states, weights))
        pending = [part for node in self._graph.substituted(self._pending, inputs) for part in conjuncts(node)]
        if self._graph.false in pending:  # it reads no table now, so no later join would check it
            return NO_POINTS, []
        return table, list(dict.fromkeys([*self._untouched, *pending]))

    @functools.cached_property
    def _kinds(self) -> list[Node]:
        return [self._graph.new_input(0, table.size) for table in (self.left, self.right)]

    def _sides(self) -> list[_Side]:
        """Made anew for each pass over the pairs, as they take more memory than the tables."""
        tables = zip((self.left, self.right), self._kinds, strict=True)
        return [_Side(table, kind, self._after, self._combined) for table, kind in tables]

    def _input_for(self, node: Node, column: np.ndarray) -> Node:
        low, high = int(column.min()), int(column.max())
        return self._graph.constant(low) if low == high else self._graph.new_input(low, high, node.stride)

    def _blocks(self, left: _Side, right: _Side, is_wanted: np.ndarray | None = None) -> Iterator[_Block]:
        """All blocks, or those that hold a left row which `is_wanted`."""
        nodes = [left.kind, right.kind, *self._combined]
        advance = Evaluator(nodes, [*left.read.columns, *right.read.columns])
        step = max(_BLOCK_BYTES // (state_bytes(nodes) + 16) // self.right.size, 1)
        down = {node: column[:, None] for node, column in right.checked.columns.items()}
        for start in range(0, self.left.size, step):
            if is_wanted is not None and not is_wanted[start : start + step].any():
                continue
            deadline.check()
            progress.report("counting", start, self.left.size)
            width = min(step, self.left.size - start)
            across = {node: column[start : start + width] for node, column in left.checked.columns.items()}
            passed = np.flatnonzero(all_hold(self._check(across | down), (self.right.size, width)))
            at_right = passed // width
            at_left = passed - at_right * width + start
            reached = advance(left.read.take(at_left).columns | right.read.take(at_right).columns)
            weights = left.weights.take(at_left).astype(self._weight_type, copy=False) * right.weights.take(at_right)
            yield _Block(at_left, at_right, States(dict(zip(nodes, reached, strict=True)), len(passed)), weights)

    def _points(self, states: States, weights: np.ndarray, rows: np.ndarray, ranks: np.ndarray) -> Points:
        """No pair is kept, so the pairs that can reach these rows are tried again."""
        left, right = self._sides()
        wanted, which = np.unique(rows, return_inverse=True)
        states = states.take(wanted)
        blocks = self._blocks(left, right, np.isin(left.read.columns[left.kind], states.columns[left.kind]))
        at_left, at_right, rest = _locate(blocks, states, weights.take(wanted), which, ranks)
        unit = right.weights.take(at_right).astype(rest.dtype)
        points = self.left.points(left.order.take(at_left), rest // unit)
        return points | self.right.points(right.order.take(at_right), rest % unit)


def _reading_both(nodes: Sequence[Node], left: StateTable, right: StateTable) -> list[Node]:
    return [node for node in nodes if node.inputs & left.inputs and node.inputs & right.inputs]


def _summed(blocks: Iterator[_Block], most_rows: float) -> tuple[States, np.ndarray]:
    """The distinct states that the blocks reach, and the weight of each."""
    parts: list[tuple[States, np.ndarray]] = []
    held = 0
    for block in blocks:
        parts.append(_merged([(block.reached, block.weights)]))
        held += parts[-1][0].size
        if held > max(2 * parts[0][0].size, min(_LEAST_FOLD, most_rows)):
            parts = [_merged(parts)]
            held = parts[0][0].size
        if parts[0][0].size > most_rows:
            raise OutOfRoomError
    return _merged(parts) if len(parts) > 1 else parts[0]


def _merged(parts: list[tuple[States, np.ndarray]]) -> tuple[States, np.ndarray]:
    states, weights = parts[0]
    if len(parts) > 1:
        states, weights = stacked([part[0] for part in parts]), np.concatenate([part[1] for part in parts])
    firsts, classes = merge(states)
    return states.take(firsts), _sums(classes, weights, len(firsts))


def _sums(classes: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    sums = np.zeros(count, weights.dtype)
    np.add.at(sums, classes, weights)
    return sums


def _locate(
    blocks: Iterator[_Block], states: States, weights: np.ndarray, which: np.ndarray, ranks: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each rank within the weight of the state `which`: the pair in whose share it lies, and its rank there.

    The states' weights are laid end to end, so that each rank is a position on one line. Each block takes the next
    stretch of each state's part of the line.
    """
    starts = np.cumsum(weights) - weights
    positions = starts.take(which) + ranks.astype(weights.dtype)
    order = np.argsort(positions)
    positions = positions.take(order)
    left, right, rest = np.empty(len(ranks), np.int64), np.empty(len(ranks), np.int64), np.empty_like(positions)
    for block in blocks:
        state_of = _positions_in(states, block.reached)
        lengths = _sums(state_of, block.weights, states.size + 1)[:-1]
        is_hit = np.searchsorted(positions, starts) < np.searchsorted(positions, starts + lengths)
        pairs = np.flatnonzero(np.append(is_hit, False).take(state_of))
        pairs = pairs.take(np.argsort(state_of.take(pairs), kind="stable"))
        shares, hit_lengths = block.weights.take(pairs), lengths * is_hit
        offsets = starts - (np.cumsum(hit_lengths) - hit_lengths)
        share_starts = np.cumsum(shares) - shares + offsets.take(state_of.take(pairs))
        first = np.searchsorted(positions, share_starts)
        found = np.searchsorted(positions, share_starts + shares) - first
        placed = joined_ranges(first, found)
        left[order[placed]] = block.left[pairs].repeat(found)
        right[order[placed]] = block.right[pairs].repeat(found)
        rest[order[placed]] = positions[placed] - share_starts.repeat(found)
        starts = starts + lengths
    return left, right, rest


def _positions_in(distinct: States, others: States) -> np.ndarray:
    """The row of `distinct` that equals each of the others, or its size where there is none."""
    firsts, classes = merge(stacked([distinct, others]))
    row_of_class = np.full(len(firsts), distinct.size)
    row_of_class[classes[: distinct.size]] = np.arange(distinct.size)
    return row_of_class.take(classes[distinct.size :])


def _scattered(total: int, count: int) -> np.ndarray:
    """All of `0..total-1`, or `count` of them as if at random. A hash gives the same ones in every version of numpy."""
    if count == total:
        return np.arange(total)
    mixed = np.arange(1, count + 1, dtype=np.uint64)
    for _ in range(3):
        mixed *= _GOLDEN_RATIO
        mixed ^= mixed >> np.uint64(31)
    return (mixed % np.uint64(total)).astype(np.int64)
