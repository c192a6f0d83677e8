"""Lowers expression trees to a graph of binary nodes, which every engine reads.

Constants are folded, equal nodes are shared, and each node gets bounds, which decide what they can. Sums and products
are associated in the order of the inputs, so that what the first inputs fix is a node of its own. No node divides by
zero: such a divisor is replaced, and `defined` says where the replacement does not matter.
"""

import functools
import math
import operator
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tilesat.schemas.errors import InputError
from tilesat.solver.expr import intervals
from tilesat.solver.expr.bounds import bound
from tilesat.solver.expr.ops import DIVISIONS, OPERATIONS, Node, Op, topological
from tilesat.solver.expr.tree import Tree

MAX_MAGNITUDE = 1e140  # the product of two such bounds is still a finite double
_MAX_FACTORS = 16
_INPUTS = operator.attrgetter("inputs")  # only a constant has none
TOO_DEEP = "an expression is nested too deeply; name fewer steps or flatten it"


class Graph:
    """Nodes over a list of inputs. `formulas` gives the meaning of every other name."""

    def __init__(self, formulas: Mapping[str, Tree]) -> None:
        self.inputs: dict[str, Node] = {}
        self._input_count = 0
        self._formulas = formulas
        self._nodes: dict[object, Node] = {}
        self._lowered: dict[Tree, tuple[Node, Node]] = {}
        self._total: dict[Tree, bool] = {}
        self.false, self.true = self.constant(0), self.constant(1)

    def add_input(self, name: str, low: int, high: int, stride: int = 1) -> Node:
        """Adds a variable in `low..high`, whose values are all multiples of `stride`."""
        self.inputs[name] = self.new_input(low, high, stride)
        return self.inputs[name]

    def new_input(self, low: int, high: int, stride: int = 1) -> Node:
        """The same for an input that has no name."""
        node = Node(len(self._nodes), Op.INPUT, inputs=1 << self._input_count, stride=stride)
        self._nodes[node] = _bounded(node, low, high)
        self._input_count += 1
        return node

    def constant(self, value: int) -> Node:
        """The node of a number."""
        if value not in self._nodes:
            value = int(value)
            self._nodes[value] = _bounded(
                Node(len(self._nodes), Op.CONST, value=value, stride=abs(value)), value, value
            )
        return self._nodes[value]

    def value(self, tree: Tree) -> Node:
        """The node that computes a tree. Its value means something only where the tree is `defined`."""
        return self._lower(tree)[0]

    def defined(self, tree: Tree) -> Node:
        """Whether the tree can be computed without dividing by zero."""
        try:
            return self.true if self._is_total(tree) else self._lower(tree)[1]
        except RecursionError:
            raise InputError(TOO_DEEP) from None

    def _is_total(self, tree: Tree) -> bool:
        """Whether bounds keep every divisor from zero. Only the divisors are lowered, since a count reads no cost."""
        if tree in self._lowered:
            return self._lowered[tree][1] is self.true
        total = self._total.get(tree)
        if total is None:
            if tree.op is Op.INPUT:
                total = tree.name in self.inputs or self._is_total(formula_of(tree.name, self._formulas))
            elif tree.op in DIVISIONS and self.value(tree.args[1]).low <= 0:
                total = False
            else:
                total = all(map(self._is_total, tree.args))
            self._total[tree] = total
        return total

    def holds(self, tree: Tree) -> Node:
        """Whether the tree is defined and true."""
        value, defined = self._lower(tree)
        return self.apply(Op.AND, defined, self._truth(value))

    def _lower(self, tree: Tree) -> tuple[Node, Node]:
        """The nodes of the tree's value, and of whether it is defined."""
        lowered = self._lowered.get(tree)
        if lowered is None:
            try:
                lowered = self._lowered[tree] = self._lower_new(tree)
            except RecursionError:
                raise InputError(TOO_DEEP) from None
        return lowered

    def _lower_new(self, tree: Tree) -> tuple[Node, Node]:
        op = tree.op
        if op is Op.CONST:
            return self.constant(tree.value), self.true
        if op is Op.INPUT:
            return self._lower_name(tree.name)
        if op is Op.POWER:
            base, defined = self._lower(tree.args[0])
            return self._power(base, tree.value), defined
        if op in (Op.MEMBER, Op.ROW_OF):
            value, defined = self._lower(tree.args[0])
            return self._member(value, tree.choices), defined
        args, defined_args = zip(*map(self._lower, tree.args), strict=True)
        defined = self.true if defined_args.count(self.true) == len(args) else self.join(Op.AND, defined_args)
        if op in DIVISIONS and args[1].low <= 0:
            quotient, is_nonzero = self._guarded_division(op, *args)
            return quotient, self.apply(Op.AND, defined, is_nonzero)
        if op is Op.SELECT:  # only the branch that is taken needs a value
            condition = self._truth(args[0])
            taken = self.apply(Op.SELECT, condition, *defined_args[1:])
            return self.apply(op, condition, *args[1:]), self.apply(Op.AND, defined_args[0], taken)
        if op in (Op.AND, Op.OR):
            return self._connective(op, [self._truth(arg) for arg in args], defined_args, defined)
        operation = OPERATIONS[op]
        if operation.conditions:
            args = tuple(self._truth(arg) if operation.takes_condition(at) else arg for at, arg in enumerate(args))
        if operation.commutative:
            return self.join(op, args), defined
        return self.apply(op, *args), defined

    def _guarded_division(self, op: Op, dividend: Node, divisor: Node) -> tuple[Node, Node]:
        """The division with 1 in place of a zero divisor, and whether the divisor is not zero."""
        is_zero = self.apply(Op.EQ, divisor, self.false)
        if divisor.low >= 0:
            safe_divisor = self.apply(Op.MAX, divisor, self.true)
        else:
            safe_divisor = self.apply(Op.ADD, divisor, is_zero)
        return self.apply(op, dividend, safe_divisor), self.apply(Op.NOT, is_zero)

    def _lower_name(self, name: str) -> tuple[Node, Node]:
        if name in self.inputs:
            node = self.inputs[name]
            if node.low == node.high:
                node = self.constant(int(node.low))
            return node, self.true
        return self._lower(formula_of(name, self._formulas))

    def _connective(self, op: Op, args: list[Node], defined_args: Sequence[Node], defined: Node) -> tuple[Node, Node]:
        """One defined argument that settles an `and` or an `or` makes the whole defined."""
        if defined is not self.true:
            settles = args if op is Op.OR else [self.apply(Op.NOT, arg) for arg in args]
            settled = [self.apply(Op.AND, *pair) for pair in zip(settles, defined_args, strict=True)]
            defined = self.join(Op.OR, [defined, *settled])
        return self.join(op, args), defined

    def _truth(self, node: Node) -> Node:
        """1 where the node is not 0."""
        if node.low >= 0 and node.high <= 1:
            return node
        return self.apply(Op.NOT, self.apply(Op.EQ, node, self.false))

    def _power(self, base: Node, exponent: int) -> Node:
        if exponent <= 1:
            return base if exponent else self.true
        half = self._power(base, exponent // 2)
        return self.join(Op.MUL, [half, half, base if exponent % 2 else self.true])

    def _member(self, node: Node, choices: Sequence[int]) -> Node:
        if node.op is Op.CONST:
            return self.constant(OPERATIONS[Op.MEMBER].on_integers(node.value, choices))
        reachable = tuple(choice for choice in choices if node.low <= choice <= node.high)
        table = np.array(reachable, dtype=np.int64 if node.magnitude < 2**62 else object)
        return self._intern((Op.MEMBER, node, reachable), Node(0, Op.MEMBER, (node,), table=table))

    def substituted(self, roots: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
        """The roots with other nodes in place of some of theirs."""
        new = dict(replacements)
        for node in topological(roots, new):
            if any(arg in new for arg in node.args):
                new[node] = self.with_args(node, [new.get(arg, arg) for arg in node.args])
        return [new.get(root, root) for root in roots]

    def with_args(self, node: Node, args: Sequence[Node]) -> Node:
        """The node's operation on other arguments."""
        if node.op is Op.MEMBER:
            return self._member(args[0], node.table.tolist())
        return self.apply(node.op, *args)

    def join(self, op: Op, args: Iterable[Node]) -> Node:
        """Applies an associative operation to any number of nodes: earlier inputs first, constants last."""
        nodes, constants = [], []
        for arg in args:
            if arg.inputs:
                nodes.append(arg)
            else:
                constants.append(arg.value)
        nodes.sort(key=_INPUTS)
        if constants:
            nodes.append(self.constant(functools.reduce(OPERATIONS[op].on_integers, constants)))
        joined = nodes[0]
        for node in nodes[1:]:
            joined = self.apply(op, joined, node)
        return joined

    def apply(self, op: Op, *args: Node) -> Node:
        """The node of one operation. It may be a constant or an existing node, if that has the same value."""
        operation = OPERATIONS[op]
        if not any(map(_INPUTS, args)):
            return self.constant(operation.on_integers(*(arg.value for arg in args)))
        if operation.commutative:  # one order, with a constant last, so that `a + b` and `b + a` are one node
            first, second = args
            if second.inputs and (not first.inputs or first.index > second.index):
                args = (second, first)
        return self._nodes.get((op, args)) or self._simplify(op, args) or self._intern((op, args), Node(0, op, args))

    def _simplify(self, op: Op, args: Sequence[Node]) -> Node | None:
        """An existing or simpler node with the same value, if an identity gives one."""
        if len(args) == 2:
            return self._simplify_binary(op, *args)
        if op is Op.NOT and args[0].op is Op.NOT:
            return args[0].args[0]
        if op is Op.SELECT:
            condition, then, otherwise = args
            if condition.op is Op.CONST:
                return then if condition.value else otherwise
            if then is otherwise:
                return then
        return None

    def _simplify_binary(self, op: Op, a: Node, b: Node) -> Node | None:
        if op in (Op.MIN, Op.AND, Op.MAX, Op.OR):
            for small, large in ((a, b), (b, a)):
                if _never_above(small, large):
                    return small if op in (Op.MIN, Op.AND) else large
        if op is Op.LE and _never_above(a, b):
            return self.true
        if op in (Op.LE, Op.EQ, Op.FLOOR_DIV, Op.CEIL_DIV):
            cancelled = self._cancel(a, b)
            if cancelled:
                return self.apply(op, *cancelled)
            if a is b:
                return self.true
        if op is Op.MOD and (a is b or (a.op is Op.MUL and b in a.args)):
            return self.false
        if b.op is Op.CONST:
            return self._simplify_by_constant(op, a, b.value)
        return None

    def _cancel(self, a: Node, b: Node) -> tuple[Node, Node] | None:
        """Both sides without their common positive factors, which intervals would take as independent."""
        if Op.MUL not in (a.op, b.op):
            return None
        (left, left_scale), (right, right_scale) = _factors(a), _factors(b)
        count, scale = len(left), math.gcd(left_scale, right_scale)
        for factor in tuple(right):
            if factor.low > 0 and factor in left:
                left.remove(factor)
                right.remove(factor)
        if len(left) == count and scale <= 1:
            return None
        return (
            self.join(Op.MUL, [*left, self.constant(left_scale // scale)]),
            self.join(Op.MUL, [*right, self.constant(right_scale // scale)]),
        )

    def _simplify_by_constant(self, op: Op, a: Node, number: int) -> Node | None:
        if (op is Op.ADD and number == 0) or (op in (Op.MUL, Op.FLOOR_DIV, Op.CEIL_DIV) and number == 1):
            return a
        if op is Op.MOD and a.stride % number == 0:
            return self.false
        if op is Op.MOD and a.low >= 0 and a.high < number:
            return a
        if op in (Op.FLOOR_DIV, Op.MOD) and a.op is Op.ADD and 0 < number < intervals.EXACT_BELOW:
            return self._divide_sum(op, a, number)
        if op is Op.MUL and a.op in (Op.FLOOR_DIV, Op.CEIL_DIV) and a.args[1].op is Op.CONST:
            dividend, unit = a.args[0], a.args[1].value
            if number % unit == 0 and dividend.stride % unit == 0:  # x / u * (c*u) = x*c when u divides x
                return self.apply(Op.MUL, dividend, self.constant(number // unit))
        if op is Op.MUL and a.op is Op.MUL and a.args[1].op is Op.CONST:
            return self.apply(Op.MUL, a.args[0], self.constant(a.args[1].value * number))
        return None

    def _divide_sum(self, op: Op, total: Node, unit: int) -> Node | None:
        """Unpacks a bit field: `(unit*x + y) // unit` is x, and the remainder is y, if y lies in 0..unit-1."""
        terms = _terms(total)
        rest = [term for term in terms if term.stride % unit]
        if len(rest) == len(terms) or sum(term.low for term in rest) < 0 or sum(term.high for term in rest) >= unit:
            return None
        quotients = [self.apply(Op.FLOOR_DIV, term, self.constant(unit)) for term in terms if term not in rest]
        return self.join(Op.ADD, [self.false, *(rest if op is Op.MOD else quotients)])

    def _intern(self, key: object, node: Node) -> Node:
        """Bounds a new node and adds it. If its bounds leave one value, that constant takes its place."""
        if key not in self._nodes:
            node.low, node.high = bound(node)
            check_magnitude(node.magnitude)
            if node.low == node.high:
                node = self.constant(int(node.low))
            else:
                node.index = len(self._nodes)
                node.stride = OPERATIONS[node.op].stride(node)
                for arg in node.args:
                    node.inputs |= arg.inputs
            self._nodes[key] = node
        return self._nodes[key]


def _bounded(node: Node, low: int, high: int) -> Node:
    check_magnitude(max(-low, high))
    node.low, node.high = float(low), float(high)
    if node.magnitude >= intervals.EXACT_BELOW:
        node.low, node.high = map(float, intervals.widen(node.low, node.high))
    return node


def formula_of(name: str, formulas: Mapping[str, Tree]) -> Tree:
    """The meaning of a name."""
    if name not in formulas:
        raise InputError(f"{name!r} is not a name of this model")
    return formulas[name]


def check_magnitude(magnitude: float) -> None:
    """Refuses a value that is too far from zero."""
    if magnitude > MAX_MAGNITUDE:
        raise InputError(f"an expression can pass {MAX_MAGNITUDE:g}, the largest value that a model may reach")


def _factors(node: Node) -> tuple[list[Node], int]:
    """A product's varying factors and its constant one. A long product is opened only in part."""
    factors = []
    scale, stack, opened = 1, [node], 0
    while stack:
        node = stack.pop()
        if node.op is Op.MUL and opened < _MAX_FACTORS:
            stack += node.args
            opened += 1
        elif node.op is Op.CONST:
            scale *= node.value
        else:
            factors.append(node)
    return factors, scale


def _terms(node: Node) -> list[Node]:
    """A sum's terms. A long sum is opened only in part."""
    terms = [node]
    while len(terms) < _MAX_FACTORS and (inner := next((term for term in terms if term.op is Op.ADD), None)):
        terms.remove(inner)
        terms += inner.args
    return terms


def _never_above(a: Node, b: Node) -> bool:
    if a is b or a.high <= b.low:
        return True
    return (a.op is Op.MIN and b in a.args) or (b.op is Op.MAX and a in b.args)
