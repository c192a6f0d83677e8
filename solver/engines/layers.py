"""One layer of the decision diagram: from the states before a variable to those after it.

A state holds the values of only those nodes that the earlier variables fix and later constraints still read.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tilesat.solver.engines.runs import Runs, listed_values
from tilesat.solver.engines.states import States, frontier, merge, state_bytes
from tilesat.solver.expr.bounds import Enclosure
from tilesat.solver.expr.evaluate import Evaluator, all_hold, storage
from tilesat.solver.expr.intervals import EXACT_BELOW
from tilesat.solver.expr.ops import Node, Op, inputs_of, topological
from tilesat.solver.fields import MAX_LISTED
from tilesat.solver.program import Program

_CACHED_CELLS, _CACHED_STATES = 2**17, 2**13
_FLAG_VALUES = 3
_BYTES_PER_CELL = 48
_FEW_STATES = 64  # cheaper to carry than to bound
_PROBED_STATES, _WORTH_PRUNING = 512, 0.9  # bounds cost more than they save unless they drop a tenth of the states


class Layer(NamedTuple):
    """`allowed[value, state]` marks the edges, and `child` broadcasts to their ends. The end -1 leads nowhere.

    With `runs`, each value stands for a whole run, and its edges count once for each value of that.
    """

    values: np.ndarray
    allowed: np.ndarray
    child: np.ndarray
    runs: Runs | None

    def total(self, weights: np.ndarray) -> np.ndarray:
        """For each state, the sum of `weights` over the ends of its edges."""
        longest = int(self.runs.lengths.max()) if self.runs else 1
        if weights.dtype != object and int(weights.max(initial=0)) * self.allowed.size * longest >= 2**62:
            weights = weights.astype(object)
        at_ends = np.append(weights, 0).take(self.child)
        if self.runs:
            at_ends = at_ends * self.allowed * self.runs.lengths[:, None].astype(weights.dtype)
            return np.asarray(at_ends.sum(axis=0))
        total: np.ndarray = at_ends.sum(axis=0) if len(at_ends) > 1 else at_ends[0] * self.allowed.sum(axis=0)
        return total


class _ConstrainedStep:
    """Builds the layer of one variable."""

    def __init__(
        self, variable: Node, values: np.ndarray, runs: Runs | None, before: list[Node], constraints: Sequence[Node]
    ) -> None:
        self.values, self.runs = values, runs
        self._variable = variable
        known = 2 * variable.inputs - 1
        self._decided = [node for node in constraints if variable.inputs <= node.inputs <= known]
        pending = [node for node in constraints if node.inputs > known]
        self.after = frontier(pending, known)
        self.cells = _cells(values, self.after)
        self._check = Evaluator(self._decided, [variable, *before])
        self._advance = Evaluator(self.after, [variable, *before])
        leaves = _leaves(self.after, [variable, *before])
        self._reads = [node for node in (variable, *before) if node in leaves]
        self._affected = [node for node in pending if node.inputs & variable.inputs]

    def extend(self, states: States) -> tuple[Layer, States]:
        allowed = self._allowed(states)
        by_value = self._variable in self._reads
        wanted = allowed if by_value else allowed.any(axis=0, keepdims=True)
        cells = np.flatnonzero(wanted)
        value = cells // max(states.size, 1)
        parent = cells - value * states.size
        known = {
            node: self.values.take(value) if node is self._variable else states.columns[node].take(parent)
            for node in self._reads
        }
        reached = States(dict(zip(self.after, self._advance(known), strict=True)), len(cells))
        firsts, classes = merge(reached)
        merged = reached.take(firsts)
        if by_value and (hopeful := _worth_keeping(merged, self._affected)) is not None:
            merged = merged.take(np.flatnonzero(hopeful))
            classes = np.where(hopeful, np.cumsum(hopeful) - 1, -1).take(classes)
        child = np.full(wanted.size, -1, np.int32)
        child[cells] = classes
        return Layer(self.values, allowed, child.reshape(wanted.shape), self.runs), merged

    def _allowed(self, states: States) -> np.ndarray:
        allowed = np.ones((len(self.values), states.size), bool)
        width = max(_CACHED_CELLS // len(self.values), 64)
        for start in range(0, states.size if self._decided else 0, width):
            known = {node: column[start : start + width] for node, column in states.columns.items()}
            for holds in self._check({**known, self._variable: self.values[:, None]}):
                allowed[:, start : start + width] &= holds.astype(bool, copy=False)
        return allowed


class _FreeStep:
    """The step of a variable that no constraint reads: every value leads each state to itself."""

    def __init__(self, values: np.ndarray, runs: Runs | None, before: list[Node]) -> None:
        self.values, self.runs, self.after, self.cells = values, runs, before, _cells(values, before)

    def extend(self, states: States) -> tuple[Layer, States]:
        allowed = np.ones((len(self.values), states.size), bool)
        return Layer(self.values, allowed, np.arange(states.size, dtype=np.int32)[None], self.runs), states


Step = _ConstrainedStep | _FreeStep


def plan(program: Program, orders: Mapping[str, Sequence[int]]) -> list[Step]:
    """A step for each variable. A domain that is too long to list is grouped into runs."""
    steps: list[Step] = []
    constraints = [part for node in program.constraints for part in _by_last_value(program, node)]
    read = inputs_of(constraints)
    for variable, name in zip(program.variables, program.domains, strict=True):
        order, before = np.array(orders.get(name, ()), np.int64), steps[-1].after if steps else []
        listed, runs = listed_values(program, name, MAX_LISTED)
        values = (order[np.isin(order, listed)] if len(order) else listed).astype(storage(variable))
        if read & variable.inputs:
            steps.append(_ConstrainedStep(variable, values, runs, before, constraints))
        else:
            steps.append(_FreeStep(values, runs, before))
    return steps


def _by_last_value(program: Program, constraint: Node) -> list[Node]:
    """A constraint that waits for a late flag, as one for each of the flag's values.

    The states in between then hold a few truths in place of the numbers behind them, and far more of them merge.
    """
    graph, last = program.graph, constraint.inputs.bit_length() - 1
    name, flag = list(graph.inputs.items())[last]
    values = program.domains[name].values
    if len(values) > _FLAG_VALUES or not 0 < (constraint.inputs - flag.inputs).bit_length() < last:
        return [constraint]
    cases = [graph.substituted([constraint], {flag: graph.constant(value)})[0] for value in values]
    others = [graph.apply(Op.NOT, graph.apply(Op.EQ, flag, graph.constant(value))) for value in values]
    parts = [graph.join(Op.OR, cases), *(graph.apply(Op.OR, *pair) for pair in zip(others, cases, strict=True))]
    return [constraint] if graph.false in parts else [part for part in parts if part.inputs]


def _worth_keeping(states: States, constraints: Sequence[Node]) -> np.ndarray | None:
    """Marks the states to which bounds leave a chance of completion, unless a probe finds too few of the others."""
    if states.size <= _FEW_STATES:
        return None
    exact = [node for node in states.columns if node.magnitude < EXACT_BELOW]
    outlook = Enclosure(constraints, exact)

    def hopeful(rows: slice) -> np.ndarray:
        columns = {node: states.columns[node][rows].astype(float) for node in exact}
        possible = (most for _, most in outlook({node: (column, column) for node, column in columns.items()}))
        return all_hold(possible, len(range(states.size)[rows]))

    probe = hopeful(slice(None, None, states.size // _PROBED_STATES + 1))
    if probe.mean() >= _WORTH_PRUNING:
        return None
    if len(probe) == states.size:
        return probe
    return np.concatenate([hopeful(slice(at, at + _CACHED_STATES)) for at in range(0, states.size, _CACHED_STATES)])


def _cells(values: np.ndarray, after: list[Node]) -> int:
    """The memory that one state grows to in a layer."""
    return len(values) * (1 + state_bytes(after) // _BYTES_PER_CELL)


def _leaves(roots: list[Node], known: list[Node]) -> set[Node]:
    return {*roots, *(arg for node in topological(roots, known) for arg in node.args)}
