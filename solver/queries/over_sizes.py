"""A rule from sizes to tiles, and the search for the smallest sizes at which it breaks a model's rules."""

import ast
import contextlib
import copy
import functools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tilesat.schemas.errors import InputError, unknown_name
from tilesat.schemas.names import fold, resolve_name
from tilesat.solver.digest import Digests
from tilesat.solver.engines.best import CPSAT_FAILURES, Best, Clock, optimize
from tilesat.solver.engines.ranking import Ranking
from tilesat.solver.expr.bounds import Enclosure
from tilesat.solver.expr.evaluate import Evaluator, all_hold
from tilesat.solver.expr.expression import Expr, Value, all_of, term
from tilesat.solver.expr.graph import Graph
from tilesat.solver.expr.ops import DIVISIONS, Node, Op, topological
from tilesat.solver.expr.parse import Part, Reader, parse_with
from tilesat.solver.expr.point import PointValues
from tilesat.solver.expr.tree import Tree, symbol
from tilesat.solver.model import Model
from tilesat.solver.program import Program

MAX_LINES = 256
_KEEP_POSITIVE = frozenset({Op.ADD, Op.MUL, Op.POWER, Op.MIN, Op.CEIL_DIV, Op.SELECT})
_LINE = "rule's {}".format  # no model can have this name


class _LineReader(Reader):
    """Reads the words of the line's field, bare or in quotes."""

    def __init__(self, words: Mapping[str, int], names: Mapping[str, Value]) -> None:
        super().__init__({**words, **names})
        self._words = words

    def _read_new(self, node: ast.expr, part: Part) -> Any:
        if self._words and isinstance(node, ast.Constant) and isinstance(node.value, str):
            return self._words[resolve_name("word", node.value, self._words)]
        return super()._read_new(node, part)


@dataclass(frozen=True)
class TileRule:
    """The formula of each line. `fields` are the lines that set a field of the tiling; the others only name a value."""

    formulas: Mapping[str, Tree]
    fields: tuple[str, ...]

    @classmethod
    def of(cls, codes: Mapping[str, Value]) -> Self:
        return cls({_LINE(name): term(code) for name, code in codes.items()}, tuple(codes))

    @classmethod
    def read(cls, lines: Mapping[str, object], model: Model, sizes: Mapping[str, Value]) -> Self:
        """Each line may speak of `sizes` and of the lines above it."""
        if not 0 < len(lines) <= MAX_LINES:
            raise InputError(f"a rule has 1 to {MAX_LINES} lines, each FIELD=EXPRESSION")
        names, formulas = dict(sizes), {}
        for given, text in lines.items():
            name = given if given in model.fields else next((f for f in model.fields if fold(f) == fold(given)), given)
            if name in names:
                raise InputError(f"the rule sets {name}, which is already a size or an earlier line")
            labels = model.fields[name].labels if name in model.fields else ()
            words = {label: code for code, label in enumerate(labels) if isinstance(label, str)}
            formulas[_LINE(name)] = term(parse_with(_LineReader(words, names), str(text), f"the rule for {name}"))
            names[name] = Expr.named(_LINE(name))
        read = {name for tree in formulas.values() for name in tree.names()}
        for name in names.keys() - sizes.keys() - model.fields.keys():
            if _LINE(name) not in read:  # a misspelt field would be completed, and the rule could pass
                raise unknown_name("tiling field", name, model.fields)
        return cls(formulas, tuple(name for name in model.fields if _LINE(name) in formulas))

    def plus(self, codes: Mapping[str, Value]) -> Self:
        """The rule with these values for the fields that it does not set."""
        more = self.of({name: code for name, code in codes.items() if name not in self.fields})
        return type(self)({**self.formulas, **more.formulas}, self.fields + more.fields)

    def at(self, sizes: Mapping[str, int]) -> dict[str, int | None]:
        """Each field's code, or None where its formula divides by zero."""
        point = PointValues({**self.formulas, **{name: term(value) for name, value in sizes.items()}})
        return {name: point.of(self.formulas[_LINE(name)]) for name in self.fields}


def legality_digest(model: Model, sizes: Collection[str]) -> list[object]:
    """All that decides whether a tiling is legal, apart from the values of these sizes."""
    trees = Digests({name: tree for name, tree in model.formulas.items() if name not in sizes})
    fields = [(name, field.labels, trees.of([field.expr])) for name, field in model.fields.items()]
    assumed = [list(model.assumed), trees.of(model.assumed.values())]
    rules = trees.of(rule.condition for rule in model.rules("legal"))
    return [list(model.variables), assumed, fields, rules, set(trees.of(map(Expr, _risky_divisors(model, sizes))))]


