"""Reads a model at one tiling, exactly: its fields, memory use, cost and broken rules."""

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tilesat.schemas.terms import FieldValue, Tiling
from tilesat.solver.engines.states import distinct
from tilesat.solver.expr.evaluate import Evaluator
from tilesat.solver.expr.expression import Expr, Value, term
from tilesat.solver.expr.graph import Graph
from tilesat.solver.expr.ops import Op
from tilesat.solver.expr.point import PointValues
from tilesat.solver.expr.text import render_in_words
from tilesat.solver.expr.tree import Tree
from tilesat.solver.model import COVERAGE, Model, Rule

if TYPE_CHECKING:
    from tilesat.schemas.results import Cost, Solution, Usage, Violation

_SHOWN_VALUES = 8


class Evaluation:
    """`codes` holds fields, chosen or derived. It may leave out only variables that nothing asked for reads."""

    def __init__(self, model: Model, codes: Mapping[str, int], freq_mhz: int | None = None) -> None:
        self._model, self._freq_mhz = model, freq_mhz
        unread = dict.fromkeys(model.variables, 1)
        self._point = PointValues(model.formulas | {name: term(code) for name, code in {**unread, **codes}.items()})

    def value(self, value: Value) -> int | None:
        """None where it would divide by zero."""
        return self._point.of(term(value))

    def _values(self, named: Mapping[str, Value]) -> dict[str, int]:
        return {name: number for name, value in named.items() if (number := self.value(value)) is not None}

    def tiling(self) -> Tiling:
        fields = self._model.fields
        return {
            name: fields[name].decode(code) for name, code in self._values({n: Expr.named(n) for n in fields}).items()
        }

    def usage(self) -> dict[str, "Usage"]:
        from tilesat.schemas.results import Usage

        usage = {}
        for memory, pool in self._model.pools.items():
            if self.value(pool.peak()) is not None:
                groups = [self._values({buffer.name: buffer.bytes for buffer in group}) for group in pool.groups()]
                peak = max(groups, key=lambda sizes: sum(sizes.values()))
                largest_first = dict(sorted(peak.items(), key=lambda item: -item[1]))
                usage[memory] = Usage(bytes=sum(peak.values()), capacity=pool.capacity, buffers=largest_first)
        return usage

    def cost(self) -> "Cost | None":
        from tilesat.schemas.results import Cost

        cycles = None if self._model.cost is None else self.value(self._model.cost)
        if cycles is None:
            return None
        terms = self._values(self._model.terms)
        time_us = cycles / self._freq_mhz if self._freq_mhz else None
        return Cost(
            cycles=cycles, time_us=time_us, terms=terms, bound_by=max(terms, key=terms.__getitem__, default=None)
        )

    def solution(self) -> "Solution":
        from tilesat.schemas.results import Solution

        return Solution(tiling=self.tiling(), cost=self.cost(), usage=self.usage())

    def broken(self, rules: Iterable[Rule]) -> list[Rule]:
        """The rules that do not hold. Behind a broken gate the others mean nothing, and are left out."""
        broken = [rule for rule in rules if not self.value(rule.condition)]
        return [rule for rule in broken if rule.gate] or broken

    def is_legal(self) -> bool:
        """Whether every hardware and kernel rule holds, and the fields, buffers and cost have values."""
        keeps_rules = all(self.value(rule.condition) for rule in self._model.rules("legal"))
        return keeps_rules and None not in map(self.value, self._model.quantities())

    def violation(self, rule: Rule, given: Collection[str] | None = None) -> "Violation":
        """With `given`, the other fields were completed as well as they can be, and the message does not blame them."""
        from tilesat.schemas.results import Violation

        usage = self.usage().get(rule.memory) if rule.memory else None
        if not usage or usage.bytes <= usage.capacity:
            return Violation(rule=rule.name, kind=rule.kind, message=self._explain(rule, given))
        excess = usage.bytes - usage.capacity
        buffers = ", ".join(f"{name} {size}" for name, size in usage.buffers.items())
        need = f"{str(rule.memory).upper()} needs {usage.bytes} bytes and has {usage.capacity}"
        return Violation(
            rule=rule.name,
            kind=rule.kind,
            message=f"{need}: {excess} too many ({buffers})",
            needed=usage.bytes,
            available=usage.capacity,
            excess=excess,
            buffers=usage.buffers,
        )

    def _explain(self, rule: Rule, given: Collection[str] | None) -> str:
        """The rule's reason, the part of it that fails, and the values that this part reads."""
        tree = term(rule.condition)
        while tree.op is Op.AND:
            tree = min((part for part in tree.args if not self.value(Expr(part))), key=self._remoteness)
        while self.value(Expr(tree)) is None and (inner := self._undefined_part(tree)) is not None:
            tree = inner
        if tree.op is Op.CONST:
            return (rule.why or rule.name) + (
                "" if rule.kind == COVERAGE else "; no tiling of this problem can meet that"
            )
        solved = {name: self._solved_in(name, given) for name in sorted(tree.names())}
        shown = {name: self._shown(name) for name in [name for name in solved if not solved[name]][:_SHOWN_VALUES]}
        values = ", ".join(f"{name}={value}" for name, value in shown.items() if value is not None)
        fault = "divides by zero" if self.value(Expr(tree)) is None else "fails"
        condition = rule.why if rule.quoted else render_in_words(tree, self._model.variables)
        detail = f"{condition} {fault}" + (f" with {values}" if values else "")
        if left_out := [name for name in solved if solved[name]]:
            detail += f", whatever the other rules allow for {', '.join(left_out)}"
        return f"{rule.why}: {detail}" if rule.why and not rule.quoted else detail

    def _solved_in(self, name: str, given: Collection[str] | None) -> set[str]:
        """The variables that a name reads, and that were not given."""
        return set() if given is None else self._model.variables_read([Expr.named(name)], given)

    def _undefined_part(self, tree: Tree) -> Tree | None:
        parts = [self._model.formulas[tree.name]] if tree.op is Op.INPUT else tree.args
        return next((part for part in parts if self.value(Expr(part)) is None), None)

    def _remoteness(self, part: Tree) -> tuple[bool, bool]:
        """Puts the cause, a chosen field that fails, before its effects on the formulas that read it."""
        reads_formulas = any(name in self._model.formulas for name in part.names())
        return self.value(Expr(part)) is None, reads_formulas

    def _shown(self, name: str) -> FieldValue | None:
        code, field = self.value(Expr.named(name)), self._model.fields.get(name)
        return field.decode(code) if field and code is not None else code


