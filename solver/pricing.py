"""The cost of many given tilings, of many models, as a function of the models' constants.

With a tiling's fields folded in, a cost is a few dozen operations on constants. Those of all tilings are laid out
together, so that pricing every tiling takes one numpy call per depth and kind of operation.
"""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from tilesat.schemas.errors import InputError
from tilesat.solver.evaluate import ON_ARRAYS
from tilesat.solver.expr import term
from tilesat.solver.graph import Graph
from tilesat.solver.model import Model
from tilesat.solver.ops import Node, Op, cone

MAX_CONSTANT = 2**31 - 1
# Constants take fractional values during a fit, so these are the integer operations on doubles.
_ON_REALS = ON_ARRAYS | {Op.GCD: lambda a, b: np.gcd(a.round().astype(np.int64), b.round().astype(np.int64))}


class Prices:
    """Add every row before pricing any. `constants` holds each constant that is not negative, as first given."""

    def __init__(self) -> None:
        self.constants: dict[str, int] = {}
        self._values: list[float] = []
        self._leaves: dict[str, list[int]] = defaultdict(list)
        self._steps: dict[tuple[int, Op], list[tuple[int, ...]]] = defaultdict(list)
        self._roots: list[int] = []
        self._first_roots: list[int] = []

    def add(self, model: Model, tilings: Sequence[Mapping[str, int]]) -> None:
        """Adds a row that costs what the cheapest of these tilings does."""
        assert model.cost is not None
        fitted = {name: value for name, value in model.constants.items() if value >= 0}
        self.constants = {**self.constants, **{n: v for n, v in fitted.items() if n not in self.constants}}
        self._first_roots.append(len(self._roots))
        for codes in tilings:
            given = {**dict.fromkeys(model.variables, 1), **codes}
            graph = Graph(model.formulas | {name: term(code) for name, code in given.items()})
            names = {graph.add_input(name, min(value, 1), MAX_CONSTANT): name for name, value in fitted.items()}
            self._lay_out(graph.value(term(model.cost)), names, fitted)

    def _lay_out(self, root: Node, names: Mapping[Node, str], own: Mapping[str, int]) -> None:
        slots: dict[Node, int] = {}
        depths: dict[Node, int] = {}
        for node in cone([root]):
            slots[node], depths[node] = len(self._values), max((depths[arg] + 1 for arg in node.args), default=0)
            self._values.append(own[names[node]] if node in names else node.value)
            if node in names:
                self._leaves[names[node]].append(slots[node])
            elif node.op is Op.MEMBER:
                raise InputError("a constant that is looked up in a set of values cannot be fitted")
            elif node.args:
                self._steps[depths[node], node.op].append((slots[node], *(slots[arg] for arg in node.args)))
        self._roots.append(slots[root])

    @functools.cached_property
    def _program(self) -> tuple[np.ndarray, dict[str, np.ndarray], list[tuple[Op, np.ndarray]]]:
        steps = [(op, np.array(self._steps[depth, op]).T) for depth, op in sorted(self._steps, key=lambda key: key[0])]
        return np.array(self._values, float), {name: np.array(slots) for name, slots in self._leaves.items()}, steps

    def cycles(self, constants: Mapping[str, float]) -> np.ndarray:
        """Each row's cycles, and at least 1. A constant that is not given keeps the value in the row's own model."""
        start, leaves, steps = self._program
        values = start.copy()
        for name in constants.keys() & leaves.keys():
            values[leaves[name]] = constants[name]
        for op, (results, *args) in steps:
            values[results] = _ON_REALS[op](*(values[arg] for arg in args))
        cheapest: np.ndarray = np.minimum.reduceat(values[self._roots], self._first_roots).clip(1)
        return cheapest
