"""The integer operations, and the node that applies one.

`OPERATIONS` has one row for each operation, with all that the parser, the printer, the engines and sympy know of it.
To add an operation, give it a member of `Op` and a row. Conditions can then call it by its name. For models in Python,
add a helper to `expression.py`.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from typing import Any, NamedTuple, Protocol

import numpy as np

from tilesat.solver.expr import intervals


class Op(Enum):
    """What a tree or a node does. The values enter the digests of models, so they never change."""

    CONST = "const"
    INPUT = "input"
    ADD = "add"
    MUL = "mul"
    POWER = "power"
    FLOOR_DIV = "floor_div"
    CEIL_DIV = "ceil_div"
    MOD = "mod"
    MIN = "min"
    MAX = "max"
    GCD = "gcd"
    NEXT_POW2 = "next_pow2"
    SELECT = "select"
    LE = "le"
    EQ = "eq"
    MEMBER = "one_of"
    ROW_OF = "row_of"  # a membership of several values packed into one
    NOT = "not"
    AND = "and"
    OR = "or"

    __hash__ = object.__hash__  # Enum's own hashes the name in Python, and tables over operations are hot


@dataclass(eq=False, slots=True)
class Node:
    """One operation of a graph. Equal nodes are one object, and a node's arguments have smaller indices."""

    index: int
    op: Op
    args: tuple["Node", ...] = ()
    value: int = 0  # of a constant
    table: Any = None  # the choices of a MEMBER, as a sorted array
    inputs: int = 0  # bit i is set when the node depends on the graph's i-th input
    low: float = 0.0
    high: float = 0.0
    stride: int = 1  # divides every value of the node

    @property
    def magnitude(self) -> float:
        """No value of the node is further from zero."""
        return max(-self.low, self.high)

    def __repr__(self) -> str:
        return f"<{self.op.value} #{self.index} in {self.low:g}..{self.high:g}>"


def topological(roots: Iterable[Node], known: Iterable[Node] = ()) -> list[Node]:
    """The nodes to compute for `roots`, arguments first, given the values of `known`."""
    seen, found, stack = set(known), [], list(roots)
    while stack:
        node = stack.pop()
        if node not in seen:
            seen.add(node)
            found.append(node)
            stack += node.args
    return sorted(found, key=operator.attrgetter("index"))


def inputs_of(nodes: Iterable[Node]) -> int:
    """The bits of the inputs that any of these nodes depends on."""
    return functools.reduce(operator.or_, (node.inputs for node in nodes), 0)


def last_uses(nodes: list[Node], kept: Iterable[Node]) -> list[list[Node]]:
    """For each node, the arguments that nothing later reads. Freeing them keeps the arrays in the cache."""
    needed = set(kept)
    uses = []
    for node in reversed(nodes):
        uses.append([arg for arg in dict.fromkeys(node.args) if arg not in needed])
        needed.update(node.args)
    return uses[::-1]


class Binding(IntEnum):
    """How tightly a kind of expression binds, as in Python."""

    OR = auto()
    AND = auto()
    NOT = auto()
    COMPARISON = auto()
    SUM = auto()
    PRODUCT = auto()
    POWER = auto()
    CALL = auto()  # a name or a number too


class ResultKind(Enum):
    """What an operation gives."""

    NUMBER = auto()
    CONDITION = auto()  # 1 or 0
    ARGUMENT = auto()  # one of its arguments, unchanged


class Builder(Protocol):
    """The part of `Graph` with which a rewrite makes new nodes."""

    def constant(self, value: int) -> Node: ...
    def apply(self, op: Op, *args: Node) -> Node: ...
    def join(self, op: Op, args: Iterable[Node]) -> Node: ...


class CpSat(NamedTuple):
    """How CP-SAT gets an operation: by a constraint of its own, or rewritten into other operations."""

    # Called as (model, target, *arguments). It makes the variable `target` equal to the result.
    constraint: Callable[..., object] | None = None
    # Gives a node of the same value, or None where `constraint` will do.
    rewrite: Callable[[Builder, Node], Node | None] | None = None
    # If the node depends on one short variable, a table of its values is quicker than either.
    prefers_table: bool = False


