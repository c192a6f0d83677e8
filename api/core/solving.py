"""The result of `solve`: the best tilings of one model, or why it has none."""

from typing import Any, get_args

from tilesat.core.operator import DeadEnd
from tilesat.core.scope import Scope, listed_bounds
from tilesat.core.space_base import SpaceBase
from tilesat.schemas.names import resolve_name
from tilesat.schemas.results import Baseline, Solution, SolveResult, Violation
from tilesat.schemas.terms import RuleKind, Status
from tilesat.solver.engines.best import Clock, Engine
from tilesat.solver.model import Model, Rule


def search(space: SpaceBase, asked: Scope, top: int, clock: Clock, engine: Engine, *, explains: bool) -> SolveResult:
    """Solves the scope that a space has `asked` for. If nothing is legal, it `explains` which rules conflict."""
    chosen: Any = resolve_name("engine", engine, get_args(Engine))
    scope, program, best, notes = asked.solve(top, clock, chosen)
    status = Status.of(best.proved, bool(best.points))
    subject = space.subject()
    subject["notes"] += [*notes, *_omitted_rules(asked.whole, space.rules), *listed_bounds(space.model, asked.fixed)]
    conflict: list[Rule] = []
    reasons: list[Violation] = []
    if status is Status.INFEASIBLE and explains:
        conflict, reasons = scope.explain(clock, chosen)
        if clock.left <= 0:
            subject["notes"].append("The time ran out, so the conflict may name more rules than it needs.")
        if any(rule.kind == RuleKind.COVERAGE for rule in conflict):
            status = Status.UNKNOWN
        elif remedies := space.instance.operator.remedies:
            subject["notes"] += remedies(DeadEnd(space.instance, space.rules, scope.rules, conflict, clock))
    return SolveResult(
        **subject,
        status=status,
        lower_bound=best.bound,
        solutions=[space.evaluate(program.codes(point), scope.model).solution() for point in best.points],
        conflict=[rule.name for rule in conflict],
        reasons=reasons,
        seconds=clock.elapsed,
    )


def _omitted_rules(model: Model, rule_set: str) -> list[str]:
    dropped = model.rule_sets[rule_set][1]
    omitted = ", ".join(rule.name for rule in model.rules("legal") if rule.name in dropped)
    return [f"Rule set {rule_set} omits {omitted}: verify these tilings before use."] if omitted else []


def with_baseline(result: SolveResult, name: str, baseline: Solution) -> SolveResult:
    """The result with the baseline beside its best tiling."""
    ours, theirs = (solution.cost.cycles if solution.cost else 0 for solution in (result.solutions[0], baseline))
    gain = theirs / max(ours, 1) - 1
    is_within = result.cost_error is None or abs(gain) <= result.cost_error
    compared = Baseline(name=name, solution=baseline, gain=gain, within_error=is_within)
    return result.model_copy(update={"baseline": compared})
