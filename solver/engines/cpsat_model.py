"""Lowers a program to a CP-SAT model.

Every node gets a variable that is defined without condition, so the program's variables determine all others and
enumeration repeats no row. Each operation's row says how CP-SAT gets it.
"""

from typing import Any

import numpy as np

from tilesat.solver.engines.cpsat_solver import MAX_PROVED_VALUE, MAX_VALUE, TooLargeError, cp_model
from tilesat.solver.engines.tighten import tight_bounds
from tilesat.solver.expr.evaluate import Evaluator
from tilesat.solver.expr.ops import OPERATIONS, Node, Op, topological
from tilesat.solver.fields import Domain
from tilesat.solver.program import Program

_MAX_TABLE = 512


class Lowering:
    """`model` holds the constraints. `variables`, `positions` (in each domain) and `objectives` are its parts.

    No value in the model passes `magnitude`. With a `cutoff`, points that cost more may be left out.
    `search_only` is the setting of `new_solver` that suits the model.
    """

    def __init__(self, program: Program, model: cp_model.CpModel | None = None, cutoff: int | None = None) -> None:
        self._bounds = tight_bounds(program, MAX_PROVED_VALUE, cutoff)
        self.model = cp_model.CpModel() if model is None else model
        self.magnitude = max((variable.magnitude for variable in program.variables), default=0)
        # A linear relaxation bounds a product so loosely that solving it only slows the search, often tenfold.
        self.search_only = any(map(_multiplies_variables, topological(program.objectives[:1])))
        self._graph = program.graph
        self._domains = dict(zip(program.variables, program.domains.values(), strict=True))
        self._by_inputs = {variable.inputs: variable for variable in program.variables}
        self._positions = {variable: self.model.new_int_var(0, len(d) - 1, "") for variable, d in self._domains.items()}
        self._lowered: dict[Node, Any] = {node: self._input(node, domain) for node, domain in self._domains.items()}
        self.variables = list(self._lowered.values())
        self.positions = list(self._positions.values())
        self.objectives = [self.lower(objective) for objective in program.objectives]
        for constraint in program.constraints:
            self.model.add(self.lower(constraint) == 1)
        if self.model.validate():
            raise TooLargeError

    def _input(self, node: Node, domain: Domain) -> Any:
        if not isinstance(domain.values, range):
            return self._element(node, domain.array)
        variable = self._new(node)
        self.model.add(variable == domain.values.start + domain.values.step * self._positions[node])
        return variable

    def _element(self, variable: Node, table: np.ndarray) -> Any:
        """The entry of `table` at the position of the variable's value in its domain."""
        entries = [int(entry) for entry in table]
        target = self.model.new_int_var_from_domain(cp_model.Domain.from_values(sorted({*entries})), "")
        self.model.add_element(self._positions[variable], entries, target)
        return target

    def _new(self, node: Node) -> Any:
        low, high = self._range(node)
        return self.model.new_int_var(int(low), int(high), "")

    def _range(self, node: Node) -> tuple[float, float]:
        return self._bounds.get(node, (node.low, node.high))

    def lower(self, root: Node) -> Any:
        """The CP-SAT variable of a node, or its number if it is a constant."""
        for node in topological([root], self._lowered):
            if node not in self._lowered:
                self._lowered[node] = self._define(node)
        return self._lowered[root]

    def _define(self, node: Node) -> Any:
        self.magnitude = max(self.magnitude, *map(abs, self._range(node)))
        if self.magnitude > MAX_VALUE:
            raise TooLargeError
        if node.op is Op.CONST:
            return node.value
        how = OPERATIONS[node.op].cp_sat
        variable = self._by_inputs.get(node.inputs)
        is_short = variable and len(self._domains[variable]) <= _MAX_TABLE
        if how.prefers_table and variable and is_short and node.magnitude <= self.magnitude:
            (table,) = Evaluator([node], [variable])({variable: self._domains[variable].array})
            return self._element(variable, table)
        rewritten = how.rewrite(self._graph, node) if how.rewrite else None
        target = self._new(node)
        if rewritten is not None:  # its bounds may be wider, and a divisor's must leave out 0
            self.model.add(target == self.lower(rewritten))
            return target
        assert how.constraint, f"{node.op} has neither a constraint nor a rewrite"
        args = [self._lowered[arg] for arg in node.args]
        if node.table is not None:
            args.append(node.table)
        how.constraint(self.model, target, *args)
        return target


def _multiplies_variables(node: Node) -> bool:
    return node.op is Op.MUL and all(arg.inputs for arg in node.args)