class Operation(NamedTuple):
    """One row of `OPERATIONS`. A membership's columns get its choices as one more argument."""

    name: str  # in conditions: a function's name, or a sign
    on_integers: Callable[..., int]
    on_arrays: Callable[..., Any]  # of one integer type, which is wide enough for the result
    on_intervals: Callable[..., intervals.Interval]  # (node, *intervals)
    python: str | Callable[[Node, Sequence[str]], str]  # a format, or a function of the node and its arguments' texts
    # (the sympy module, *arguments). None where sympy lacks it: it then becomes a function of its own name.
    sympy: Callable[..., Any] | None
    cp_sat: CpSat

    binding: Binding = Binding.CALL
    arity: int = 2
    variadic: bool = False  # it may be written with any number of arguments, and is applied in pairs
    commutative: bool = False
    result: ResultKind = ResultKind.NUMBER
    conditions: int = 0  # so many of its first arguments are read as true or false
    on_fractions: Callable[..., Any] | None = None  # for fitting constants, where `on_arrays` takes no doubles
    stride: Callable[[Node], int] = lambda node: 1  # a number that divides every result
    # For each argument: 1 if the result never falls as that rises, -1 if it never rises, and 0 if neither is sure.
    slopes: Callable[[Node], tuple[int, ...]] = lambda node: (0,) * len(node.args)

    @property
    def on_reals(self) -> Callable[..., Any]:
        """The operation on arrays of doubles, which need not be whole."""
        return self.on_fractions or self.on_arrays

    def takes_condition(self, position: int) -> bool:
        """Whether the argument at this position is read as true or false."""
        return min(position, self.arity - 1) < self.conditions  # further arguments are like the last


# Values


