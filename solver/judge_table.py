"""Judges whole columns of tilings at once, exactly."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tilesat.solver.evaluate import Evaluator
from tilesat.solver.expr import Value, term
from tilesat.solver.graph import Graph
from tilesat.solver.layers import distinct
from tilesat.solver.model import Model, Rule

_CACHED_ROWS = 2**15


@dataclass(frozen=True)
class Judged:
    """Row r breaks the rules marked in `patterns[pattern_of[r]]`. `cycles` means something only where `priced`."""

    patterns: np.ndarray
    pattern_of: np.ndarray
    cycles: np.ndarray
    priced: np.ndarray


def judge_table(model: Model, rules: Sequence[Rule], columns: Mapping[str, np.ndarray], count: int) -> Judged:
    """`columns` must settle every rule and the cost."""
    graph = Graph(model.formulas)
    for name, column in columns.items():
        graph.add_input(name, int(column.min()), int(column.max()))
    for name in model.variables.keys() - columns.keys():
        graph.add_input(name, 1, 1)
    cost = term(0 if model.cost is None else model.cost)
    roots = [graph.value(cost), graph.defined(cost), *(graph.holds(term(rule.condition)) for rule in rules)]
    evaluate = Evaluator(roots, [graph.inputs[name] for name in columns])
    parts = []
    for start in range(0, count, _CACHED_ROWS):
        known = {graph.inputs[name]: column[start : start + _CACHED_ROWS] for name, column in columns.items()}
        parts.append([np.broadcast_to(result, min(_CACHED_ROWS, count - start)) for result in evaluate(known)])
    cycles, priced, *holds = (np.concatenate(part) for part in zip(*parts, strict=True))
    broken = np.logical_not(holds).reshape(len(rules), count)
    is_gate = np.array([rule.gate for rule in rules], bool)
    gated = functools.reduce(np.logical_or, broken[is_gate], np.zeros(count, bool))
    broken[~is_gate] &= ~gated
    pattern_of, firsts = np.zeros(count, np.int64), np.zeros(1, np.int64)
    for byte in np.packbits(broken, axis=0):
        firsts, pattern_of = distinct(pattern_of * 256 + byte, len(firsts) * 256)
    return Judged(broken.T[firsts], pattern_of, cycles, priced.astype(bool) & ~gated & (model.cost is not None))


def evaluate_columns(model: Model, values: Sequence[Value], columns: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """Each value over columns that broadcast together. A column may stand in for a named formula too."""
    graph = Graph(model.formulas)
    known = {graph.add_input(name, int(col.min()), int(col.max())): col for name, col in columns.items()}
    return Evaluator([graph.value(term(value)) for value in values], known)(known)