def _risky_divisors(model: Model, sizes: Collection[str]) -> Iterator[Tree]:
    """The divisors that are not positive by their form. A tiling whose cost divides by zero is illegal."""

    @functools.cache
    def is_positive(tree: Tree) -> bool:
        if tree.op is Op.CONST:
            return tree.value > 0
        if tree.op is Op.INPUT and tree.name in model.variables:
            return all(least > 0 for least in model.variables[tree.name].domain.values[:1])
        if tree.op is Op.INPUT:
            return tree.name in sizes or is_positive(model.formulas[tree.name])
        if tree.op is Op.MAX:
            return any(map(is_positive, tree.args))
        operands = tree.args[1:] if tree.op is Op.SELECT else tree.args
        return tree.op in _KEEP_POSITIVE and all(map(is_positive, operands))

    roots = [term(quantity) for quantity in model.quantities()]
    reached = Digests(model.formulas)
    reached.of(map(Expr, roots))
    for root in [*roots, *(model.formulas[name] for name in reached.names & model.formulas.keys())]:
        yield from (tree.args[1] for tree in root.subtrees() if tree.op in DIVISIONS and not is_positive(tree.args[1]))


def failure_program(model: Model, rules: Sequence[TileRule], box: Mapping[str, range]) -> Program:
    """The sizes at which each of `rules` gives an illegal tiling, or none, by rising sum.

    The rules must set every variable that legality reads, and the model must be symbolic in the sizes.
    """
    sizes = Model()
    variables = [sizes.choose(name, values) for name, values in box.items()]
    conditions = []
    for number, rule in enumerate(rules):
        formulas = {**model.formulas, **rule.formulas, **{name: symbol(_LINE(name)) for name in rule.fields}}
        own = {name: f"{name} #{number}" for name in formulas if name not in box}
        sizes.formulas |= {new_name: formulas[name].renamed(own) for name, new_name in own.items()}
        legal = [*(r.condition for r in model.rules("legal")), *(_is_value(model, name) for name in rule.fields)]
        legal.append(model.computable().condition)
        conditions.append(Expr(term(all_of(legal)).renamed(own)))
    return Program(sizes, [], [sum(variables)], failing=conditions)


def _is_value(model: Model, name: str) -> Value:
    """Whether a field is defined, and is one of its words if it has words."""
    code, labels = Expr.named(name), (model.variables | model.fields)[name].labels
    return (code >= 0) & (code < len(labels)) if labels else code == code


# Searches a program whose variables are sizes, with domains far longer than a tiling's.
#
# Bounds settle most rules at once. They are weak where a size meets itself, as in `ceil_div(m, ceil_div(m, 20)) <= 20`.
# CP-SAT settles those, once they are stated without dividing by a variable. What defeats both is tried size by size.


_GLANCE_SECONDS, _CPSAT_SHARE = 0.2, 0.2
_BLOCK, _BLOCKS_AT_ONCE = 2**14, 2**10
_MAX_TRIED, _SOON_SWEPT = 2**26, 2**31
_RESTATED = (Op.CEIL_DIV, Op.MIN, Op.MAX)  # as the larger side of a comparison


def least_sizes(program: Program, clock: Clock) -> Best:
    """The point with the least key, which must rise with each variable."""
    best = optimize(program, Clock(min(_GLANCE_SECONDS, clock.left)), engine="branch-and-bound")
    if not best.proved:
        with contextlib.suppress(*CPSAT_FAILURES):
            restated = linearized(program)
            if _is_worth_cp_sat(restated):
                best = optimize(restated, Clock(clock.left * _CPSAT_SHARE), engine="cp-sat")
    if best.proved:
        return best
    if len(program.variables) == 1:
        later = sweep(program, clock)
    elif math.prod(map(len, program.domains.values())) <= _MAX_TRIED:
        later = try_all(program, clock)
    else:
        later = optimize(program, clock)
    return later if later.proved or later.points else best


def _is_worth_cp_sat(program: Program) -> bool:
    """Where CP-SAT's word is no proof, bounds would take over again, and a sweep of one range is quicker than they."""
    from tilesat.solver.engines.cpsat import CpSatSearch

    first, *others = program.domains.values()
    return bool(others) or len(first) > _SOON_SWEPT or CpSatSearch(program, Ranking(program, 1)).can_prove


