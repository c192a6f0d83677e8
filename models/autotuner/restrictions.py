"""Reads an autotuner's restrictions: expressions with Python's meaning, over integers, fractions and words."""

import ast
import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tilesat.models.autotuner import ratios
from tilesat.models.autotuner.ratios import Ratio, lift, lower
from tilesat.schemas.errors import InputError
from tilesat.schemas.terms import FieldValue
from tilesat.solver.expr import expression
from tilesat.solver.expr.expression import Expr, Value
from tilesat.solver.expr.graph import Graph
from tilesat.solver.expr.ops import CONDITIONS
from tilesat.solver.expr.parse import Part, Reader, parse_with
from tilesat.solver.fields import Field

MAX_LABELS = 2**12
NO_FUNCTIONS = "a function cannot be read: write its condition as a string, such as 'block_size_x * tile_size_x <= 64'"
_OPERATORS: dict[type, Callable[..., Ratio]] = {
    ast.Add: functools.partial(ratios.on_tops, operator.add),
    ast.Sub: functools.partial(ratios.on_tops, operator.sub),
    ast.Mod: functools.partial(ratios.on_tops, operator.mod),
    ast.Mult: ratios.multiply,
    ast.Div: ratios.divide,
    ast.FloorDiv: functools.partial(ratios.to_integer, operator.floordiv),
    ast.Lt: functools.partial(ratios.to_integer, operator.lt),
    ast.LtE: functools.partial(ratios.to_integer, operator.le),
    ast.Gt: functools.partial(ratios.to_integer, operator.gt),
    ast.GtE: functools.partial(ratios.to_integer, operator.ge),
    ast.Eq: ratios.equal,
    ast.NotEq: lambda a, b: Ratio(expression.negate(ratios.equal(a, b).top)),
    ast.USub: functools.partial(ratios.on_tops, operator.sub, Ratio(0)),
    ast.UAdd: ratios.number,
    ast.Not: lambda a: Ratio(expression.negate(a.top)),
}
_OF_ONE: dict[str, Callable[[Ratio], Ratio]] = {
    "abs": ratios.magnitude,
    "int": ratios.truncate,
    "float": ratios.number,
    "bool": lambda a: Ratio(a.top != 0),
}
_OF_SEVERAL = {
    "min": functools.partial(ratios.on_tops, expression.minimum),
    "max": functools.partial(ratios.on_tops, expression.maximum),
}


class Restriction(NamedTuple):
    """`condition` is right only while the `bounded` fields stay within the range of their listed values.

    Exponents, shifts and bit operations are spelt out case by case, for the values that their operands can take.
    """

    condition: Value
    bounded: set[str]


def parse_restriction(text: str, fields: Mapping[str, Field], place: str) -> Restriction:
    """The condition that `text` states over the fields' values. An error starts with `place`."""
    reader = _RestrictionReader(fields)
    return Restriction(lift(parse_with(reader, text, place)).top, reader.bounded)