def with_assumed(model: Model, given: Mapping[str, int], *, firm_only: bool = False) -> dict[str, int]:
    """The given fields, and those left out whose assumed value follows from them."""
    codes = dict(given)
    for name, value in model.assumed.items():
        is_wanted = name not in codes and not (firm_only and name in model.yielding)
        if is_wanted and not model.variables_read([value], codes):
            code = Evaluation(model, codes).value(value) if isinstance(value, Expr) else int(value)
            codes |= {} if code is None else {name: code}
    return codes


_CACHED_ROWS = 2**15


@dataclass(frozen=True)
class TableEvaluation:
    """Row r breaks the rules marked in `patterns[pattern_of[r]]`. `cycles` means something only where `priced`."""

    patterns: np.ndarray
    pattern_of: np.ndarray
    cycles: np.ndarray
    priced: np.ndarray


def evaluate_table(
    model: Model, rules: Sequence[Rule], columns: Mapping[str, np.ndarray], count: int
) -> TableEvaluation:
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
    return TableEvaluation(
        broken.T[firsts], pattern_of, cycles, priced.astype(bool) & ~gated & (model.cost is not None)
    )


def evaluate_columns(model: Model, values: Sequence[Value], columns: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """Each value over columns that broadcast together. A column may stand in for a named formula too."""
    graph = Graph(model.formulas)
    known = {graph.add_input(name, int(col.min()), int(col.max())): col for name, col in columns.items()}
    return Evaluator([graph.value(term(value)) for value in values], known)(known)
