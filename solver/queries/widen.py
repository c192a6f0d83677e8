"""Searches beyond the domains, which only guide a search, among all the values that the fields' types can hold."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence

from tilesat.schemas.errors import LimitError
from tilesat.solver.engines.best import Best, Clock, optimize
from tilesat.solver.expr.expression import Expr, Value
from tilesat.solver.fields import Domain
from tilesat.solver.model import Model, Rule
from tilesat.solver.program import Program
from tilesat.solver.queries.evaluation import Evaluation

Codes = dict[str, int]
_PROBE_STEPS = 40


class _Steps(Clock):
    """Runs out after some steps of branch and bound, so that the answer does not depend on the machine's speed."""

    def __init__(self, clock: Clock, steps: int) -> None:
        super().__init__(clock.seconds)
        self._clock, self._steps = clock, steps

    @property
    def left(self) -> float:
        self._steps -= 1
        return self._clock.left if self._steps > 0 else -math.inf


def opened(model: Model, names: Iterable[str]) -> Model:
    """The model in which those of these fields that have a type range over all of it."""
    typed = {*names} & model.types.keys() & {*model.variables, *model.free}
    return model.with_domains({name: Domain(model.types[name]) for name in model.fields if name in typed})


def stretched(model: Model, codes: Mapping[str, int]) -> Model:
    """The model with just enough more values to hold one tiling."""
    evaluation = Evaluation(model, codes)
    domains = {name: model.variables[name].domain.including(codes[name]) for name in model.variables if name in codes}
    for name in sorted(model.free & codes.keys()):
        formula = Expr(model.formulas[name])
        if model.variables_read([formula], codes) or evaluation.value(formula) != codes[name]:
            domains[name] = Domain.of_one(codes[name])
    return model.with_domains(domains)


def fields_read(model: Model, values: Iterable[Value]) -> set[str]:
    """The fields, chosen or derived, that the values read without going through another field."""
    derived = {name: Domain([]) for name in model.fields if name not in model.variables}
    return model.with_domains(derived).variables_read(values, ()) & model.fields.keys()


def followers(model: Model, names: Collection[str]) -> set[str]:
    """The free derived fields whose formulas read one of these fields."""
    return {name for name in model.free if not fields_read(model, [Expr(model.formulas[name])]).isdisjoint(names)}


def probe(program: Program, clock: Clock) -> Best:
    """A short search, whose point need not be the best."""
    return optimize(program, _Steps(clock, _PROBE_STEPS), engine="branch-and-bound")


def any_tiling(model: Model, rules: Sequence[Rule], given: Mapping[str, int], clock: Clock) -> Codes | None:
    """Values for the other fields, of any that their types hold, under which the rules hold; or None if none do."""
    program = Program(opened(model, model.fields), rules, given=given)
    found = optimize(program, clock, any_point=True)
    if not found.points and not found.proved:
        raise out_of_time(clock)
    return program.codes(found.points[0]) | dict(given) if found.points else None


def cheap_tiling(model: Model, rules: Sequence[Rule], given: Mapping[str, int], clock: Clock) -> Codes | None:
    """As `any_tiling`, but cheap, and with at most one derived field off its formula, if that is quickly found."""
    if (codes := any_tiling(model, rules, given, clock)) is None:
        return None
    for departing in [(), *((name,) for name in model.fields if name in model.free and name not in given)]:
        program = Program(opened(model, [*model.variables, *departing]), rules, model.objectives, given)
        for point in probe(program, clock).points:
            return program.codes(point) | dict(given)
    return codes


def out_of_time(clock: Clock, remedy: str = "raise the time limit") -> LimitError:
    return LimitError(f"no legal tiling was found or ruled out within {clock.seconds:g} s; {remedy}")
