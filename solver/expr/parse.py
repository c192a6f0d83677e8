"""Reads an expression that a user typed. Python's parser gives the tree, and nothing of it is ever run as Python."""

import ast
import functools
import operator
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tilesat.schemas.errors import InputError
from tilesat.schemas.names import resolve_name
from tilesat.solver.expr import expression as expr
from tilesat.solver.expr.expression import Choice, Expr, Value
from tilesat.solver.expr.ops import OPERATIONS, Binding
from tilesat.solver.expr.tree import Tree

Part = Callable[[ast.expr], Any]  # reads a part of the expression
MAX_LENGTH = 10_000
MAX_DEPTH = 100
MAX_TERMS = 100_000


class _Function(NamedTuple):
    build: Callable[..., Value]
    arity: int
    variadic: bool = False  # it takes more arguments too


_FUNCTIONS = {
    row.name: _Function(functools.partial(expr.apply, op), 1 if row.variadic else row.arity, row.variadic)
    for op, row in OPERATIONS.items()
    if row.binding is Binding.CALL
}
_FUNCTIONS |= {  # short forms, which are no operations of their own
    "abs": _Function(abs, 1),
    "cdiv": _Function(expr.ceil_div, 2),
    "align_up": _Function(expr.align_up, 2),
    "select": _Function(expr.select, 3),  # with a fixed condition it is just one branch
}
# Python's own operators, which `Expr` overloads.
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.UAdd: lambda value: value,
    ast.Not: expr.negate,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_ADVICE: dict[type, str] = {
    ast.Div: "'/' is not exact: use '//' to round down or ceil_div to round up",
    ast.BitAnd: "'&' is not read: join conditions with 'and', and test for a power of two with next_pow2(x) == x",
    ast.BitOr: "'|' is not read: join conditions with 'or', and test a bit with // and %",
    ast.Invert: "'~' is not read: negate a condition with 'not'",
}


def parse(text: str, names: Mapping[str, Value], place: str) -> Value:
    """The expression that `text` states over `names`. An error starts with `place`."""
    value: Value = parse_with(Reader(names), text, place)
    return value


def parse_with(reader: "Reader", text: str, place: str) -> Any:
    """As `parse`, with a reader that may know further kinds of values."""
    try:
        if len(text) > MAX_LENGTH:
            raise InputError(f"it is longer than the limit of {MAX_LENGTH} characters")
        with warnings.catch_warnings(action="ignore"):  # Python's own, as about `16if`, name no place
            tree = ast.parse(f"({text.strip()}\n)", mode="eval")
        return reader.read(tree.body, 0)
    except SyntaxError as error:
        cause = error.msg
    except (RecursionError, MemoryError):
        cause = f"it is nested deeper than the limit of {MAX_DEPTH}"
    except ZeroDivisionError:
        cause = "it divides by zero"
    except ValueError as error:
        cause = str(error)
    raise InputError(f"{place}: cannot read {text[:80]!r}: {cause}")


class Reader:
    """Reads integer expressions. A subclass may add kinds of values, by extending the methods that combine them."""

    def __init__(self, names: Mapping[str, Any]) -> None:
        self._names = names
        self._values: dict[ast.expr, Any] = {}
        self._terms: dict[Tree, int] = {}

    def read(self, node: ast.expr, depth: int) -> Any:
        """The value of one node of Python's tree.

        Its terms are counted, because `abs` and a chained comparison use an operand twice, so that nesting them
        doubles the tree at each level.
        """
        if depth > MAX_DEPTH:
            raise RecursionError
        if node not in self._values:
            self._values[node] = value = self._read_new(node, lambda child: self.read(child, depth + 1))
            parts = value if isinstance(value, tuple) else [value]
            if sum(self._count_terms(part.tree) for part in parts if isinstance(part, Expr)) > MAX_TERMS:
                raise InputError(f"written out, it has more than the limit of {MAX_TERMS} terms")
        return self._values[node]

    def _count_terms(self, tree: Tree) -> int:
        if tree not in self._terms:
            self._terms[tree] = 1 + len(tree.choices) + sum(map(self._count_terms, tree.args))
        return self._terms[tree]

    def _read_new(self, node: ast.expr, part: Part) -> Any:
        match node:
            case ast.Constant(value=int(number)) if abs(number) <= 2**64:
                return number
            case ast.Name(id="true" | "false") if node.id not in self._names:
                return node.id == "true"
            case ast.Name(id=name):
                return self._names[resolve_name("name", name, self._names)]
            case ast.BinOp(op=ast.Pow()):
                return self._power(node, part(node.left), part(node.right))
            case ast.BinOp():
                return self._apply(node.op, part(node.left), part(node.right))
            case ast.UnaryOp():
                return self._apply(node.op, part(node.operand))
            case ast.BoolOp():
                join = expr.all_of if isinstance(node.op, ast.And) else expr.any_of
                return join(map(part, node.values))
            case ast.IfExp():
                return expr.select(part(node.test), part(node.body), part(node.orelse))
            case ast.Compare():
                links = zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)
                return expr.all_of(self._compare(part(left), op, right, part) for left, op, right in links)
            case ast.Call(func=ast.Name(id=name), keywords=[]):
                return self._call(name, node.args, part)
        raise InputError(f"{ast.unparse(node)[:40]} is not allowed: use integers up to 2^64, names and arithmetic")

    def _call(self, name: str, args: list[ast.expr], part: Part) -> Value:
        function = _FUNCTIONS[resolve_name("function", name, _FUNCTIONS)]
        if function.variadic and len(args) < function.arity:
            raise InputError(f"{name} takes {function.arity} or more arguments")
        if not function.variadic and len(args) != function.arity:
            raise InputError(f"{name} takes {function.arity} arguments")
        return function.build(*map(part, args))

    def _compare(self, left: Value, op: ast.cmpop, right: ast.expr, part: Part) -> Any:
        def operand(node: ast.expr) -> Any:
            """A variable over words is compared with a word in quotes, or with a bare one that is no name."""
            if isinstance(left, Choice):
                if isinstance(node, ast.Constant) and isinstance(node.value, str):
                    return left.encode(node.value)
                if isinstance(node, ast.Name) and node.id not in self._names:
                    return left.encode(node.id)
            return part(node)

        if not isinstance(op, ast.In | ast.NotIn):
            return self._apply(op, left, operand(right))
        if not isinstance(right, ast.List | ast.Tuple | ast.Set):
            raise InputError("'in' needs a list, as in [16, 32]")
        found = self._among(left, [operand(choice) for choice in right.elts])
        return found if isinstance(op, ast.In) else expr.negate(found)

    def _among(self, value: Any, choices: list[Any]) -> Value:
        fixed = expr.one_of(value, [choice for choice in choices if isinstance(choice, int)])
        return expr.any_of([fixed, *(value == choice for choice in choices if isinstance(choice, Expr))])

    def _apply(self, op: ast.AST, *operands: Any) -> Any:
        if type(op) not in _OPERATORS:
            raise InputError(_ADVICE.get(type(op), f"the operator {type(op).__name__} is not allowed"))
        return _OPERATORS[type(op)](*operands)

    def _power(self, node: ast.BinOp, base: Any, exponent: Any) -> Any:
        if any(isinstance(inner, ast.Pow) for inner in ast.walk(node.left)):
            raise InputError("a power cannot be raised to a power")
        if not isinstance(exponent, int) or not 0 <= exponent <= expr.MAX_EXPONENT:
            raise InputError(f"an exponent must be a fixed number in 0..{expr.MAX_EXPONENT}")
        return base ** int(exponent)
