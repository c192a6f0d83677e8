"""Reads the values of a T1 parameter, which are Python text such as `[2**i for i in range(6)]`. Nothing is run."""

import ast
import operator
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from tilesat.schemas.errors import InputError
from tilesat.solver.fields import MAX_LISTED

_MAX_STEPS = 10**6
_MAX_BITS = 128
_ON_NUMBERS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.USub: operator.neg,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def read_values(text: str) -> list[Any]:
    """The list that Python would compute from lists, ranges, their sums, arithmetic and comprehensions."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Python's own, as about `16if`, name no place
            tree = ast.parse(text.strip(), mode="eval")
        values = _Reader().value(tree.body, {})
    except (SyntaxError, ValueError, TypeError, ArithmeticError, RecursionError, MemoryError) as error:
        raise InputError(f"cannot read the values {text[:60]!r}: {error}") from None
    return values if isinstance(values, list) else [values]


class _Reader:
    def __init__(self) -> None:
        self._steps = 0

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MAX_STEPS:
            raise ValueError(f"they take more than {_MAX_STEPS:,} steps")

    def value(self, node: ast.expr, names: Mapping[str, Any]) -> Any:
        self._spend(1)
        match node:
            case ast.Constant(value=int() | float() | str() as constant):
                return constant
            case ast.Name(id=name) if name in names:
                return names[name]
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [self.value(item, names) for item in items]
            case ast.Call(func=ast.Name(id="list"), args=[items], keywords=[]):
                return self._list(items, names)
            case ast.Call(func=ast.Name(id="range"), args=bounds, keywords=[]):
                numbers = range(*(self.value(bound, names) for bound in bounds))[: MAX_LISTED + 1]
                self._spend(len(numbers))
                return list(numbers)
            case ast.ListComp(elt=item, generators=loops):
                return self._comprehension(item, loops, names)
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _ON_NUMBERS:
                return self._apply(op, self.value(operand, names))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _ON_NUMBERS:
                return self._apply(op, self.value(left, names), self.value(right, names))
        raise ValueError(f"{ast.unparse(node)[:40]} is not read; list the values")

    def _list(self, node: ast.expr, names: Mapping[str, Any]) -> list[Any]:
        items = self.value(node, names)
        if not isinstance(items, list):
            raise TypeError(f"{ast.unparse(node)[:40]} is no list")
        return items

    def _comprehension(self, item: ast.expr, loops: list[ast.comprehension], names: Mapping[str, Any]) -> list[Any]:
        if not loops:
            return [self.value(item, names)]
        loop, *inner = loops
        if not isinstance(loop.target, ast.Name):
            raise ValueError("a loop has one variable")
        items: list[Any] = []
        for each in self._list(loop.iter, names):
            within = {**names, loop.target.id: each}
            if all(self.value(condition, within) for condition in loop.ifs):
                items += self._comprehension(item, inner, within)
        return items

    def _apply(self, op: ast.AST, *operands: Any) -> Any:
        if isinstance(op, ast.Add) and all(isinstance(operand, list) for operand in operands):
            self._spend(sum(map(len, operands)))
            return operator.add(*operands)
        if not all(isinstance(operand, int | float) for operand in operands):
            raise TypeError("arithmetic is read only on numbers")
        is_growing = isinstance(op, ast.Pow | ast.LShift) and operands[1] > _MAX_BITS
        if is_growing or any(abs(operand) > 2**_MAX_BITS for operand in operands):
            raise OverflowError("a number is too large")
        return _ON_NUMBERS[type(op)](*operands)
