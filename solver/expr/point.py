"""Evaluates trees at one point, exactly as they were written. Every verdict on one tiling comes from here."""

import functools
from collections.abc import Mapping

from tilesat.schemas.errors import InputError
from tilesat.solver.expr.graph import MAX_MAGNITUDE, TOO_DEEP, check_magnitude, formula_of
from tilesat.solver.expr.ops import DIVISIONS, OPERATIONS, Op
from tilesat.solver.expr.tree import Tree


class PointValues:
    """`formulas` gives the meaning of every name. A tree that would divide by zero has the value None."""

    def __init__(self, formulas: Mapping[str, Tree]) -> None:
        self._formulas = formulas
        self._values: dict[Tree, int | None] = {}

    def of(self, tree: Tree) -> int | None:
        try:
            return self._of(tree)
        except RecursionError:
            raise InputError(TOO_DEEP) from None

    def _of(self, tree: Tree) -> int | None:
        if tree in self._values:
            return self._values[tree]
        if tree.op is Op.CONST:
            value: int | None = tree.value
        elif tree.op is Op.INPUT:
            value = self._of(formula_of(tree.name, self._formulas))
        else:
            value = _applied(tree, list(map(self._of, tree.args)))
        if value and not -MAX_MAGNITUDE <= value <= MAX_MAGNITUDE:
            check_magnitude(abs(value))
        self._values[tree] = value
        return value


def _applied(tree: Tree, args: list[int | None]) -> int | None:
    op = tree.op
    if op is Op.SELECT:  # only the branch that is taken needs a value
        return None if args[0] is None else args[1 if args[0] else 2]
    if op is Op.AND or op is Op.OR:  # and so does only one argument that settles the whole
        settling = op is Op.OR
        if any(arg is not None and bool(arg) == settling for arg in args):
            return int(settling)
        return None if None in args else int(not settling)
    numbers = [arg for arg in args if arg is not None]
    if len(numbers) < len(args) or (op in DIVISIONS and not numbers[1]):
        return None
    if op is Op.POWER:
        return int(numbers[0] ** tree.value)
    operation = OPERATIONS[op]
    if operation.variadic:
        return functools.reduce(operation.on_integers, numbers)
    return int(operation.on_integers(*numbers, tree.choices) if tree.choices else operation.on_integers(*numbers))
