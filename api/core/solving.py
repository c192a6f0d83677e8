"""The result of `solve`: the best tilings of one model, or why it has none."""

from collections.abc import Sequence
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
    subject = _subject(space, asked, notes)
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


def solve_together(spaces: Sequence[SpaceBase], clock: Clock) -> list[SolveResult | None]:
    """What `solve` gives for many spaces of one rule set, in far less time. None for one that must be solved alone."""
    from tilesat.solver.engines.together import best_together

    scopes = {number: scope for number, space in enumerate(spaces) if (scope := space.plain_scope)}
    found = best_together([scope.model for scope in scopes.values()], spaces[0].rules, clock) if scopes else []
    results: list[SolveResult | None] = [None] * len(spaces)
    for (number, scope), codes in zip(scopes.items(), found, strict=True):
        if codes is not None:
            solution = spaces[number].evaluate(codes, scope.model).solution()
            results[number] = SolveResult(
                **_subject(spaces[number], scope, ()),
                status=Status.OPTIMAL,
                lower_bound=solution.cost and solution.cost.cycles,
                solutions=[solution],
                conflict=[],
                reasons=[],
                seconds=clock.elapsed / len(spaces),
            )
    return results


def _subject(space: SpaceBase, asked: Scope, notes: Sequence[str]) -> dict[str, Any]:
    subject = space.subject()
    subject["notes"] += [*notes, *_omitted_rules(asked.whole, space.rules), *listed_bounds(space.model, asked.fixed)]
    return subject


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
