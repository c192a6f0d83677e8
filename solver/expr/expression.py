"""Exact integer expressions.

An `Expr` wraps a `Tree`, and gives `==`, `//` and `%` the meaning that they have on Python integers. A condition is an
integer too: 1 when it holds and 0 otherwise.

Each helper also takes plain integers and then returns one, so a formula can be written once for both.
"""

import functools
import operator
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NoReturn, TypeAlias, Union, overload

from tilesat.schemas.errors import InputError
from tilesat.solver.expr import tree as trees
from tilesat.solver.expr.ops import OPERATIONS, Op, ResultKind
from tilesat.solver.expr.text import render
from tilesat.solver.expr.tree import Tree

Value: TypeAlias = Union["Expr", int]
MAX_EXPONENT = 64


def term(value: Value) -> Tree:
    """The tree of an expression or an integer."""
    return value.tree if isinstance(value, Expr) else trees.integer(_integer(value))


def _integer(value: Any) -> int:
    try:
        return int(operator.index(value))
    except TypeError:
        raise InputError(f"expressions are over integers, but got {value!r}") from None


def _call(op: Op, *values: Value) -> "Expr":
    return Expr(Tree(op, tuple(map(term, values))))


def _binary(combine: Callable[[Tree, Tree], Tree]) -> tuple[Callable[["Expr", Value], "Expr"], ...]:
    """A method and its reflection."""
    return (lambda a, b: Expr(combine(a.tree, term(b))), lambda a, b: Expr(combine(term(b), a.tree)))


def _applying(op: Op) -> Callable[[Tree, Tree], Tree]:
    return lambda a, b: Tree(op, (a, b))


def is_number(value: Value) -> bool:
    """Whether a value is plainly no condition."""
    tree = term(value)
    if isinstance(value, Number):
        return True
    if tree.op is Op.CONST:
        return tree.value not in (0, 1)
    if tree.op in (Op.INPUT, Op.MUL, Op.POWER):  # a product of conditions is a condition
        return False
    return OPERATIONS[tree.op].result is ResultKind.NUMBER


def _logical(op: Op) -> tuple[Callable[["Expr", Value], "Expr"], ...]:
    """`&` or `|`, and its reflection. On numbers Python means their bits, so `x & 15` as a condition would mislead."""

    def combine(*values: Value) -> "Expr":
        for value in values:
            if is_number(value):
                raise InputError(
                    f"& and | join conditions, not bits, but {value} is a number: put each comparison in "
                    "parentheses, use negate for ~ on a Python boolean, and % or next_pow2 for a bit test"
                )
        return _call(op, *values)

    return combine, lambda a, b: combine(b, a)


class Expr:
    """An integer expression. Combine conditions with `&`, `|` and `~`, each comparison in parentheses."""

    __slots__ = ("tree",)
    __array_ufunc__ = None  # makes numpy integers defer to our operators

    def __init__(self, tree: Tree) -> None:
        self.tree = tree

    @staticmethod
    def named(name: str) -> "Expr":
        """Refers to a name of the model, which may be declared later."""
        return Expr(trees.symbol(name))

    def sympy(self) -> Any:
        """The formula as a sympy expression, for algebra. Each name becomes a `sympy.Symbol`."""
        from tilesat.solver.expr.algebra import to_sympy

        return to_sympy(self.tree)

    __add__, __radd__ = _binary(trees.add)
    __sub__, __rsub__ = _binary(trees.subtract)
    __mul__, __rmul__ = _binary(trees.multiply)
    __floordiv__, __rfloordiv__ = _binary(_applying(Op.FLOOR_DIV))
    __mod__, __rmod__ = _binary(_applying(Op.MOD))
    __and__, __rand__ = _logical(Op.AND)
    __or__, __ror__ = _logical(Op.OR)
    __le__, __ge__ = _binary(_applying(Op.LE))

    def __neg__(self) -> "Expr":
        return Expr(trees.negative(self.tree))

    def __abs__(self) -> "Expr":
        return _call(Op.MAX, self, -self)

    def __pow__(self, exponent: int) -> "Expr":
        if not isinstance(exponent, int) or not 0 <= exponent <= MAX_EXPONENT:
            raise InputError(f"an exponent must be a fixed number in 0..{MAX_EXPONENT}, not {exponent!r}")
        return Expr(trees.power(self.tree, exponent))

    def __invert__(self) -> "Expr":
        return _call(Op.NOT, self)

    def __lt__(self, other: Value) -> "Expr":
        return ~(self >= other)

    def __gt__(self, other: Value) -> "Expr":
        return ~(self <= other)

    def __eq__(self, other: Any) -> "Expr":  # type: ignore[override]
        return _call(Op.EQ, self, other)

    def __ne__(self, other: Any) -> "Expr":  # type: ignore[override]
        return _call(Op.NOT, self == other)

    def __truediv__(self, other: Value) -> NoReturn:
        raise InputError("'/' is not exact: use '//' to round down or ceil_div to round up")

    __rtruediv__ = __truediv__

    def __bool__(self) -> NoReturn:
        raise InputError(
            f"{self} has no value yet, so it cannot stand in 'if', 'and', 'or', 'not', 'min', 'max' or a chained "
            "comparison: use select, &, |, ~, minimum and maximum, with each comparison in parentheses"
        )

    def __repr__(self) -> str:
        return render(self.tree)


class Number(Expr):
    """A name whose values are not just 0 and 1."""

    __slots__ = ()


