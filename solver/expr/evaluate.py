"""Exact evaluation of nodes, for one tiling or for whole columns."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tilesat.solver.expr.ops import OPERATIONS, Node, Op, last_uses, topological


def storage(*nodes: Node) -> np.dtype[Any]:
    """The narrowest type in which these nodes' values, and one more step on them, cannot wrap."""
    magnitude = max(node.magnitude for node in nodes)
    if magnitude < 2**30:
        return np.dtype(np.int32)
    if magnitude < 2**62:
        return np.dtype(np.int64)
    return np.dtype(object)  # Python's own integers, of any size


def all_hold(conditions: Iterable[Any], shape: int | Sequence[int]) -> np.ndarray:
    """Where every condition holds, as an array of this shape even if each is a constant, or there is none."""
    return functools.reduce(np.logical_and, conditions, np.ones(shape, bool))


class Evaluator:
    """Computes `roots` from arrays for the `known` nodes. The arrays broadcast; a constant root has shape (1,)."""

    def __init__(self, roots: Sequence[Node], known: Iterable[Node]) -> None:
        nodes = topological(roots, known)
        steps = [node for node in nodes if node.op is not Op.CONST]
        self._roots = roots
        self._constants = {node: np.array([node.value], storage(node)) for node in nodes if node.op is Op.CONST}
        self._steps = [
            (node, _function(node), _argument_types(node), done)
            for node, done in zip(steps, last_uses(steps, roots), strict=True)
        ]

    def __call__(self, known: Mapping[Node, Any]) -> list[Any]:
        values = {**self._constants, **known}
        for node, function, types, done in self._steps:
            args = [values[arg].astype(kind, copy=False) for arg, kind in zip(node.args, types, strict=True)]
            values[node] = function(*args)
            for arg in done:
                del values[arg]
        return [values[root] for root in self._roots]


def at_point(nodes: Iterable[Node], known: Mapping[Node, int]) -> dict[Node, int]:
    """The value of each node, arguments first. For one point, Python's integers are far quicker than arrays."""
    values = dict(known)
    for node in nodes:
        if not node.args:
            values[node] = node.value
        elif node.table is None:
            values[node] = int(OPERATIONS[node.op].on_integers(*map(values.__getitem__, node.args)))
        else:
            values[node] = int(OPERATIONS[node.op].on_integers(values[node.args[0]], node.table.tolist()))
    return values


def _function(node: Node) -> Callable[..., Any]:
    on_arrays = OPERATIONS[node.op].on_arrays
    if node.table is None:
        return on_arrays
    return lambda values: on_arrays(values, node.table)


def _argument_types(node: Node) -> list[Any]:
    conditions = OPERATIONS[node.op].conditions
    numbers = len(node.args) - conditions
    return [bool] * conditions + [storage(node, *node.args)] * numbers
