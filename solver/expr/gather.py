"""Restates a condition so that what some of its inputs decide stands in few nodes, which take few values.

With `a` and `b` known, `a*x + b <= 1000` needs both of them. Restated as `x <= (1000 - b) // a`, and with that limit
clipped to the range of `x`, it needs one small number. Every step here is exact.
"""

from tilesat.solver.expr.graph import Graph
from tilesat.solver.expr.ops import OPERATIONS, Node, Op

_MOST_OPERANDS = 32  # a long sum or product is opened only in part


class Gathering:
    """Gathers the nodes that the `known` inputs fix. A node is *mixed* if it reads both those and other inputs."""

    def __init__(self, graph: Graph, known: int) -> None:
        self._graph, self._known = graph, known
        self._restated: dict[Node, Node] = {}
        self._bounds: dict[tuple[Node, int], Node] = {}

    def of(self, node: Node) -> Node:
        """A node of the same value."""
        if not self._is_mixed(node):
            return node
        if node not in self._restated:
            self._restated[node] = self._restate(node)
        return self._restated[node]

    def may_hold(self, condition: Node) -> Node:
        """A condition on the known inputs alone, which holds wherever this one can."""
        return self._bound(condition, 1)

    def _bound(self, node: Node, sign: int) -> Node:
        """A fixed node that this one is never above, if the sign is 1, or never below, if it is -1."""
        if self._is_fixed(node):
            return node
        if (node, sign) not in self._bounds:
            slopes = OPERATIONS[node.op].slopes(node) if self._is_mixed(node) else (0,)
            if all(slopes):
                args = [self._bound(arg, sign * slope) for arg, slope in zip(node.args, slopes, strict=True)]
                self._bounds[node, sign] = self._graph.apply(node.op, *args)
            else:
                self._bounds[node, sign] = self._graph.constant(int(node.high if sign > 0 else node.low))
        return self._bounds[node, sign]

    def _is_fixed(self, node: Node) -> bool:
        return not node.inputs & ~self._known

    def _is_mixed(self, node: Node) -> bool:
        return bool(node.inputs & self._known and node.inputs & ~self._known)

    def _restate(self, node: Node) -> Node:
        graph = self._graph
        if node.op is Op.LE:
            return self._at_most(*node.args)
        if not OPERATIONS[node.op].variadic:
            return graph.with_args(node, [self.of(arg) for arg in node.args])
        fixed, others = self._operands(node.op, node)
        parts = [self.of(other) for other in others]
        return graph.join(node.op, [graph.join(node.op, group) for group in (fixed, parts) if group])

    def _operands(self, op: Op, node: Node) -> tuple[list[Node], list[Node]]:
        """The operands of a sum, a product or the like: those that are fixed, and the others."""
        operands: list[Node] = []
        unopened = [node]
        while unopened:
            operand = unopened.pop()
            if operand.op is op and self._is_mixed(operand) and len(operands) + len(unopened) < _MOST_OPERANDS:
                unopened += operand.args
            else:
                operands.append(operand)
        return list(filter(self._is_fixed, operands)), [node for node in operands if not self._is_fixed(node)]

    def _at_most(self, a: Node, b: Node) -> Node:
        """`a <= b`, with the fixed terms on one side."""
        (fixed_a, open_a), (fixed_b, open_b) = self._operands(Op.ADD, a), self._operands(Op.ADD, b)
        if not open_a and open_b:  # `a <= b` is `not b <= a - 1`
            limit = self._difference(fixed_a, [*fixed_b, self._graph.true])
            return self._graph.apply(Op.NOT, self._within(self._difference(open_b, []), limit))
        return self._within(self._difference(open_a, open_b), self._difference(fixed_b, fixed_a))

    def _difference(self, added: list[Node], subtracted: list[Node]) -> Node:
        graph = self._graph
        negated = [graph.apply(Op.MUL, term, graph.constant(-1)) for term in subtracted]
        return graph.join(Op.ADD, [graph.false, *added, *negated])

    def _within(self, node: Node, limit: Node) -> Node:
        """`node <= limit` for a fixed limit, into which the node's fixed parts are moved where they can be."""
        graph = self._graph
        if self._is_mixed(node) and (moved := self._moved(node, limit)):
            return moved
        node = self.of(node)
        if node.stride > 1:
            stride = graph.constant(node.stride)
            limit = graph.apply(Op.MUL, graph.apply(Op.FLOOR_DIV, limit, stride), stride)
        limit = graph.apply(Op.MIN, limit, graph.constant(int(node.high)))
        return graph.apply(Op.LE, node, graph.apply(Op.MAX, limit, graph.constant(int(node.low) - 1)))

    def _moved(self, node: Node, limit: Node) -> Node | None:
        """`node <= limit` with the node's outermost operation undone, if that can be done."""
        graph = self._graph
        if node.op in (Op.MIN, Op.MAX):
            return graph.join(Op.OR if node.op is Op.MIN else Op.AND, [self._at_most(arg, limit) for arg in node.args])
        if node.op is Op.MUL:
            fixed, others = self._operands(Op.MUL, node)
            factor, rest = graph.join(Op.MUL, [graph.true, *fixed]), graph.join(Op.MUL, others)
            if fixed and factor.low > 0:
                return self._at_most(rest, graph.apply(Op.FLOOR_DIV, limit, factor))
            if factor.high < 0:
                return self._at_most(graph.apply(Op.CEIL_DIV, limit, factor), rest)
        if node.op in (Op.CEIL_DIV, Op.FLOOR_DIV) and node.args[1].low > 0 and any(map(self._is_fixed, node.args)):
            dividend, divisor = node.args
            if node.op is Op.CEIL_DIV:
                return self._at_most(dividend, graph.apply(Op.MUL, limit, divisor))
            too_large = graph.apply(Op.MUL, graph.apply(Op.ADD, limit, graph.true), divisor)
            return graph.apply(Op.NOT, self._at_most(too_large, dividend))
        return None
