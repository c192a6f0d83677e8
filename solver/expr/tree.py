"""The tree of an integer expression, exactly as it was written.

Sums and products are flattened and their constants are folded. Nothing else is simplified: `x // y * 0` keeps its
division, so that a zero divisor is still found.
"""

import functools
import math
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tilesat.solver.expr.ops import Op

_MOST_FLATTENED = 64  # of a later operand's parts; without a limit, `s + s` again and again would double each time


class Tree:
    """An operation and its arguments. Equal trees are one object, so comparing and hashing cost nothing."""

    __slots__ = ("__weakref__", "args", "choices", "name", "op", "value")
    op: Op
    args: tuple["Tree", ...]
    value: int  # of a constant, or the exponent of a power
    name: str  # of an input
    choices: tuple[int, ...]  # of a membership, ascending

    def __new__(
        cls, op: Op, args: tuple["Tree", ...] = (), value: int = 0, name: str = "", choices: tuple[int, ...] = ()
    ) -> "Tree":
        return _interned(op, args, value, name, choices)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tree, (self.op, self.args, self.value, self.name, self.choices)

    def with_args(self, args: Iterable["Tree"]) -> "Tree":
        """The same operation on other arguments."""
        return Tree(self.op, tuple(args), self.value, self.name, self.choices)

    def subtrees(self) -> Iterator["Tree"]:
        """This tree and each different tree within it."""
        seen, stack = {self}, [self]
        while stack:
            tree = stack.pop()
            yield tree
            for arg in tree.args:
                if arg not in seen:
                    seen.add(arg)
                    stack.append(arg)

    def names(self) -> frozenset[str]:
        """The names that the tree reads directly."""
        return _names(self)

    def renamed(self, new_names: Mapping[str, str]) -> "Tree":
        """The tree with these names in place of the old ones."""
        done: dict[Tree, Tree] = {}

        def rename(tree: Tree) -> Tree:
            if tree.op is Op.INPUT:
                return symbol(new_names.get(tree.name, tree.name))
            if tree not in done:
                done[tree] = tree.with_args(map(rename, tree.args))
            return done[tree]

        return rename(self)


_TREES: weakref.WeakValueDictionary[object, Tree] = weakref.WeakValueDictionary()


# Related problems build mostly the same trees, so the latest are kept, with the sums and products that made them.
_remembered = functools.lru_cache(maxsize=2**13)


@_remembered
def _interned(*key: Any) -> Tree:
    tree = _TREES.get(key)
    if tree is None:
        tree = _TREES[key] = object.__new__(Tree)
        tree.op, tree.args, tree.value, tree.name, tree.choices = key
    return tree


@_remembered
def _names(root: Tree) -> frozenset[str]:
    return frozenset(tree.name for tree in root.subtrees() if tree.op is Op.INPUT)


@_remembered
def integer(value: int) -> Tree:
    return Tree(Op.CONST, value=value)


@_remembered
def symbol(name: str) -> Tree:
    return Tree(Op.INPUT, name=name)


@_remembered
def add(left: Tree, right: Tree) -> Tree:
    """The sum, with its constant last."""
    parts, constants = _flattened(Op.ADD, left, right)
    total = sum(constants)
    if total or not parts:
        parts.append(integer(total))
    return parts[0] if len(parts) == 1 else Tree(Op.ADD, tuple(parts))


@_remembered
def multiply(left: Tree, right: Tree) -> Tree:
    """The product, with its constant first."""
    parts, constants = _flattened(Op.MUL, left, right)
    scale = math.prod(constants)
    if scale != 1 or not parts:
        parts.insert(0, integer(scale))
    return parts[0] if len(parts) == 1 else Tree(Op.MUL, tuple(parts))


def negative(tree: Tree) -> Tree:
    return multiply(tree, integer(-1))


def subtract(left: Tree, right: Tree) -> Tree:
    return add(left, negative(right))


def power(base: Tree, exponent: int) -> Tree:
    return base if exponent == 1 else Tree(Op.POWER, (base,), value=exponent)


def _flattened(op: Op, left: Tree, right: Tree) -> tuple[list[Tree], list[int]]:
    """The operands of a sum or a product: those that vary, and the constants."""
    operands = left.args if left.op is op else (left,)
    operands += right.args if right.op is op and len(right.args) <= _MOST_FLATTENED else (right,)
    varying = [operand for operand in operands if operand.op is not Op.CONST]
    return varying, [operand.value for operand in operands if operand.op is Op.CONST]