def _ceil_div(a: Any, b: Any) -> Any:
    return -(-a // b)


def _mod_of_arrays(a: Any, b: Any) -> Any:
    if np.size(b) == 1:
        return a - a // b * b  # numpy vectorises division by one number, but not the remainder
    return a % b


def _next_pow2(a: int) -> int:
    return 1 << max(a - 1, 0).bit_length()


def _next_pow2_of_array(a: Any) -> Any:
    if a.dtype == object:
        return np.frompyfunc(lambda value: _next_pow2(int(value)), 1, 1)(a)
    powers = 1 << np.arange(63, dtype=np.int64)
    return powers[np.searchsorted(powers, a)]


def _in_array(values: Any, choices: Any) -> Any:
    if choices.dtype == object:  # `np.isin` would compare every pair of long integers
        return np.searchsorted(choices, values, "right") > np.searchsorted(choices, values)
    return np.isin(values, choices)


def _common_stride(node: Node) -> int:
    return math.gcd(node.args[-2].stride, node.args[-1].stride)


def _rising(node: Node) -> tuple[int, ...]:
    return (1,) * len(node.args)


def _product_slopes(node: Node) -> tuple[int, ...]:
    a, b = node.args
    if b.low == b.high:
        return 1 if b.value > 0 else -1, 1
    return (1, 1) if a.low >= 0 and b.low >= 0 else (0, 0)


def _quotient_slopes(node: Node) -> tuple[int, ...]:
    a, b = node.args
    return (1, -1) if a.low >= 0 and b.low > 0 else (0, 0)


# Python forms


def _python_ceil_div(node: Node, args: Sequence[str]) -> str:
    dividend, divisor = node.args
    if divisor.low < 0:
        return f"(-(-{args[0]} // {args[1]}))"
    if dividend.op is Op.CONST:
        return f"({dividend.value - 1} // {args[1]} + 1)"
    return f"(({args[0]} - 1) // {args[1]} + 1)"


def _python_member(node: Node, args: Sequence[str]) -> str:
    choices = ", ".join(str(int(choice)) for choice in node.table)
    return f"({args[0]} in {{{choices}}})"


# CP-SAT's constraints


def _either(model: Any, condition: Any, when_true: Any, when_false: Any) -> None:
    model.add(when_true).only_enforce_if(condition)
    model.add(when_false).only_enforce_if(~condition)


def _constrain_product(model: Any, target: Any, a: Any, b: Any) -> None:
    if isinstance(a, int) or isinstance(b, int):
        model.add(target == a * b)
    else:
        model.add_multiplication_equality(target, [a, b])


def _constrain_select(model: Any, target: Any, condition: Any, then: Any, otherwise: Any) -> None:
    literal = model.new_bool_var("")
    model.add(literal == condition)
    _either(model, literal, target == then, target == otherwise)


def _constrain_member(model: Any, target: Any, value: Any, choices: Any) -> None:
    from ortools.sat.python import cp_model

    domain = cp_model.Domain.from_values(choices.tolist())
    model.add_linear_expression_in_domain(value, domain).only_enforce_if(target)
    model.add_linear_expression_in_domain(value, domain.complement()).only_enforce_if(~target)


# Rewrites for CP-SAT


def _minus(graph: Builder, node: Node) -> Node:
    return graph.apply(Op.MUL, node, graph.constant(-1))


def _mirrored(graph: Builder, node: Node) -> Node:
    """`-1 - node`, which maps the negative numbers onto the others."""
    return graph.apply(Op.ADD, _minus(graph, node), graph.constant(-1))


def _add_ceil_div(model: Any, target: Any, a: Any, b: Any) -> None:
    """For a >= 0 and b > 0. OR-Tools 9.14 divides only a term of one variable, so a sum of two gets its own."""
    dividend = a + b - 1
    if not isinstance(a, int) and not isinstance(b, int):
        dividend = model.new_int_var(0, max(a.proto.domain) + max(b.proto.domain) - 1, "")
        model.add(dividend == a + b - 1)
    model.add_division_equality(target, dividend, b)


def _without_signs(graph: Builder, node: Node) -> Node | None:
    """CP-SAT's division truncates, so it agrees with ours only where no sign is negative.

    An equation `a = quotient*b + rest` would be shorter, but CP-SAT may then close in on the quotient one unit at a
    time, and keep each step in memory.
    """
    a, b = node.args
    if a.low >= 0 and b.low > 0:
        return None
    if node.op is Op.CEIL_DIV:
        return _minus(graph, _by_unsigned(graph, Op.FLOOR_DIV, _minus(graph, a), b))
    return _by_unsigned(graph, node.op, a, b)


def _by_unsigned(graph: Builder, op: Op, a: Node, b: Node) -> Node:
    """`a // b` or `a % b` for any signs, by way of a division that has none."""
    zero, one = graph.constant(0), graph.constant(1)
    has_positive_divisor = graph.apply(Op.LE, one, b)
    dividend = graph.apply(Op.SELECT, has_positive_divisor, a, _minus(graph, a))
    divisor = graph.join(Op.MAX, [b, _minus(graph, b), one])
    unsigned = graph.apply(op, graph.join(Op.MAX, [dividend, _mirrored(graph, dividend), zero]), divisor)
    below_zero = _mirrored(graph, unsigned)
    if op is Op.MOD:
        below_zero = graph.apply(Op.ADD, divisor, below_zero)
    result = graph.apply(Op.SELECT, graph.apply(Op.LE, zero, dividend), unsigned, below_zero)
    if op is Op.MOD:  # a remainder has the sign of its divisor
        return graph.apply(Op.SELECT, has_positive_divisor, result, _minus(graph, result))
    return result


def _as_euclid(graph: Builder, node: Node) -> Node:
    """The gcd as Euclid's steps, as many as Lamé's bound allows for."""
    a, b = (graph.apply(Op.MAX, arg, _minus(graph, arg)) for arg in node.args)
    steps = math.ceil(math.log(min(a.magnitude, b.magnitude) + 1, 1.6)) + 3
    for _ in range(steps):
        has_ended = graph.apply(Op.EQ, b, graph.constant(0))
        next_a = graph.apply(Op.SELECT, has_ended, a, b)
        b = graph.apply(Op.MOD, a, graph.apply(Op.MAX, b, graph.constant(1)))
        a = next_a
    return a


def _as_largest_needed_power(graph: Builder, node: Node) -> Node:
    """`next_pow2(a)` is the largest power of two whose half is less than `a`, and at least 1."""
    (a,) = node.args
    candidates = [graph.constant(1)]
    for bit in range(max(int(a.high), 1).bit_length() + 1):
        power = 1 << bit
        is_needed = graph.apply(Op.LE, graph.constant(power // 2 + 1), a)
        candidates.append(graph.apply(Op.MUL, is_needed, graph.constant(power)))
    return graph.join(Op.MAX, candidates)


# The table

# These need no row: numbers and names are leaves, and a power is short for a product.
NOTATION = frozenset({Op.CONST, Op.INPUT, Op.POWER})

_MEMBERSHIP = Operation(
    name="in",
    binding=Binding.COMPARISON,
    arity=1,
    result=ResultKind.CONDITION,
    on_integers=lambda a, choices: a in choices,
    on_arrays=_in_array,
    on_intervals=intervals.member,
    python=_python_member,
    sympy=lambda sympy, a, choices: sympy.Or(*(sympy.Eq(a, choice) for choice in choices)),
    cp_sat=CpSat(_constrain_member),
)

OPERATIONS: dict[Op, Operation] = {
    Op.ADD: Operation(
        name="+",
        binding=Binding.SUM,
        variadic=True,
        commutative=True,
        on_integers=operator.add,
        on_arrays=np.add,
        on_intervals=intervals.total,
        slopes=_rising,
        stride=_common_stride,
        python="({} + {})",
        sympy=lambda sympy, *terms: sympy.Add(*terms),
        cp_sat=CpSat(lambda model, target, a, b: model.add(target == a + b)),
    ),
    Op.MUL: Operation(
        name="*",
        binding=Binding.PRODUCT,
        variadic=True,
        commutative=True,
        on_integers=operator.mul,
        on_arrays=np.multiply,
        on_intervals=intervals.product,
        slopes=_product_slopes,
        stride=lambda node: node.args[0].stride * node.args[1].stride,
        python="({} * {})",
        sympy=lambda sympy, *factors: sympy.Mul(*factors),
        cp_sat=CpSat(_constrain_product),
    ),
    Op.FLOOR_DIV: Operation(
        name="//",
        binding=Binding.PRODUCT,
        on_integers=operator.floordiv,
        on_arrays=np.floor_divide,
        on_intervals=intervals.floor_quotient,
        slopes=_quotient_slopes,
        python="({} // {})",
        sympy=lambda sympy, a, b: sympy.floor(a / b),
        cp_sat=CpSat(
            lambda model, target, a, b: model.add_division_equality(target, a, b),
            rewrite=_without_signs,
            prefers_table=True,
        ),
    ),
    Op.MOD: Operation(
        name="%",
        binding=Binding.PRODUCT,
        on_integers=operator.mod,
        on_arrays=_mod_of_arrays,
        on_intervals=intervals.remainder,
        stride=_common_stride,
        python="({} % {})",
        sympy=lambda sympy, a, b: sympy.Mod(a, b),
        cp_sat=CpSat(
            lambda model, target, a, b: model.add_modulo_equality(target, a, b),
            rewrite=_without_signs,
            prefers_table=True,
        ),
    ),
    Op.MIN: Operation(
        name="min",
        variadic=True,
        commutative=True,
        result=ResultKind.ARGUMENT,
        on_integers=min,
        on_arrays=np.minimum,
        on_intervals=intervals.rising(np.minimum),
        slopes=_rising,
        stride=_common_stride,
        python="min({}, {})",
        sympy=lambda sympy, *args: sympy.Min(*args),
        cp_sat=CpSat(lambda model, target, a, b: model.add_min_equality(target, [a, b])),
    ),
    Op.MAX: Operation(
        name="max",
        variadic=True,
        commutative=True,
        result=ResultKind.ARGUMENT,
        on_integers=max,
        on_arrays=np.maximum,
        on_intervals=intervals.rising(np.maximum),
        slopes=_rising,
        stride=_common_stride,
        python="max({}, {})",
        sympy=lambda sympy, *args: sympy.Max(*args),
        cp_sat=CpSat(lambda model, target, a, b: model.add_max_equality(target, [a, b])),
    ),
    Op.CEIL_DIV: Operation(
        name="ceil_div",
        on_integers=_ceil_div,
        on_arrays=_ceil_div,
        on_intervals=intervals.ceil_quotient,
        slopes=_quotient_slopes,
        python=_python_ceil_div,
        sympy=lambda sympy, a, b: sympy.ceiling(a / b),
        cp_sat=CpSat(
            _add_ceil_div,
            rewrite=_without_signs,
            prefers_table=True,
        ),
    ),
    Op.NEXT_POW2: Operation(
        name="next_pow2",
        arity=1,
        on_integers=_next_pow2,
        on_arrays=_next_pow2_of_array,
        on_fractions=lambda a: intervals.power_of_two_above(np.floor(a)),
        on_intervals=intervals.next_pow2,
        slopes=_rising,
        stride=lambda node: _next_pow2(int(node.args[0].low)),
        python="(1 << max({} - 1, 0).bit_length())",
        sympy=lambda sympy, a: 2 ** sympy.ceiling(sympy.log(sympy.Max(a, 1), 2)),
        cp_sat=CpSat(rewrite=_as_largest_needed_power, prefers_table=True),
    ),
    Op.GCD: Operation(
        name="gcd",
        commutative=True,
        on_integers=math.gcd,
        on_arrays=np.gcd,
        on_fractions=lambda a, b: np.gcd(a.round().astype(np.int64), b.round().astype(np.int64)),
        on_intervals=intervals.gcd,
        stride=_common_stride,
        python="gcd({}, {})",
        sympy=None,  # `sympy.gcd` is that of polynomials, and gives 1 for any two symbols
        cp_sat=CpSat(rewrite=_as_euclid, prefers_table=True),
    ),
    Op.SELECT: Operation(
        name="select",
        arity=3,
        result=ResultKind.ARGUMENT,
        conditions=1,
        on_integers=lambda condition, then, otherwise: then if condition else otherwise,
        on_arrays=np.where,
        on_intervals=intervals.select,
        slopes=lambda node: (0, 1, 1),
        stride=_common_stride,
        python="({1} if {0} else {2})",
        sympy=lambda sympy, condition, then, otherwise: sympy.Piecewise((then, condition), (otherwise, True)),
        cp_sat=CpSat(_constrain_select),
    ),
    Op.LE: Operation(
        name="<=",
        binding=Binding.COMPARISON,
        result=ResultKind.CONDITION,
        on_integers=operator.le,
        on_arrays=np.less_equal,
        on_intervals=intervals.at_most,
        slopes=lambda node: (-1, 1),
        python="({} <= {})",
        sympy=lambda sympy, a, b: sympy.Le(a, b),
        cp_sat=CpSat(lambda model, target, a, b: _either(model, target, a <= b, a > b)),
    ),
    Op.EQ: Operation(
        name="==",
        binding=Binding.COMPARISON,
        commutative=True,
        result=ResultKind.CONDITION,
        on_integers=operator.eq,
        on_arrays=np.equal,
        on_intervals=intervals.equal,
        python="({} == {})",
        sympy=lambda sympy, a, b: sympy.Eq(a, b),
        cp_sat=CpSat(lambda model, target, a, b: _either(model, target, a == b, a != b)),
    ),
    Op.MEMBER: _MEMBERSHIP,
    Op.ROW_OF: _MEMBERSHIP._replace(name="in a table of"),
    Op.NOT: Operation(
        name="not",
        binding=Binding.NOT,
        arity=1,
        result=ResultKind.CONDITION,
        conditions=1,
        on_integers=operator.not_,
        on_arrays=np.logical_not,
        on_intervals=intervals.negation,
        slopes=lambda node: (-1,),
        python="(not {})",
        sympy=lambda sympy, a: sympy.Not(a),
        cp_sat=CpSat(lambda model, target, a: model.add(target == 1 - a)),
    ),
    Op.AND: Operation(
        name="and",
        binding=Binding.AND,
        variadic=True,
        commutative=True,
        result=ResultKind.CONDITION,
        conditions=2,
        on_integers=operator.and_,
        on_arrays=np.logical_and,
        on_intervals=intervals.rising(np.logical_and),
        slopes=_rising,
        python="({} and {})",
        sympy=lambda sympy, *args: sympy.And(*args),
        cp_sat=CpSat(lambda model, target, a, b: _either(model, target, a + b == 2, a + b <= 1)),
    ),
    Op.OR: Operation(
        name="or",
        binding=Binding.OR,
        variadic=True,
        commutative=True,
        result=ResultKind.CONDITION,
        conditions=2,
        on_integers=operator.or_,
        on_arrays=np.logical_or,
        on_intervals=intervals.rising(np.logical_or),
        slopes=_rising,
        python="({} or {})",
        sympy=lambda sympy, *args: sympy.Or(*args),
        cp_sat=CpSat(lambda model, target, a, b: _either(model, target, a + b >= 1, a + b == 0)),
    ),
}

CONDITIONS = frozenset(op for op, row in OPERATIONS.items() if row.result is ResultKind.CONDITION)
DIVISIONS = frozenset({Op.FLOOR_DIV, Op.CEIL_DIV, Op.MOD})  # these have no value where the second argument is 0