def linearized(program: Program) -> Program:
    """The same program, with comparisons multiplied out and each remainder tied to its quotient."""
    graph, new = program.graph, dict[Node, Node]()
    for node in topological(program.constraints):
        args = [new[arg] for arg in node.args]
        if node.op is Op.MEMBER or not args:
            new[node] = node
        elif node.op is Op.MOD and args[1].op is Op.CONST:
            whole = graph.apply(Op.MUL, graph.apply(Op.FLOOR_DIV, *args), graph.constant(-args[1].value))
            new[node] = graph.apply(Op.ADD, args[0], whole)
        else:
            new[node] = _at_most(graph, *args) if node.op is Op.LE else graph.apply(node.op, *args)
    restated = copy.copy(program)
    restated.constraints = [new[constraint] for constraint in program.constraints]
    return restated


def _at_most(graph: Graph, a: Node, b: Node, *, depth: int = 6) -> Node:
    at_most = functools.partial(_at_most, graph, depth=depth - 1)

    def times(divisor: Node, bound: Node, plus: int = 0) -> Node:
        return graph.apply(Op.MUL, divisor, graph.constant(bound.value + plus))

    if depth and b.op in (Op.MIN, Op.MAX):
        return graph.apply(Op.AND if b.op is Op.MIN else Op.OR, *(at_most(a, arg) for arg in b.args))
    if depth and a.op in (Op.MIN, Op.MAX):
        return graph.apply(Op.OR if a.op is Op.MIN else Op.AND, *(at_most(arg, b) for arg in a.args))
    if depth and b.op is Op.MUL and b.args[0].op in _RESTATED and b.args[1].op is Op.CONST and b.args[1].value > 0:
        return at_most(graph.apply(Op.CEIL_DIV, a, b.args[1]), b.args[0])  # so a size meets its own rounding
    if depth and b.op is Op.CONST and a.op in (Op.CEIL_DIV, Op.FLOOR_DIV) and a.args[1].low > 0:
        x, y = a.args  # ceil(x/y) <= b is x <= y*b, and floor(x/y) <= b is x < y*(b+1)
        return at_most(x, times(y, b)) if a.op is Op.CEIL_DIV else graph.apply(Op.NOT, at_most(times(y, b, 1), x))
    if depth and a.op is Op.CONST and b.op in (Op.CEIL_DIV, Op.FLOOR_DIV):
        return graph.apply(Op.NOT, at_most(b, graph.constant(a.value - 1)))
    return graph.apply(Op.LE, a, b)


def sweep(program: Program, clock: Clock) -> Best:
    """The least value of the one variable. It evaluates, in order, each block of values that bounds do not rule out."""
    if program.is_plainly_empty:
        return Best([], True, None)
    (variable,), (domain,) = program.variables, program.domains.values()
    enclose, evaluate = Enclosure(program.constraints, [variable]), Evaluator(program.constraints, [variable])
    for start in range(0, len(domain), _BLOCK * _BLOCKS_AT_ONCE):
        firsts = np.arange(start, min(start + _BLOCK * _BLOCKS_AT_ONCE, len(domain)), _BLOCK)
        ends = np.minimum(firsts + _BLOCK, len(domain))
        bounds = enclose({variable: (domain.at(firsts.astype(float)), domain.at(ends - 1.0))})
        is_open = all_hold((most for _, most in bounds), len(firsts))
        for first, end in zip(firsts[is_open], ends[is_open], strict=True):
            values = domain.at(np.arange(first, end))
            holds = all_hold(evaluate({variable: values}), len(values))
            if holds.any():
                return Best([(int(values[holds.argmax()]),)], True, None)
        if clock.left <= 0 and ends[-1] < len(domain):
            return Best([], False, None)
    return Best([], True, None)


def try_all(program: Program, clock: Clock) -> Best:
    """The best point of several variables, by evaluating every one."""
    ranking, domains = Ranking(program, 1), list(program.domains.values())
    shape = [len(domain) for domain in domains]
    total = math.prod(shape)
    for start in range(0, total, _BLOCK):
        if clock.left <= 0:
            return Best(ranking.points, False, None)
        positions = np.unravel_index(np.arange(start, min(start + _BLOCK, total)), shape)
        ranking.offer([domain.at(at) for domain, at in zip(domains, positions, strict=True)], len(positions[0]))
    return Best(ranking.points, True, None)
