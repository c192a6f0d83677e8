"""States: the values that some variables fix and that other constraints still read. Equal states are merged."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tilesat.solver.expr.evaluate import storage
from tilesat.solver.expr.ops import Node, topological

_BYTES_PER_OBJECT = 96


class States(NamedTuple):
    """A column for each node, and a row for each state."""

    columns: dict[Node, np.ndarray]
    size: int

    def take(self, rows: np.ndarray) -> "States":
        return States({node: column.take(rows) for node, column in self.columns.items()}, len(rows))


def stacked(parts: Sequence[States]) -> States:
    """The rows of several sets of states over the same nodes."""
    columns = {node: np.concatenate([part.columns[node] for part in parts]) for node in parts[0].columns}
    return States(columns, sum(part.size for part in parts))


def frontier(roots: Iterable[Node], known: int) -> list[Node]:
    """The nodes that the `known` inputs fix, and that something which they do not fix reads."""
    unfixed = [node for node in topological(roots) if node.inputs & ~known]
    return list(dict.fromkeys(arg for node in unfixed for arg in node.args if arg.inputs and not arg.inputs & ~known))


def state_bytes(nodes: Iterable[Node]) -> int:
    """The memory that one state of these nodes takes."""
    return sum(_BYTES_PER_OBJECT if kind.hasobject else kind.itemsize for kind in map(storage, nodes))


def merge(states: States) -> tuple[np.ndarray, np.ndarray]:
    """One row of each distinct state, and the number of each row's state."""
    key, span = np.zeros(states.size, np.int64), 1
    if not states.size:
        return key, key
    for node, column in states.columns.items():
        digits, base = _digits(node, column)
        if span * base * states.size >= 2**62:
            firsts, key = distinct(key, span)
            span = len(firsts)
        if span * base >= 2**62:
            values, digits = np.unique(column, return_inverse=True)
            base = len(values)
        key *= base
        key += digits
        span *= base
    return distinct(key, span)


def _digits(node: Node, column: np.ndarray) -> tuple[np.ndarray, int]:
    """Small numbers that tell a column's values apart, and a bound on them."""
    if column.dtype == object:
        values, digits = np.unique(column, return_inverse=True)
        return digits, len(values)
    least = int(column.min())
    digits = column - least
    return digits // node.stride if node.stride > 1 else digits, (int(column.max()) - least) // node.stride + 1


def distinct(key: np.ndarray, span: int) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique`'s index and inverse for keys in 0..span-1, several times faster than its stable sort."""
    count = len(key)
    if span <= 4 * count:
        row_of = np.full(span, -1, np.int32)
        row_of[key] = np.arange(count, dtype=np.int32)
        present = np.flatnonzero(row_of >= 0)
        firsts = row_of[present]
        row_of[present] = np.arange(len(present), dtype=np.int32)
        return firsts, row_of.take(key).astype(np.int64)
    bits = count.bit_length()
    fits = span.bit_length() + bits < 63
    order = np.sort((key << bits) | np.arange(count)) & ((1 << bits) - 1) if fits else np.argsort(key)
    ordered = key.take(order)
    starts = np.append(True, ordered[1:] != ordered[:-1])
    classes = np.empty(count, np.int64)
    classes[order] = np.cumsum(starts) - 1
    return order[starts], classes
