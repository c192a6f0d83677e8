"""Lowers a question to a CP-SAT model.

Every node gets a variable with the node's own bounds, defined without condition, so the question's variables determine
all others and enumeration repeats no row. CP-SAT's division truncates, so it is used only where no sign is negative.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from ortools.sat.python import cp_model

from tilesat.schemas.errors import InputError
from tilesat.solver.domain import Domain
from tilesat.solver.evaluate import Evaluator
from tilesat.solver.ops import DIVISIONS, Node, Op, cone
from tilesat.solver.question import Question

_MAX_BOUND = 2**61
_MAX_TABLE = 512
_TABLED = DIVISIONS | {Op.GCD}


class TooLargeError(InputError):
    def __init__(self) -> None:
        super().__init__("this model's values can pass the 62 bits that CP-SAT computes in; use another engine")


class Lowering:
    """`model` holds the constraints. `variables`, `positions` (in each domain) and `keys` are its expressions."""

    def __init__(self, question: Question) -> None:
        self.model = cp_model.CpModel()
        self._graph = question.graph
        self._domains = dict(zip(question.variables, question.domains.values(), strict=True))
        self._by_inputs = {variable.inputs: variable for variable in question.variables}
        self._positions = {variable: self.model.new_int_var(0, len(d) - 1, "") for variable, d in self._domains.items()}
        self._lowered: dict[Node, Any] = {node: self._input(node, domain) for node, domain in self._domains.items()}
        self.variables = list(self._lowered.values())
        self.positions = list(self._positions.values())
        self.keys = [self._lower(key) for key in question.keys]
        for constraint in question.constraints:
            self.model.add(self._lower(constraint) == 1)
        if self.model.validate():
            raise TooLargeError

    def _input(self, node: Node, domain: Domain) -> Any:
        if not isinstance(domain.values, range):
            return self._element(node, domain.array)
        variable = self._new(node.low, node.high)
        self.model.add(variable == domain.values.start + domain.values.step * self._positions[node])
        return variable

    def _element(self, variable: Node, table: np.ndarray) -> Any:
        entries = [int(entry) for entry in table]
        target = self.model.new_int_var_from_domain(cp_model.Domain.from_values(sorted({*entries})), "")
        self.model.add_element(self._positions[variable], entries, target)
        return target

    def _new(self, low: float, high: float) -> Any:
        if max(-low, high) > _MAX_BOUND:
            raise TooLargeError
        return self.model.new_int_var(int(low), int(high), "")

    def _lower(self, root: Node) -> Any:
        for node in cone([root], self._lowered):
            if node not in self._lowered:
                self._lowered[node] = self._define(node)
        return self._lowered[root]

    def _define(self, node: Node) -> Any:
        if node.magnitude > _MAX_BOUND:
            raise TooLargeError
        if node.op is Op.CONST:
            return node.value
        variable = self._by_inputs.get(node.inputs)
        if node.op in _TABLED and variable and len(self._domains[variable]) <= _MAX_TABLE:
            (table,) = Evaluator([node], [variable])({variable: self._domains[variable].array})
            return self._element(variable, table)
        if node.op is Op.GCD:
            return self._lower(self._euclid(*node.args))
        target = self._new(node.low, node.high)
        args = [self._lowered[arg] for arg in node.args]
        if node.op in DIVISIONS:
            self._divide(node, target, *args)
        elif node.op is Op.MEMBER:
            choices = cp_model.Domain.from_values(node.table.tolist())
            self.model.add_linear_expression_in_domain(args[0], choices).only_enforce_if(target)
            self.model.add_linear_expression_in_domain(args[0], choices.complement()).only_enforce_if(~target)
        else:
            _DEFINITIONS[node.op](self.model, target, *args)
        return target

    def _divide(self, node: Node, target: Any, a: Any, b: Any) -> None:
        dividend, divisor = node.args
        if dividend.low >= 0 and divisor.low > 0:
            define = self.model.add_modulo_equality if node.op is Op.MOD else self.model.add_division_equality
            define(target, a + b - 1 if node.op is Op.CEIL_DIV else a, b)
            return
        reach = dividend.magnitude + divisor.magnitude
        quotient = self._new(-dividend.magnitude, dividend.magnitude) if node.op is Op.MOD else target
        product = self._new(-reach, reach)
        _multiply(self.model, product, quotient, b)
        rest = product - a if node.op is Op.CEIL_DIV else a - product  # has the divisor's sign, and is smaller
        if node.op is Op.MOD:
            self.model.add(target == rest)
        is_positive = self.model.new_bool_var("")
        for bound in (rest >= 0, rest < b):
            self.model.add(bound).only_enforce_if(is_positive)
        for bound in (rest <= 0, rest > b):
            self.model.add(bound).only_enforce_if(~is_positive)

    def _euclid(self, a: Node, b: Node) -> Node:
        """The gcd as Euclid's steps, as many as Lamé's bound allows for."""
        graph = self._graph
        a, b = (graph.apply(Op.MAX, x, graph.apply(Op.MUL, x, graph.constant(-1))) for x in (a, b))
        for _ in range(math.ceil(math.log(min(a.magnitude, b.magnitude) + 1, 1.6)) + 3):
            ended = graph.apply(Op.EQ, b, graph.false)
            a, b = graph.apply(Op.SELECT, ended, a, b), graph.apply(Op.MOD, a, graph.apply(Op.MAX, b, graph.true))
        return a


def _multiply(model: cp_model.CpModel, target: Any, a: Any, b: Any) -> None:
    if isinstance(a, int) or isinstance(b, int):
        model.add(target == a * b)
    else:
        model.add_multiplication_equality(target, [a, b])


def _either(model: cp_model.CpModel, condition: Any, when_true: Any, when_false: Any) -> None:
    model.add(when_true).only_enforce_if(condition)
    model.add(when_false).only_enforce_if(~condition)


def _select(model: cp_model.CpModel, target: Any, condition: Any, then: Any, otherwise: Any) -> None:
    literal = model.new_bool_var("")
    model.add(literal == condition)
    _either(model, literal, target == then, target == otherwise)


_DEFINITIONS: dict[Op, Callable[..., object]] = {
    Op.ADD: lambda model, target, a, b: model.add(target == a + b),
    Op.MUL: _multiply,
    Op.MIN: lambda model, target, a, b: model.add_min_equality(target, [a, b]),
    Op.MAX: lambda model, target, a, b: model.add_max_equality(target, [a, b]),
    Op.SELECT: _select,
    Op.LE: lambda model, target, a, b: _either(model, target, a <= b, a > b),
    Op.EQ: lambda model, target, a, b: _either(model, target, a == b, a != b),
    Op.NOT: lambda model, target, a: model.add(target == 1 - a),
    Op.AND: lambda model, target, a, b: _either(model, target, a + b == 2, a + b <= 1),
    Op.OR: lambda model, target, a, b: _either(model, target, a + b >= 1, a + b == 0),
}