class Choice(Number):
    """A variable over words, which compares with them: `split == "even"`.

    Its value is the position of a word in `words`. `encode` gives that position for any spelling of the word.
    """

    __slots__ = ("encode", "words")

    def __init__(self, name: str, words: Sequence[Any], encode: Callable[[Any], int]) -> None:
        super().__init__(trees.symbol(name))
        self.words = words
        self.encode = encode

    def __eq__(self, other: Any) -> Expr:  # type: ignore[override]
        if isinstance(other, Choice) and other.words != self.words:  # one word has two codes
            their_codes = {word: code for code, word in enumerate(other.words)}
            recoded = lookup(self, {code: their_codes.get(word, -1) for code, word in enumerate(self.words)})
            return Expr(other.tree) == recoded
        return super().__eq__(self.encode(other) if isinstance(other, str) else other)


def apply(op: Op, *values: Value) -> Value:
    """An operation on expressions. If all are plain integers, so is the result."""
    operation = OPERATIONS[op]
    if operation.variadic and not values:
        raise InputError(f"{operation.name} needs at least one value")
    if any(isinstance(value, Expr) for value in values):
        if operation.variadic and len(values) == 1:
            return values[0]
        return _call(op, *values)
    numbers = map(_integer, values)
    if operation.variadic:
        return functools.reduce(operation.on_integers, numbers)
    return operation.on_integers(*numbers)


@overload
def ceil_div(a: int, b: int) -> int: ...
@overload
def ceil_div(a: Value, b: Value) -> Value: ...
def ceil_div(a: Value, b: Value) -> Value:
    """`a / b`, rounded up."""
    return apply(Op.CEIL_DIV, a, b)


@overload
def align_up(a: int, unit: int) -> int: ...
@overload
def align_up(a: Value, unit: Value) -> Value: ...
def align_up(a: Value, unit: Value) -> Value:
    """The least multiple of `unit` that is at least `a`."""
    return ceil_div(a, unit) * unit


def minimum(*values: Value) -> Value:
    """`min` for expressions."""
    return apply(Op.MIN, *values)


def maximum(*values: Value) -> Value:
    """`max` for expressions."""
    return apply(Op.MAX, *values)


def gcd(a: Value, b: Value) -> Value:
    """The greatest common divisor, never negative."""
    return apply(Op.GCD, a, b)


def next_pow2(a: Value) -> Value:
    """The least power of two that is at least `a`."""
    return apply(Op.NEXT_POW2, a)


def select(condition: Value, then: Value, otherwise: Value) -> Value:
    """`then` where the condition holds, else `otherwise`."""
    if isinstance(condition, Expr):
        return _call(Op.SELECT, condition, then, otherwise)
    return then if condition else otherwise


def lookup(key: Value, table: Mapping[Any, Value], default: Value = 0) -> Value:
    """The entry of a small table for `key`."""
    for candidate, entry in reversed(list(table.items())):
        default = select(key == candidate, entry, default)
    return default


def divides(a: Value, b: Value) -> Value:
    """Whether `b` is a multiple of `a`."""
    return b % a == 0


def negate(condition: Value) -> Value:
    """`~condition`, and right for Python's booleans too."""
    return ~condition if isinstance(condition, Expr) else not condition


def implies(condition: Value, consequence: Value) -> Value:
    """Holds unless the condition does and the consequence does not."""
    return any_of([negate(condition), consequence])


def all_of(conditions: Iterable[Value]) -> Value:
    """`all` for conditions."""
    return _connect(Op.AND, True, list(conditions))


def any_of(conditions: Iterable[Value]) -> Value:
    """`any` for conditions."""
    return _connect(Op.OR, False, list(conditions))


def _connect(op: Op, neutral: bool, conditions: list[Value]) -> Value:
    """Joins conditions. A plain boolean is dropped if it is `neutral`, and otherwise decides the whole."""
    if any(not isinstance(condition, Expr) and bool(condition) != neutral for condition in conditions):
        return not neutral
    open_conditions = [condition for condition in conditions if isinstance(condition, Expr)]
    return _call(op, *open_conditions) if open_conditions else neutral


def one_of(value: Value, choices: Collection[Any]) -> Value:
    """Whether `value` is among `choices`, of which there may be very many."""
    if not isinstance(value, Expr):
        return value in choices
    if isinstance(choices, range) and choices:
        first, last = sorted((choices[0], choices[-1]))
        step = abs(choices.step)
        return all_of([value >= first, value <= last, step == 1 or divides(step, value - first % step)])
    if any(isinstance(choice, str | Expr) for choice in choices):
        return any_of(value == choice for choice in choices)
    if not choices:
        return False
    return Expr(Tree(Op.MEMBER, (value.tree,), choices=tuple(sorted({term(choice).value for choice in choices}))))


def row_of(values: Sequence[Value], rows: Collection[Sequence[int]]) -> Value:
    """Whether `values` are, in order, one of `rows`."""
    if not rows:
        return False
    # Each row is packed into one number, with a digit for each column.
    code: Value = 0
    codes = [0] * len(rows)
    within = []
    for value, column in zip(values, zip(*rows, strict=True), strict=True):
        low, width = min(column), max(column) - min(column) + 1
        within += [value >= low, value < low + width]
        code = code * width + (value - low)
        codes = [prefix * width + entry - low for prefix, entry in zip(codes, column, strict=True)]
    listed = one_of(code, codes)
    if isinstance(listed, Expr):  # the codes would mean nothing to a reader, so this is printed as a table
        listed = Expr(Tree(Op.ROW_OF, listed.tree.args, choices=listed.tree.choices))
    return all_of([*within, listed])
