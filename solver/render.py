"""Prints expressions in the syntax that `--where` reads."""

import json
from collections.abc import Mapping

import sympy

from tilesat.solver.expr import Call, RowOf
from tilesat.solver.fields import Field
from tilesat.solver.ops import Op

_OR, _AND, _NOT, _COMPARE, _SUM, _PRODUCT, _POWER, _ATOM = range(8)
_INFIX = {
    Op.OR: ("or", _OR),
    Op.AND: ("and", _AND),
    Op.LE: ("<=", _COMPARE),
    Op.EQ: ("==", _COMPARE),
    Op.FLOOR_DIV: ("//", _PRODUCT),
    Op.MOD: ("%", _PRODUCT),
}
_NEGATED = {"<=": ">", "==": "!="}
_MIRRORED = {"<=": ">=", ">": "<", "==": "==", "!=": "!="}
_SHOWN_CHOICES = 12


def render(tree: sympy.Expr) -> str:
    return _render(tree)[0]


def render_in_words(tree: sympy.Expr, variables: Mapping[str, Field]) -> str:
    """With `mode == "even"` for the comparison of their codes."""
    spelt = {}
    for call in tree.atoms(Call):
        first, *codes = call.args
        field = variables.get(first.name) if call.op in (Op.EQ, Op.MEMBER) and first.is_Symbol else None
        if field and not field.is_flag and all(code.is_Integer and 0 <= code < len(field.labels) for code in codes):
            spelt[call] = call.func(first, *(sympy.Symbol(json.dumps(field.labels[code])) for code in codes))
    return render(tree.xreplace(spelt))


def _within(tree: sympy.Expr, precedence: int) -> str:
    text, own = _render(tree)
    return text if own >= precedence else f"({text})"


def _render(tree: sympy.Expr) -> tuple[str, int]:
    """The text of a tree and how tightly it binds."""
    if tree.is_Atom:
        return str(tree), _SUM if tree.is_Integer and tree < 0 else _ATOM
    if tree.is_Add:
        parts = sorted(tree.args, key=lambda part: (part.could_extract_minus_sign(), part.is_Integer))
        signed = [
            f"- {_within(-p, _PRODUCT)}" if p.could_extract_minus_sign() else f"+ {_within(p, _PRODUCT)}" for p in parts
        ]
        return " ".join(signed).removeprefix("+ "), _SUM
    if tree.is_Mul:
        if tree.could_extract_minus_sign():
            return f"-{_within(-tree, _POWER)}", _SUM
        return "*".join(_within(factor, _POWER) for factor in tree.args), _PRODUCT
    if tree.is_Pow:
        return f"{_within(tree.base, _ATOM)}**{tree.exp}", _POWER
    return _render_call(tree)


def _render_call(tree: sympy.Expr) -> tuple[str, int]:
    first = tree.args[0]
    if tree.op in (Op.LE, Op.EQ):
        return _comparison(_INFIX[tree.op][0], *tree.args)
    if tree.op is Op.NOT:
        if getattr(first, "op", None) in (Op.LE, Op.EQ):
            return _comparison(_NEGATED[_INFIX[first.op][0]], *first.args)
        return f"not {_within(first, _NOT)}", _NOT
    if tree.op in (Op.AND, Op.OR) and len(tree.args) == 1:
        return _render(first)
    if tree.op in _INFIX:
        symbol, precedence = _INFIX[tree.op]
        inner = precedence + (precedence == _PRODUCT)
        return f" {symbol} ".join(_within(arg, inner) for arg in tree.args), precedence
    if isinstance(tree, RowOf):
        names = ", ".join(sorted(map(str, first.free_symbols)))
        return f"({names}) in a table of {len(tree.args) - 1} rows", _COMPARE
    if tree.op is Op.MEMBER:
        choices = [str(choice) for choice in tree.args[1 : _SHOWN_CHOICES + 1]]
        more = ", ..." if len(tree.args) > _SHOWN_CHOICES + 1 else ""
        return f"{_within(first, _SUM)} in [{', '.join(choices)}{more}]", _COMPARE
    return f"{tree.op.value}({', '.join(map(render, tree.args))})", _ATOM


def _comparison(symbol: str, left: sympy.Expr, right: sympy.Expr) -> tuple[str, int]:
    if left.is_Integer:
        symbol, left, right = _MIRRORED[symbol], right, left
    return f"{_within(left, _SUM)} {symbol} {_within(right, _SUM)}", _COMPARE
