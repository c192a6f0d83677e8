"""Completes a partial tiling, and finds the legal tiling nearest to an illegal one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tilesat.solver.engines.best import Clock, optimize
from tilesat.solver.expr.expression import Expr, Value, all_of, implies, maximum, negate, select
from tilesat.solver.fields import MAX_LISTED, Domain
from tilesat.solver.model import CONVENTION, COVERAGE, Model, Rule
from tilesat.solver.program import Program
from tilesat.solver.queries import widen
from tilesat.solver.queries.evaluation import Evaluation

Codes = dict[str, int]


def complete(model: Model, rules: Sequence[Rule], given: Mapping[str, int], clock: Clock) -> Codes | None:
    """The cheapest values for the other variables under which every rule holds, or None if there are none."""
    return _best(Program(model, rules, model.objectives, given), given, clock)


def complete_beyond_domains(
    model: Model, rules: Sequence[Rule], given: Mapping[str, int], clock: Clock
) -> Codes | None:
    """As `complete`, where the domains hold no such values but the fields' types may."""
    codes = widen.cheap_tiling(model, rules, given, clock) if model.types else None
    if codes is None:
        return None
    return complete(widen.stretched(model, codes), rules, given, clock)


def complete_anywhere(
    model: Model, rules: Sequence[Rule], given: Mapping[str, int], clock: Clock, *, by_cost: bool = True
) -> Codes | None:
    """A completion within the domains, or else beyond them. Within them it has the least cost, or the least values."""
    within = _best(Program(model, rules, model.objectives if by_cost else (), given), given, clock)
    return complete_beyond_domains(model, rules, given, clock) if within is None else within


def complete_uncovered(model: Model, rules: Sequence[Rule], given: Mapping[str, int], clock: Clock) -> Codes | None:
    """A completion that may lie outside the model, and breaks no rule that applies there."""
    coverage = [rule for rule in rules if rule.kind == COVERAGE]
    gates = [rule for rule in coverage if rule.gate]
    if gates and optimize(Program(model, gates, given=given), clock, any_point=True).points:
        # Beyond a gate anything passes, so only the given fields may lead there.
        return complete_anywhere(model, [rule for rule in rules if rule.kind != COVERAGE or rule.gate], given, clock)
    inside = all_of(rule.condition for rule in gates)
    applying = [
        rule if rule.gate else replace(rule, condition=implies(inside, rule.condition))
        for rule in rules
        if rule.kind != COVERAGE
    ]
    return complete_anywhere(model, applying, given, clock) if coverage else None


def least_broken(model: Model, rules: Sequence[Rule], given: Mapping[str, int], clock: Clock) -> Codes:
    """Values for the other variables that break few rules, none of them needlessly, and overflow by few bytes."""
    broken = sum(select(negate(rule.condition), 1, 0) for rule in rules)
    excess = sum(maximum(pool.peak() - pool.capacity, 0) for pool in model.pools.values())
    program = Program(model, [], [broken, excess], given)
    first = {name: (variable.domain.values or [0])[0] for name, variable in model.variables.items()}
    points = optimize(program, Clock(min(clock.left, 1.0))).points
    codes = (program.codes(points[0]) if points else first) | dict(given)
    evaluation = Evaluation(model, codes)
    failing = [rule for rule in rules if not evaluation.value(rule.condition)]
    for rule in list(failing) if len(failing) > 1 else ():  # it may fail only because a domain is short
        if model.variables_read([rule.condition], given) and clock.left > 0:
            kept = [other for other in rules if other is rule or other not in failing]
            program = Program(widen.opened(model, model.variables), kept, [excess], given)
            for point in widen.probe(program, clock).points:
                codes = program.codes(point) | dict(given)
                failing.remove(rule)
    return codes


def nearest(model: Model, rules: Sequence[Rule], given: Mapping[str, int], clock: Clock) -> Codes | None:
    """The tiling that changes the fewest given fields, by the least sum of relative changes, at least cost.

    A given value may stay even if it lies outside its domain, or is not what its formula gives.
    """
    domains: dict[str, Domain] = {}
    formulas: dict[str, Value] = {}
    chosen = {name: code for name, code in given.items() if name in model.variables}
    evaluation = Evaluation(model, chosen)
    for name, code in given.items():
        if name in model.variables:
            domains[name] = _including(model.variables[name].domain, code)
        elif model.variables_read([Expr.named(name)], chosen) or evaluation.value(Expr.named(name)) != code:
            domains[f"{name} changes"] = Domain([0, 1])
            formulas[name] = select(Expr.named(f"{name} changes"), Expr(model.formulas[name]), code)
    changed = sum(Expr.named(name) != code for name, code in given.items())
    numbers = {name: code for name, code in given.items() if not model.fields[name].labels}
    distance = sum(abs(Expr.named(name) - code) * 1000 // max(abs(code), 1) for name, code in numbers.items())
    found = _best(Program(model, rules, [changed, distance, *model.objectives], formulas, domains), {}, clock)
    if found is None:
        return None
    kept = {name: given[name] for name in formulas if not found.pop(f"{name} changes")}
    return found | kept


def nearest_anywhere(
    model: Model, rules: Sequence[Rule], given: Mapping[str, int], clock: Clock, least_changes: int
) -> Codes | None:
    """As `nearest`, but beyond the domains where a short search finds that fewer fields need change there."""
    codes = nearest(model, rules, given, clock)
    changed = sum(Expr.named(name) != code for name, code in given.items())
    changes = len(given) + 1 if codes is None else Evaluation(model, codes).value(changed) or 0
    if changes <= least_changes or not model.types or clock.left <= 0:
        return codes
    fewer = Rule("fewer", changed < changes, CONVENTION)
    program = Program(widen.opened(model, [*model.variables, *given]), [*rules, fewer], [changed])
    for point in widen.probe(program, clock).points:
        return nearest(widen.stretched(model, program.codes(point)), rules, given, clock)
    return codes


def _including(domain: Domain, value: int) -> Domain:
    return domain.including(value) if len(domain) < MAX_LISTED else domain


def _best(program: Program, given: Mapping[str, int], clock: Clock) -> Codes | None:
    best = optimize(program, clock)
    if not best.points and not best.proved:
        raise widen.out_of_time(clock)
    return program.codes(best.points[0]) | dict(given) if best.points else None
