"""A model and a choice of rules, compiled into what the engines take."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from tilesat.solver.expr.expression import Expr, Value, term
from tilesat.solver.expr.graph import Graph
from tilesat.solver.expr.ops import Node, Op
from tilesat.solver.fields import Domain
from tilesat.solver.model import Model, Rule
from tilesat.solver.narrow import MAX_GRID, narrow

Point = tuple[int, ...]
_NARROWING_ROUNDS = 3


class Program:
    """Variables with domains, constraints that must all hold, and objectives to minimise in order.

    Parameters
    ----------
    objectives
        Later objectives break the ties of earlier ones, and the variables in order break the rest.
    given
        Fields, chosen or derived, that take this value whatever their domain or formula says.
    domains
        Values to search instead. A size, a derived field or a new name given here becomes a variable too.
    failing
        Conditions that must not hold: each is false, or divides by zero.
    """

    def __init__(
        self,
        model: Model,
        rules: Iterable[Rule],
        objectives: Sequence[Value] = (),
        given: Mapping[str, Value] | None = None,
        domains: Mapping[str, Domain] | None = None,
        failing: Iterable[Value] = (),
    ) -> None:
        given = given or {}
        searched = {name: variable.domain for name, variable in model.variables.items()} | dict(domains or {})
        self.domains = {name: domain for name, domain in searched.items() if name not in given}
        self._formulas = model.formulas | {name: term(value) for name, value in given.items()}
        self._conditions = [term(rule.condition) for rule in rules]
        self._failing = [term(condition) for condition in failing]
        self._quantities = [term(quantity) for quantity in (*model.quantities(), *objectives)]
        self.hints: Sequence[Point] = ()  # likely to be good. They change how fast a proof ends, not what it finds
        self._lower()
        for _ in range(_NARROWING_ROUNDS):
            if self.is_plainly_empty or not self._narrow():
                break
        self.objectives = [self.graph.value(term(objective)) for objective in objectives]

    def node(self, name: str) -> Node:
        return self.graph.value(Expr.named(name).tree)

    def codes(self, point: Point) -> dict[str, int]:
        return dict(zip(self.domains, point, strict=True))

    def _lower(self) -> None:
        self.graph = graph = Graph(self._formulas)
        for name, domain in self.domains.items():
            values = domain.values or [0]
            graph.add_input(name, values[0], values[-1], domain.stride)
        self.variables = list(graph.inputs.values())
        required = [*map(graph.holds, self._conditions), *map(graph.defined, self._quantities)]
        required += [graph.apply(Op.NOT, graph.holds(condition)) for condition in self._failing]
        self.constraints = list(dict.fromkeys(part for node in required for part in conjuncts(node)))
        self.is_plainly_empty = graph.false in self.constraints or not all(self.domains.values())

    def _narrow(self) -> bool:
        """Shrinks the domains, and says whether any did."""
        shrunk = narrow(dict(zip(self.variables, self.domains.values(), strict=True)), self.constraints)
        settled = {node.inputs for name, node in self.graph.inputs.items() if len(self.domains[name]) <= MAX_GRID}
        if shrunk:
            self.domains = {name: shrunk.get(node, self.domains[name]) for name, node in self.graph.inputs.items()}
            self._lower()
        else:  # a constraint over one short domain has just been tried on every value
            self.constraints = [constraint for constraint in self.constraints if constraint.inputs not in settled]
        return bool(shrunk)


def conjuncts(node: Node) -> Iterator[Node]:
    stack = [node]
    while stack:
        node = stack.pop()
        if node.op is Op.AND:
            stack += reversed(node.args)
        elif node.op is not Op.CONST or not node.value:
            yield node
