"""Says why nothing fits: a minimal set of rules that conflict, and how close a tiling comes."""

from collections.abc import Sequence

from tilesat.schemas.results import Violation
from tilesat.schemas.terms import RuleKind
from tilesat.solver.engines.best import Clock, Engine, optimize
from tilesat.solver.model import Model, Rule
from tilesat.solver.program import Program
from tilesat.solver.queries.evaluation import Evaluation

# Rules are dropped in this order, so that the conflict that is left speaks of the hardware if any does.
_DROPPED_FIRST = [RuleKind.COVERAGE, RuleKind.CONVENTION, RuleKind.KERNEL, RuleKind.HARDWARE]


def conflict(
    model: Model, rules: Sequence[Rule], clock: Clock, engine: Engine = "auto", given: Sequence[Rule] = ()
) -> list[Rule]:
    """Of `rules`, which cannot all hold, some that cannot either. None can go, unless the time ran out.

    The `given` rules hold throughout, and are not named.
    """
    kept = list(rules)
    for rule in sorted(rules, key=lambda rule: (_DROPPED_FIRST.index(rule.kind), rule.memory is not None)):
        others = [other for other in kept if other is not rule]
        best = optimize(Program(model, [*given, *others]), clock, engine=engine, any_point=True)
        if best.proved and not best.points:
            kept = others
    return kept


def reasons(model: Model, conflicting: Sequence[Rule], clock: Clock, given: Sequence[Rule] = ()) -> list[Violation]:
    """For each memory in a conflict, the least that it needs while the other rules hold; or else one broken rule."""
    empty = [name for name, variable in model.variables.items() if not variable.domain]
    if empty and not conflicting:
        return [Violation(rule="domain", kind=RuleKind.KERNEL, message=f"{name} has no values") for name in empty]
    if not conflicting:
        message = "on every tiling, the cost, a buffer or a derived field divides by zero"
        return [Violation(rule="domain", kind=RuleKind.KERNEL, message=message)]
    found = []
    for rule in [rule for rule in conflicting if rule.memory] or conflicting[-1:]:
        objectives = [model.pools[rule.memory].peak()] if rule.memory else []
        program = Program(model, [other for other in (*given, *conflicting) if other is not rule], objectives)
        best = optimize(program, clock)
        for point in best.points:
            violation = Evaluation(model, program.codes(point)).violation(rule)
            lead = "at best, " if rule.memory and best.proved else "for instance, "
            found.append(violation.model_copy(update={"message": lead + violation.message}))
    return found
