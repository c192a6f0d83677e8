"""Completes a partial tiling, and finds the legal tiling nearest to an illegal one."""

from collections.abc import Mapping, Sequence

from tilesat.schemas.errors import LimitError
from tilesat.solver.domain import MAX_LISTED, MAX_VALUE, Domain
from tilesat.solver.expr import Expr, Value, maximum, negate, select
from tilesat.solver.judge import Judge
from tilesat.solver.model import Model, Rule
from tilesat.solver.optimize import Clock, optimize
from tilesat.solver.question import Question

Codes = dict[str, int]


def complete(model: Model, rules: Sequence[Rule], given: Mapping[str, int], clock: Clock) -> Codes | None:
    """The cheapest values for the other variables under which every rule holds, or None if there are none."""
    return _best(Question(model, rules, model.objectives, given), given, clock)


def complete_beyond_domains(
    model: Model, rules: Sequence[Rule], given: Mapping[str, int], clock: Clock
) -> Codes | None:
    """As `complete`, where a given derived field needs more of a variable than its range holds, up to its own value."""
    longer: dict[str, Domain] = {}
    for name in given.keys() - model.variables.keys():
        for part in model.variables_read([Expr(model.formulas[name])], given):
            values = longer.get(part, model.variables[part].domain).values
            is_count = part in model.fields and not model.fields[part].labels
            if is_count and isinstance(values, range) and values.stop <= given[name] <= MAX_VALUE:
                longer[part] = Domain(range(values.start, given[name] + 1, values.step))
    return _best(Question(model, rules, model.objectives, given, longer), given, clock) if longer else None


def least_broken(model: Model, rules: Sequence[Rule], given: Mapping[str, int], clock: Clock) -> Codes:
    """The values for the other variables that break the fewest rules, and overflow by the fewest bytes."""
    broken = sum(select(negate(rule.condition), 1, 0) for rule in rules)
    excess = sum(maximum(pool.peak() - pool.capacity, 0) for pool in model.pools.values())
    question = Question(model, [], [broken, excess], given)
    for point in optimize(question, Clock(min(clock.left, 1.0))).points:
        return question.codes(point) | dict(given)
    return {name: (variable.domain.values or [0])[0] for name, variable in model.variables.items()} | dict(given)


def nearest(model: Model, rules: Sequence[Rule], given: Mapping[str, int], clock: Clock) -> Codes | None:
    """The tiling that changes the fewest given fields, by the least sum of relative changes, at least cost.

    A given value may stay even if it lies outside its domain, or is not what its formula gives.
    """
    domains: dict[str, Domain] = {}
    formulas: dict[str, Value] = {}
    chosen = {name: code for name, code in given.items() if name in model.variables}
    judge = Judge(model, chosen)
    for name, code in given.items():
        if name in model.variables:
            domains[name] = _including(model.variables[name].domain, code)
        elif model.variables_read([Expr.named(name)], chosen) or judge.value(Expr.named(name)) != code:
            domains[f"{name} changes"] = Domain([0, 1])
            formulas[name] = select(Expr.named(f"{name} changes"), Expr(model.formulas[name]), code)
    changed = sum(Expr.named(name) != code for name, code in given.items())
    numbers = {name: code for name, code in given.items() if not model.fields[name].labels}
    distance = sum(abs(Expr.named(name) - code) * 1000 // max(abs(code), 1) for name, code in numbers.items())
    found = _best(Question(model, rules, [changed, distance, *model.objectives], formulas, domains), {}, clock)
    if found is None:
        return None
    kept = {name: given[name] for name in formulas if not found.pop(f"{name} changes")}
    return found | kept


def _including(domain: Domain, value: int) -> Domain:
    can_add = len(domain) < MAX_LISTED and abs(value) <= MAX_VALUE
    return Domain([*domain.values, value]) if can_add and value not in domain.values else domain


def _best(question: Question, given: Mapping[str, int], clock: Clock) -> Codes | None:
    best = optimize(question, clock)
    if not best.points and not best.proved:
        raise LimitError(f"no legal tiling was found or ruled out within {clock.seconds:g} s; raise the time limit")
    return question.codes(best.points[0]) | dict(given) if best.points else None
