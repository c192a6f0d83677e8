"""States the models of many problems as one, in which each number that differs among them is a variable."""

from collections.abc import Hashable, Sequence

from tilesat.solver.expr.expression import Expr, Value, term
from tilesat.solver.expr.ops import Op
from tilesat.solver.expr.tree import Tree, symbol
from tilesat.solver.fields import Domain
from tilesat.solver.model import KERNEL, Model
from tilesat.solver.program import Program

Trees = tuple[Tree | None, ...]  # one for each problem; None where its value does not matter
PROBLEM = "problem #"  # no model can have this name


def outline(model: Model, rule_set: str) -> Hashable:
    """Models can share a template if this is equal. Their ranges may end anywhere, but must start and step alike."""
    domains = ((name, variable.domain.values) for name, variable in model.variables.items())
    return (
        tuple((name, (own.start, own.step) if isinstance(own, range) else tuple(own)) for name, own in domains),
        tuple(model.formulas),
        (len(model.rules(rule_set)), len(model.quantities()), len(model.objectives)),
    )


class Template:
    """`program` holds all the models. Its first variable numbers them, and its last ones are the *parameters*.

    `spans[i]` gives each variable's least and greatest value in the i-th model. `own_variables` marks those
    between, which the models have themselves.
    """

    def __init__(self, models: Sequence[Model], rule_set: str) -> None:
        self._parameters: dict[tuple[int, ...], str] = {}
        self._unified: dict[Trees, Tree] = {}
        joint = Model()
        joint.formulas = {
            name: self._unify(tuple(model.formulas[name] for model in models)) for name in models[0].formulas
        }
        conditions = self._each([[rule.condition for rule in model.rules(rule_set)] for model in models])
        conditions += [
            Expr(quantity.tree) == quantity for quantity in self._each([model.quantities() for model in models])
        ]
        for number, condition in enumerate(conditions):
            joint.require(str(number), condition, KERNEL)
        objectives = self._each([model.objectives for model in models])

        own = {name: [model.variables[name].domain for model in models] for name in models[0].variables}
        domains = {PROBLEM: Domain(range(len(models)))} | {name: max(each, key=len) for name, each in own.items()}
        domains |= {name: Domain(values) for values, name in self._parameters.items()}
        self.program = Program(joint, joint.rules(), objectives, domains=domains)
        self.own_variables = slice(1, 1 + len(own))
        self.spans = [
            [
                (number, number),
                *((each[number].values[0], each[number].values[-1]) for each in own.values()),
                *((values[number], values[number]) for values in self._parameters),
            ]
            for number in range(len(models))
        ]

    def _each(self, lists: Sequence[Sequence[Value]]) -> list[Expr]:
        """One list of expressions for a list from each model."""
        return [Expr(self._unify(tuple(map(term, values)))) for values in zip(*lists, strict=True)]

    def _unify(self, trees: Trees) -> Tree:
        """A tree that has, in each problem, the value of that problem's tree."""
        if trees not in self._unified:
            self._unified[trees] = self._unify_new(trees)
        return self._unified[trees]

    def _unify_new(self, trees: Trees) -> Tree:
        different = [tree for tree in dict.fromkeys(trees) if tree]
        first = different[0]
        if len(different) == 1:
            return first
        is_like = [tree is None or _head(tree) == _head(first) for tree in trees]
        if not all(is_like):
            like = tuple(tree if alike else None for tree, alike in zip(trees, is_like, strict=True))
            unlike = tuple(None if alike else tree for tree, alike in zip(trees, is_like, strict=True))
            return Tree(Op.SELECT, (self._parameter(is_like), self._unify(like), self._unify(unlike)))
        if first.op is Op.CONST:
            return self._parameter([(tree or first).value for tree in trees])
        return first.with_args(
            self._unify(tuple(tree and tree.args[at] for tree in trees)) for at in range(len(first.args))
        )

    def _parameter(self, values: Sequence[int]) -> Tree:
        return symbol(self._parameters.setdefault(tuple(map(int, values)), f"parameter #{len(self._parameters)}"))


def _head(tree: Tree) -> Hashable:
    """All of a tree but its arguments, and but the value of a constant."""
    return Op.CONST if tree.op is Op.CONST else (tree.op, len(tree.args), tree.value, tree.name, tree.choices)