class _RestrictionReader(Reader):
    def __init__(self, fields: Mapping[str, Field]) -> None:
        super().__init__(fields)
        self.bounded: set[str] = set()
        self._fields = fields
        self._words: dict[str, int] = {}

    def _read_new(self, node: ast.expr, part: Part) -> Any:
        match node:
            case ast.Constant(value=str() | float() as value):
                return lower(self._constant(value))
            case ast.Name():
                named = super()._read_new(node, part)
                return self._value_of(named) if isinstance(named, Field) else named
            case ast.Subscript(value=ast.Name(id=holder), slice=ast.Constant(value=str(name))):
                if holder not in self._names:
                    return part(ast.Name(name))
            case ast.BinOp(op=ast.LShift() | ast.RShift()):
                scale = self._power(ast.BinOp(ast.Constant(2), ast.Pow(), node.right), 2, part(node.right))
                return self._apply(
                    ast.Mult() if isinstance(node.op, ast.LShift) else ast.FloorDiv(), part(node.left), scale
                )
            case ast.BinOp(op=ast.BitAnd() | ast.BitOr() | ast.BitXor()):
                return self._bitwise(node.op, part(node.left), part(node.right))
            case ast.UnaryOp(op=ast.Invert()):
                return -1 - _integer(part(node.operand))
            case ast.Call(func=ast.Name(id="pow"), args=[base, exponent], keywords=[]):
                return part(ast.BinOp(base, ast.Pow(), exponent))
            case ast.Call(func=ast.Name(id="sum"), args=[ast.List(elts=terms) | ast.Tuple(elts=terms)], keywords=[]):
                return functools.reduce(functools.partial(self._apply, ast.Add()), map(part, terms), 0)
            case ast.BoolOp() if not _is_condition(node):
                return lower(functools.reduce(functools.partial(_first_to_settle, node.op), map(part, node.values)))
            case ast.IfExp():
                return lower(ratios.select(lift(part(node.test)).top, lift(part(node.body)), lift(part(node.orelse))))
            case ast.Call(func=ast.Name(id=name), keywords=[]):
                arguments = list(map(part, node.args))
                if name in _OF_ONE and len(arguments) == 1:
                    return lower(_OF_ONE[name](lift(arguments[0])))
                if name in _OF_SEVERAL and len(arguments) > 1:
                    return lower(functools.reduce(_OF_SEVERAL[name], map(lift, arguments)))
                if any(isinstance(argument, Ratio) for argument in arguments):
                    raise InputError(f"{ast.unparse(node)[:40]} is not allowed on fractions or strings")
            case ast.Lambda():
                raise InputError(NO_FUNCTIONS)
        return super()._read_new(node, part)

    def _constant(self, value: FieldValue) -> Ratio:
        if isinstance(value, str):
            return Ratio(bool(value), 0, self._words.setdefault(value, len(self._words) + 1))
        if not math.isfinite(value):
            raise InputError(f"{value} is not a finite number")
        if not isinstance(value, float):
            return Ratio(int(value), 1)
        from fractions import Fraction

        # The decimal that the user wrote, not the binary fraction next to it: 0.1 * 10 is 1.
        return Ratio(*Fraction(repr(value)).as_integer_ratio())

    def _value_of(self, field: Field) -> Ratio | Value:
        code = Expr.named(field.name)
        if not field.labels or field.is_flag:
            return code
        if len(field.labels) > MAX_LABELS:
            raise InputError(f"{field.name} has more than the limit of {MAX_LABELS} values that are not integers")
        values = [self._constant(label) for label in field.labels]
        bottom = math.lcm(*(value.bottom for value in values if isinstance(value.bottom, int) and value.bottom))
        entries = [value if value.word else Ratio(value.top * (bottom // value.bottom), bottom) for value in values]
        return lower(ratios.entry(code, entries))

    def _apply(self, op: ast.AST, *operands: Any) -> Any:
        is_plain = not isinstance(op, ast.Div) and not any(isinstance(operand, Ratio) for operand in operands)
        if is_plain or type(op) not in _OPERATORS:
            return super()._apply(op, *operands)
        return lower(_OPERATORS[type(op)](*map(lift, operands)))

    def _among(self, value: Any, choices: list[Any]) -> Value:
        if not any(isinstance(operand, Ratio) for operand in (value, *choices)):
            return super()._among(value, choices)
        return expression.any_of(ratios.equal(lift(value), lift(choice)).top for choice in choices)

    def _power(self, node: ast.BinOp, base: Any, exponent: Any) -> Any:
        if isinstance(exponent, Expr):
            least, most = self._bounds(exponent)
            if max(-least, most) > expression.MAX_EXPONENT:
                raise InputError(f"an exponent or a shift that varies must stay within {expression.MAX_EXPONENT}")
            powers = [lift(self._power(node, base, power)) for power in range(least, most + 1)]
            top, bottom, _ = ratios.entry(exponent, powers, least)
            return lower(Ratio(self._only_within(exponent, least, most, top), bottom))
        if isinstance(exponent, int) and exponent < 0:
            return lower(ratios.divide(Ratio(1), lift(self._power(node, base, -exponent))))
        top, bottom, _ = ratios.number(lift(base))
        return lower(Ratio(super()._power(node, top, exponent), super()._power(node, bottom, exponent)))

    def _compare(self, left: Value, op: ast.cmpop, right: ast.expr, part: Part) -> Any:
        match op, right:
            case ast.In() | ast.NotIn(), ast.Call(func=ast.Name(id="range"), keywords=[]) as call:
                ends = list(map(part, call.args))
                if isinstance(left, Ratio) or not 1 <= len(ends) <= 3 or not all(isinstance(e, int) for e in ends):
                    raise InputError("'in range' tests an integer, and takes 1 to 3 fixed integers")
                found = expression.one_of(left, range(*ends))
                return found if isinstance(op, ast.In) else expression.negate(found)
        return super()._compare(left, op, right, part)

    def _bitwise(self, op: ast.operator, left: Any, right: Any) -> Value:
        """`&`, `|` or `^`, in two's complement like Python's. The last two follow from the first."""
        a, b = _integer(left), _integer(right)
        ends = [*self._bounds(a), *self._bounds(b)]
        if set(ends) <= {0, 1}:
            truths = [self._only_within(side, 0, 1, side) for side in (a, b)]
            if isinstance(op, ast.BitXor):
                return truths[0] != truths[1]
            return expression.all_of(truths) if isinstance(op, ast.BitAnd) else expression.any_of(truths)
        bits = max(end.bit_length() for end in ends)
        both: Value = sum((a // 2**bit % 2) * (b // 2**bit % 2) * 2**bit for bit in range(bits))
        both -= (a < 0) * (b < 0) * 2**bits  # the sign bit
        for side in (a, b):
            both = self._only_within(side, -(2**bits), 2**bits - 1, both)
        if isinstance(op, ast.BitAnd):
            return both
        return a + b - both if isinstance(op, ast.BitOr) else a + b - 2 * both

    def _only_within(self, operand: Value, least: int, most: int, value: Value) -> Value:
        """`value`, which is right only for such operands. For others it is undefined."""
        tree = expression.term(operand)
        if tree.op in CONDITIONS and least <= 0 < most:
            return value
        self.bounded |= tree.names()
        return value // expression.all_of([operand >= least, operand <= most])  # by 0 outside the range

    def _bounds(self, value: Value) -> tuple[int, int]:
        graph = Graph({})
        for name, field in self._fields.items():
            graph.add_input(name, field.domain.values[0], field.domain.values[-1])
        node = graph.value(expression.term(value))
        return int(node.low), int(node.high)


def _integer(value: Ratio | Value) -> Value:
    if isinstance(value, Ratio):
        raise InputError("&, |, ^ and ~ take integers, not fractions or strings")
    return value


def _is_condition(node: ast.expr) -> bool:
    """Whether a node is always True or False."""
    if isinstance(node, ast.BoolOp):
        return all(map(_is_condition, node.values))
    return isinstance(node, ast.Compare) or (isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not))


def _first_to_settle(op: ast.boolop, left: Any, right: Any) -> Ratio:
    """Python's `and` and `or` give one of their operands: `(0 or 4) * 2` is 8."""
    a, b = lift(left), lift(right)
    return ratios.select(a.top, b, a) if isinstance(op, ast.And) else ratios.select(a.top, a, b)
