"""Prints expressions in the syntax that `--where` reads."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from tilesat.solver.expr.ops import OPERATIONS, Binding, Op
from tilesat.solver.expr.tree import Tree, negative

_NEGATED = {"<=": ">", "==": "!="}
_MIRRORED = {"<=": ">=", ">": "<", "==": "==", "!=": "!="}
_SHOWN_CHOICES = 12

Printed = tuple[str, Binding]  # a text, and how tightly it binds


class Worded(Protocol):
    """A variable, as far as printing goes."""

    @property
    def words(self) -> Sequence[object]:
        """The word of each value, or none for a variable over numbers."""


def render(tree: Tree) -> str:
    """The tree as text."""
    return render_in_words(tree, {})


def render_in_words(tree: Tree, variables: Mapping[str, Worded]) -> str:
    """The tree as text, with `mode == "even"` in place of `mode == 1` where a variable has words."""
    return _Printer(variables).text(tree, Binding.OR)


class _Printer:
    def __init__(self, variables: Mapping[str, Worded]) -> None:
        self._variables = variables

    def text(self, tree: Tree, binding: Binding) -> str:
        """The tree's text, in parentheses if it binds less tightly than this."""
        text, own = self._print(tree)
        return text if own >= binding else f"({text})"

    def _print(self, tree: Tree) -> Printed:
        """The forms that read better than the plain one, such as `a - b` for `a + -1*b`."""
        match tree.op:
            case Op.CONST:
                return str(tree.value), Binding.SUM if tree.value < 0 else Binding.CALL
            case Op.INPUT:
                return tree.name, Binding.CALL
            case Op.ADD:
                return self._sum(tree.args)
            case Op.MUL if _is_negative(tree):
                return f"-{self.text(negative(tree), Binding.POWER)}", Binding.SUM
            case Op.MUL:
                return "*".join(self.text(factor, Binding.POWER) for factor in tree.args), Binding.PRODUCT
            case Op.POWER:
                return f"{self.text(tree.args[0], Binding.CALL)}**{tree.value}", Binding.POWER
            case Op.LE | Op.EQ:
                return self._comparison(OPERATIONS[tree.op].name, *tree.args)
            case Op.NOT if tree.args[0].op in (Op.LE, Op.EQ):
                (comparison,) = tree.args
                return self._comparison(_NEGATED[OPERATIONS[comparison.op].name], *comparison.args)
            case Op.AND | Op.OR if len(tree.args) == 1:
                return self._print(tree.args[0])
            case Op.MEMBER | Op.ROW_OF:
                return self._membership(tree), Binding.COMPARISON
        return self._plain(tree)

    def _plain(self, tree: Tree) -> Printed:
        """A call, or a sign before or between the arguments, as the operation's row says."""
        operation = OPERATIONS[tree.op]
        name, binding = operation.name, operation.binding
        if binding is Binding.CALL:
            return f"{name}({', '.join(self.text(arg, Binding.OR) for arg in tree.args)})", binding
        if operation.arity == 1:
            return f"{name} {self.text(tree.args[0], binding)}", binding
        inner = binding if operation.variadic else Binding(binding + 1)  # `a // (b // c)` needs its parentheses
        return f" {name} ".join(self.text(arg, inner) for arg in tree.args), binding

    def _sum(self, parts: Sequence[Tree]) -> Printed:
        added = [f"+ {self.text(part, Binding.PRODUCT)}" for part in parts if not _is_negative(part)]
        subtracted = [f"- {self.text(negative(part), Binding.PRODUCT)}" for part in parts if _is_negative(part)]
        return " ".join(added + subtracted).removeprefix("+ "), Binding.SUM

    def _comparison(self, sign: str, left: Tree, right: Tree) -> Printed:
        if left.op is Op.CONST:  # `x >= 3` reads better than `3 <= x`
            sign = _MIRRORED[sign]
            left, right = right, left
        if sign in ("==", "!=") and right.op is Op.CONST:
            (other,) = self._spelled(left, [right.value])
        else:
            other = self.text(right, Binding.SUM)
        return f"{self.text(left, Binding.SUM)} {sign} {other}", Binding.COMPARISON

    def _membership(self, tree: Tree) -> str:
        name = OPERATIONS[tree.op].name
        if tree.op is Op.ROW_OF:
            return f"({', '.join(sorted(tree.names()))}) {name} {len(tree.choices)} rows"
        shown = self._spelled(tree.args[0], tree.choices[:_SHOWN_CHOICES])
        if len(tree.choices) > _SHOWN_CHOICES:
            shown.append("...")
        return f"{self.text(tree.args[0], Binding.SUM)} {name} [{', '.join(shown)}]"

    def _spelled(self, compared: Tree, codes: Sequence[int]) -> list[str]:
        """The codes as words, if they are compared with a variable over words."""
        variable = self._variables.get(compared.name)
        if variable and all(0 <= code < len(variable.words) for code in codes):
            import json

            return [json.dumps(variable.words[code]) for code in codes]
        return list(map(str, codes))


def _is_negative(tree: Tree) -> bool:
    """Whether a term is written with a minus sign."""
    first = tree.args[0] if tree.op is Op.MUL else tree
    return first.op is Op.CONST and first.value < 0
