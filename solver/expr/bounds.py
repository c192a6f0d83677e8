"""The bounds of nodes: over the whole space, or over many boxes at once. Each operation brings its own rule."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tilesat.solver.expr.intervals import EXACT_BELOW, Interval, widen
from tilesat.solver.expr.ops import OPERATIONS, Node, ResultKind, last_uses, topological


def declared(node: Node) -> Interval:
    """The bounds that hold for a node everywhere."""
    if node.low == node.high:
        return node.low, node.low  # one object twice marks a point
    return node.low, node.high


def bound(node: Node) -> tuple[float, float]:
    """A new node's bounds, from those of its arguments."""
    low, high = map(float, OPERATIONS[node.op].on_intervals(node, *map(declared, node.args)))
    if max(-low, high) >= EXACT_BELOW and _can_round(node):
        low, high = map(float, widen(low, high))
    return low, high


class Enclosure:
    """Bounds `roots` given intervals for the `known` nodes. Every other input takes its whole range.

    With `sides`, each root gets only its lower bound (-1) or its upper one (1), which saves much of the work. The other
    end of its interval then means nothing.
    """

    def __init__(self, roots: Sequence[Node], known: Iterable[Node], sides: Sequence[int] | None = None) -> None:
        known = list(known)
        varying = set(known)
        nodes = topological(roots, known)
        for node in nodes:
            if not varying.isdisjoint(node.args):
                varying.add(node)
        steps = [node for node in nodes if node in varying]
        self._roots = roots
        self._fixed = {node: declared(node) for node in nodes if node not in varying}
        cuts = _one_sided(steps, roots, sides, varying) if sides else {}
        self._steps = [
            (
                node,
                OPERATIONS[node.op].on_intervals,
                cuts.get(node),
                node.magnitude >= EXACT_BELOW and _can_round(node),
                done,
            )
            for node, done in zip(steps, last_uses(steps, roots), strict=True)
        ]

    def __call__(self, known: Mapping[Node, Interval]) -> list[Interval]:
        values = {**self._fixed, **known}
        get = values.__getitem__
        for node, rule, cuts, rounds, done in self._steps:
            if cuts:
                args = list(map(get, node.args))
                for position, end in cuts:
                    args[position] = (args[position][end],) * 2
                interval = rule(node, *args)
            else:
                interval = rule(node, *map(get, node.args))
            values[node] = widen(*interval) if rounds and _is_large(interval) else interval
            for arg in done:
                del values[arg]
        return [values[root] for root in self._roots]


def _one_sided(
    steps: list[Node], roots: Sequence[Node], sides: Sequence[int], varying: set[Node]
) -> dict[Node, list[tuple[int, int]]]:
    """For the nodes of which one bound is wanted: the arguments to take as a point, and at which end (0 or 1)."""
    wanted: dict[Node, int] = {}  # 0 for both bounds

    def want(node: Node, side: int) -> None:
        wanted[node] = side if wanted.get(node, side) == side else 0

    for root, side in zip(roots, sides, strict=True):
        want(root, side)
    asked = {}
    for node in reversed(steps):
        asked[node] = [wanted[node] * slope for slope in OPERATIONS[node.op].slopes(node)]
        for arg, side in zip(node.args, asked[node], strict=True):
            want(arg, side)
    return {
        node: [
            (position, side > 0)
            for position, (arg, side) in enumerate(zip(node.args, asked[node], strict=True))
            if side and arg in varying and not (wanted[arg] and arg in asked)
        ]
        for node in steps
        if wanted[node]
    }


def _can_round(node: Node) -> bool:
    """Whether the node computes a new number, which a double may hold only roughly."""
    return OPERATIONS[node.op].result is ResultKind.NUMBER


def _is_large(interval: Interval) -> bool:
    return bool(np.max(interval[1], initial=0) >= EXACT_BELOW or np.min(interval[0], initial=0) <= -EXACT_BELOW)
