"""The verdict on one tiling: its completion, the rules that it breaks, and its repair."""

from collections.abc import Callable, Sequence

from tilesat.core.scope import listed_bounds
from tilesat.core.space_base import SpaceBase
from tilesat.schemas.errors import InputError, LimitError
from tilesat.schemas.results import Solution, Verdict
from tilesat.schemas.terms import RuleKind, legality
from tilesat.solver.engines.best import Clock
from tilesat.solver.fields import Domain
from tilesat.solver.model import Rule
from tilesat.solver.queries import repair, widen
from tilesat.solver.queries.evaluation import with_assumed
from tilesat.solver.queries.repair import Codes

_FAULTS = (RuleKind.HARDWARE, RuleKind.KERNEL)
_CUT_SHORT = "The time ran out, so a nearer or cheaper repair may exist; raise the time limit."


def verdict(space: SpaceBase, given: Codes, clock: Clock, wants_repair: bool) -> Verdict:
    """Completes the given fields, evaluates every rule, and looks for a repair if the tiling is illegal."""
    model = space.model
    subject = space.subject()
    stated = given
    given, codes = _completed(space, stated, clock)
    evaluation = space.evaluate(codes)
    notes = subject["notes"]
    broken = evaluation.broken(space.verdict_rules())
    legal = legality([rule.kind for rule in broken])
    faults = [rule for rule in broken if rule.kind in _FAULTS]
    violations = [evaluation.violation(rule, given) for rule in faults]
    if any(model.variables_read([rule.condition], given) for rule in faults):  # a completed field shares the blame
        notes += listed_bounds(model, given)
    nearest, recommended = None, None
    suiting = _suiting_variants(space, stated, clock) if violations and wants_repair else []
    if suiting:  # the problem needs mending, not the tiling
        notes.append(f"This tiling is legal with {' or '.join(suiting)}. Add that if you meant it.")
    elif violations and wants_repair:
        nearest, recommended = _repairs(space, given, clock, notes)
    is_meaningful = not any(rule.gate for rule in broken)  # the formulas hold only inside the gates
    return Verdict(
        **subject,
        legal=legal,
        tiling=evaluation.tiling(),
        completed=[name for name in model.fields if name not in given],
        violations=violations,
        warnings=[evaluation.violation(rule) for rule in broken if rule.kind == RuleKind.CONVENTION],
        uncovered=[evaluation.violation(rule) for rule in broken if rule.kind == RuleKind.COVERAGE],
        cost=evaluation.cost() if is_meaningful else None,
        usage=evaluation.usage() if is_meaningful else {},
        repair=nearest,
        recommended=recommended,
        legal_with=suiting,
    )


def _repairs(space: SpaceBase, given: Codes, clock: Clock, notes: list[str]) -> tuple[Solution | None, Solution | None]:
    """The nearest legal tiling, and the nearest that also keeps the margins. It adds to `notes` what went wrong."""
    nearest = None
    try:
        nearest = _nearest(space, given, clock)
        if nearest is None:
            return None, None
        recommended = _with_margin(space, nearest, given, clock)
    except LimitError as error:
        notes.append(f"There is no repair{' with a margin' if nearest else ''}: {error}.")
        return nearest, None
    if clock.left <= 0:
        notes.append(_CUT_SHORT)
    return nearest, recommended


def repaired(space: SpaceBase, given: Codes, clock: Clock) -> Solution | None:
    """The nearest legal tiling, which is the tiling itself if that is legal."""
    given, codes = _completed(space, given, clock)
    evaluation = space.evaluate(codes)
    if not evaluation.broken([*space.model.rules("legal"), space.model.computable(), *space.narrowing]):
        return evaluation.solution()
    nearest = _nearest(space, given, clock)
    if nearest and clock.left <= 0:
        raise LimitError(f"no repair was proved the nearest within {clock.seconds:g} s; raise the time limit")
    return nearest


def _completed(space: SpaceBase, given: Codes, clock: Clock) -> tuple[Codes, Codes]:
    """The fields that count as given, with the assumed ones that stay, and a whole tiling that has them."""
    model = space.model
    legal = model.rules("legal")
    with_defaults = with_assumed(model, given)
    firm = with_assumed(model, given, firm_only=True)  # without the defaults that may yield to another value
    attempts = [with_defaults] if with_defaults == firm else [with_defaults, firm]
    for fields in attempts:
        if not model.is_settled_by(fields, space.verdict_rules()):
            if (codes := _legal_completion(space, fields, clock)) is not None:
                return fields, codes
        elif with_defaults == firm or space.evaluate(fields).is_legal():
            return fields, fields
    uncovered = repair.complete_uncovered(model, legal, firm, clock)
    if uncovered is None and model.is_settled_by(with_defaults, space.verdict_rules()):
        return with_defaults, with_defaults  # nothing mends it, so it is judged as its author most likely meant it
    return firm, uncovered or repair.least_broken(model, legal, firm, clock)


def _legal_completion(space: SpaceBase, given: Codes, clock: Clock) -> Codes | None:
    """A legal tiling with the given fields. It keeps `fix`, `where` and the margins if it can."""
    model = space.model
    legal = model.rules("legal")
    margins = _margins(space)
    attempts: list[tuple[Callable[..., Codes | None], list[Rule]]] = []
    if margins:
        attempts.append((repair.complete, [*legal, *space.narrowing, *margins]))
    if space.narrowing:
        attempts.append((repair.complete_anywhere, [*legal, *space.narrowing]))
    attempts.append((repair.complete_anywhere, legal))
    for complete, rules in attempts:
        codes = complete(model, rules, given, clock)
        if codes is not None:
            return codes
    further = {name: Domain(values) for name, values in model.completions.items() if name not in given}
    return widen.cheap_tiling(model.with_domains(further), legal, given, clock) if further else None


def _nearest(space: SpaceBase, given: Codes, clock: Clock, margins: Sequence[Rule] = ()) -> Solution | None:
    """The tiling nearest to the given fields that is legal, meets `fix` and `where`, and keeps `margins`."""
    rules = [*space.model.rules("legal"), *space.narrowing, *margins]
    codes = repair.nearest_anywhere(space.model_with_fixed(), rules, given, clock, 0 if space.narrowing else 1)
    return None if codes is None else space.evaluate(codes).solution()


def _margins(space: SpaceBase) -> list[Rule]:
    """The conventions that leave some of a memory free, because its footprint is an estimate."""
    return [rule for rule in space.model.rules(None if space.rules == "default" else space.rules) if rule.margin]


def _with_margin(space: SpaceBase, nearest: Solution, given: Codes, clock: Clock) -> Solution | None:
    """The nearest tiling that keeps the margins, if `nearest` does not."""
    margins = _margins(space)
    if margins and space.evaluate(space.codes(nearest.tiling)).broken(margins):
        return _nearest(space, given, clock, margins)
    return None


def _suiting_variants(space: SpaceBase, given: Codes, clock: Clock) -> list[str]:
    """Names the other values of a choice that the problem left to its default, under which the tiling is legal."""
    unstated = space.instance.operator.unstated
    variants = unstated(space.instance.problem) if unstated else ()
    suiting = []
    for variant in variants:
        try:
            other = space.varied(variant)
            is_legal = given.keys() <= other.model.fields.keys() and verdict(other, given, clock, False).legal
        except LimitError:
            break
        except InputError:  # the chip has no such kernel
            continue
        if is_legal:
            suiting.append(" ".join(f"{name}={value}" for name, value in variant.items()))
    return suiting
