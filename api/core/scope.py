"""What a space searches once `fix` and `where` have narrowed it.

A model's domains and default conventions keep its cheapest tiling, but not the cheapest that meets a user's demand. So
a narrowed search also looks beyond them, and takes in what it finds there.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

from tilesat.schemas.errors import LimitError
from tilesat.schemas.terms import RuleKind
from tilesat.solver.engines.best import Best, Clock, Engine, optimize
from tilesat.solver.engines.neighbours import optimize_from_neighbours
from tilesat.solver.expr.expression import Value
from tilesat.solver.fields import Domain
from tilesat.solver.model import Model, Rule
from tilesat.solver.program import Program
from tilesat.solver.queries import widen
from tilesat.solver.queries.evaluation import Evaluation

if TYPE_CHECKING:
    from tilesat.schemas.results import Violation

_UNPROVED = "The proof covers the usual values of the other fields. A short search beyond them found nothing cheaper."


class Scope(NamedTuple):
    """A model and the rules to search it under. The user's *demands* are what `fix` and `where` asked for."""

    model: Model  # each fixed field has one value
    whole: Model  # before any field was fixed
    fixed: Mapping[str, int]
    rules: Sequence[Rule]  # those of the rule set, and the demands
    narrowing: Sequence[Rule]  # the demands alone
    optional: frozenset[str]  # the names of the conventions that give way to the demands

    @classmethod
    def of(cls, model: Model, rule_set: str, narrowing: Sequence[Rule], fixed: Mapping[str, int]) -> Self:
        """The scope of a rule set and some demands. Only the conventions of `default` give way."""
        rules = model.rules(rule_set)
        conventions = frozenset(rule.name for rule in rules if rule.kind == RuleKind.CONVENTION)
        settable = set() if model.exhaustive else {*model.variables, *model.free}
        fixed = {name: code for name, code in fixed.items() if name in settable}
        pinned = model.with_domains({name: Domain.of_one(code) for name, code in fixed.items()})
        optional = conventions if rule_set == "default" and narrowing else frozenset()
        return cls(pinned, model, fixed, [*rules, *narrowing], narrowing, optional)

    def program(self, objectives: Sequence[Value] = ()) -> Program:
        """The scope as the engines take it."""
        return Program(self.model, self.rules, objectives)

    @property
    def can_widen(self) -> bool:
        """Whether there are demands, and a convention or a domain that could give way to them."""
        return bool(self.narrowing and (self.optional or self.model.types))

    def binding(self, *, margins: bool = False) -> list[Rule]:
        """The rules that never give way, and with `margins` the safety margins, which give way last."""
        return [rule for rule in self.rules if rule.name not in self.optional or (margins and rule.margin)]

    def holding(self, codes: Mapping[str, int]) -> Self:
        """This scope, widened just enough to hold the given tiling."""
        model = widen.stretched(self.model, codes)
        evaluation = Evaluation(model, codes)
        kept = [rule for rule in self.rules if rule.name not in self.optional or evaluation.value(rule.condition)]
        return self._replace(model=model, rules=kept)

    def widened(self, clock: Clock) -> Self | None:
        """For an empty scope: a wider one that is not, or None if no tiling at all meets the demands."""
        with_margins = self.binding(margins=True)
        without_margins = self.binding()
        attempts = [with_margins] if len(with_margins) == len(without_margins) else [with_margins, without_margins]
        for rules in attempts:
            program = Program(next(self._wider_models()), rules, self.model.objectives)
            points = widen.probe(program, clock).points
            codes = program.codes(points[0]) if points else widen.cheap_tiling(self.model, rules, {}, clock)
            if codes:
                return self.holding(codes)
        return None

    def for_listing(self, clock: Clock) -> Self:
        """This scope, unless it is empty and a wider one is not."""
        for rule in self.rules:
            is_of_problem = rule.kind == RuleKind.COVERAGE and not self.model.variables_read([rule.condition], ())
            if is_of_problem and not Evaluation(self.model, {}).value(rule.condition):
                raise LimitError(f"not judged: {rule.why}")
        if not self.can_widen or (own := optimize(self.program(), clock, any_point=True)).points:
            return self
        if not own.proved:  # a wider scope has other rows, so it must not stand in for one that may have some
            raise widen.out_of_time(clock, "simplify the conditions, or give count or sample a longer time limit")
        wider = self.widened(clock)
        if wider is None and (gaps := self._gaps(clock)):
            raise LimitError(f"not judged: {'; '.join(rule.why for rule in gaps)}")
        return wider or self

    def _gaps(self, clock: Clock) -> list[Rule]:
        """For an empty scope: the limits of the model that may be all that empties it."""
        coverage = [rule for rule in self.rules if rule.kind == RuleKind.COVERAGE]
        gates = [rule for rule in coverage if rule.gate]
        others = [rule for rule in self.binding() if rule not in coverage]
        gaps = self._emptying(gates, self.narrowing, clock)
        if gaps is None:
            gaps = self._emptying(coverage, [*gates, *others], clock)
        return gaps or []

    def _emptying(self, limits: Sequence[Rule], rules: Sequence[Rule], clock: Clock) -> list[Rule] | None:
        """If `rules` have a tiling, but none within `limits`: the limits that one such tiling breaks."""
        if not limits:
            return None
        program = Program(self.model, rules)
        points = optimize(program, clock, any_point=True).points
        if not points or optimize(Program(self.model, [*rules, *limits]), clock, any_point=True).points:
            return None
        return Evaluation(self.model, program.codes(points[0])).broken(limits)

    def explain(self, clock: Clock, engine: Engine) -> tuple[list[Rule], list["Violation"]]:
        """For an empty scope: rules that conflict, and how close a tiling comes."""
        from tilesat.solver.queries import conflict

        gates = [rule for rule in self.rules if rule.gate]
        model = widen.opened(widen.stretched(self.whole, self.fixed), self.whole.free & self.fixed.keys())
        rules = self.binding()
        if any(rule.kind == RuleKind.COVERAGE for rule in gates):  # outside such a gate, the other rules mean nothing
            inside = optimize(Program(model, [*gates, *self.narrowing]), clock, any_point=True)
            if inside.proved and not inside.points:
                rules = [*gates, *self.narrowing]
        conflicting = conflict.conflict(model, rules, clock, engine)
        if self.can_widen and model.types:
            wide = widen.opened(model, model.fields)
            if widen.probe(Program(wide, [*gates, *conflicting]), clock).points:  # only a domain made these conflict
                others = [rule for rule in rules if not rule.gate]
                conflicting = conflict.conflict(wide, others, clock, engine, given=gates)
                return conflicting, conflict.reasons(wide, conflicting, clock, given=gates)
        return conflicting, conflict.reasons(model, conflicting, clock)

    def _wider_models(self) -> Iterator[Model]:
        """Two ever wider models: one opens the fields that the demands name, and the next the related ones too."""
        named = widen.fields_read(self.model, [rule.condition for rule in self.narrowing])
        yield widen.opened(self.model, named)
        yield widen.opened(self.model, {*named, *widen.followers(self.model, named), *self.model.variables})

    def solve(self, top: int, clock: Clock, engine: Engine) -> "Solved":
        """The best tilings. Where the time runs out, no bound is given that holds only within the domains."""

        def solved(scope: Scope) -> Solved:
            program = scope.program(scope.model.objectives)
            return Solved(scope, program, optimize_from_neighbours(program, clock, top, engine))

        found = solved(self)
        if not self.can_widen:
            return found
        if found.best.proved and not found.best.points:
            try:
                wider = self.widened(clock)
            except LimitError:
                return found.unproved()
            if wider is None:
                return found
            found = solved(wider)
        found, is_sure = self._improved(found, solved, clock)
        if not found.best.proved or (not is_sure and clock.left <= 0):
            return found.unproved()
        notes = self._given_way(found.scope)
        if not is_sure:
            notes += (_UNPROVED,)
        return found._replace(notes=notes)

    def _improved(self, found: "Solved", solved: Callable[["Scope"], "Solved"], clock: Clock) -> tuple["Solved", bool]:
        """Takes in each cheaper tiling that short searches find, and says whether they ruled out any other."""

        def cheaper(model: Model, rules: Sequence[Rule]) -> Program:
            cost = model.objectives[0]
            beats_best = Rule("cheaper", cost < (found.best.bound or 0), RuleKind.CONVENTION)
            return Program(model, [*rules, beats_best], [cost])

        if self.model.cost is None or not found.best.proved:
            return found, True
        own = [rule for rule in self.rules if rule not in self.narrowing]
        if self.model.types and found.scope is self:
            unasked = optimize(cheaper(self.whole, own), clock, any_point=True)
            if unasked.proved and not unasked.points:  # the demands cost nothing
                return found, True
        is_sure = False
        for model in self._wider_models():
            while found.best.proved:
                program = cheaper(model, self.binding(margins=True))
                best = widen.probe(program, clock)
                is_sure = best.proved
                if best.points:
                    found = solved(self.holding(program.codes(best.points[0])))
                if best.proved or not best.points:
                    break
        return found, is_sure

    def _given_way(self, wider: "Scope") -> tuple[str, ...]:
        """A note that names the conventions that the wider scope has dropped."""
        dropped = ", ".join(rule.name for rule in self.rules if rule not in wider.rules)
        return (f"These conventions gave way to what you asked for: {dropped}.",) if dropped else ()


class Solved(NamedTuple):
    """The best points of a scope, and the program in which they were found."""

    scope: Scope
    program: Program
    best: Best
    notes: tuple[str, ...] = ()

    def unproved(self) -> "Solved":
        """The same points, with no claim of a proof or a bound."""
        return self._replace(best=Best(self.best.points, False, None))


def listed_bounds(model: Model, given: Collection[str]) -> list[str]:
    """A note on the numeric fields that have no type, so that their listed values bound a search."""
    chosen = [field for name, field in model.variables.items() if name in model.fields and name not in given]
    unbounded = model.types | model.completions
    names = ", ".join(field.name for field in chosen if not field.labels and field.name not in unbounded)
    return [f"The search keeps to the values listed for {names}."] if names and not model.exhaustive else []
