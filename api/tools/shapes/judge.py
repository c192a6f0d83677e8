"""Judges a rule's tiling at one shape, in the model that is built for that very shape."""

from collections.abc import Callable

from tilesat.core.space import Space
from tilesat.schemas.dispatch import Failure, ProofStatus
from tilesat.schemas.errors import LimitError
from tilesat.solver import progress
from tilesat.solver.engines.best import Clock
from tilesat.solver.model import Model
from tilesat.solver.queries import repair
from tilesat.solver.queries.evaluation import Evaluation, with_assumed
from tilesat.solver.queries.over_sizes import TileRule
from tilesat.tools.shapes.ranges import Shape, Shapes

RuleAt = Callable[[Shape], TileRule]  # the ranges stay names in it, and the other sizes are those of the shape


def _codes(shapes: Shapes, rule_at: RuleAt, shape: Shape) -> tuple[dict[str, int], list[str]]:
    """What the rule gives at a shape, with the model's defaults, and why that is no tiling if it is not."""
    space = shapes.space(shape)
    given = rule_at(shape).at(shapes.sizes(shape))
    faults = [f"the rule for {name} divides by zero" for name, code in given.items() if code is None]
    codes = {name: code for name, code in given.items() if code is not None}
    for name, code in codes.items():
        field = space.model.fields[name]
        if not space.is_judged_by_model and not field.labels and code < 1:
            faults.append(f"the rule gives {name} the value {code}, which is less than 1")
        if field.labels and not 0 <= code < len(field.labels):
            faults.append(f"the rule gives {name} the value {code}, which is not one of {field.listed()}")
    return codes, faults


def legal_codes(shapes: Shapes, rule_at: RuleAt, shape: Shape, clock: Clock) -> dict[str, int] | None:
    """The rule's tiling at a shape, completed, or None if it is illegal in the model that is built for that shape."""
    space = shapes.space(shape)
    model = space.model
    codes, faults = _codes(shapes, rule_at, shape)
    if faults:
        return None
    if not space.is_judged_by_model:
        (verdict,) = space.verify_each([codes], clock.seconds)
        return space.codes(verdict.tiling) if verdict.legal else None
    with_defaults = with_assumed(model, codes)
    with_firm_defaults = with_assumed(model, codes, firm_only=True)
    try:
        with progress.listening(None):
            completed = _completed(model, with_defaults, clock)
            if completed is None and with_firm_defaults != with_defaults:
                completed = _completed(model, with_firm_defaults, clock)
            return completed
    except LimitError as error:
        raise LimitError(f"at {shapes.words(shape)}: {error}") from None


def _completed(model: Model, codes: dict[str, int], clock: Clock) -> dict[str, int] | None:
    """A legal tiling that has these values, or None."""
    legal = model.rules("legal")
    if not model.is_settled_by(codes, legal):
        # The least values suit more of the other sizes than the cheapest do.
        return repair.complete_anywhere(model, legal, codes, clock, by_cost=False)
    return codes if Evaluation(model, codes).is_legal() else None


def failure_at(shapes: Shapes, rule_at: RuleAt, shape: Shape, is_smallest: bool, time_limit: float) -> Failure:
    """Why the rule's tiling at a shape is not legal."""
    codes, faults = _codes(shapes, rule_at, shape)
    verdict = None if faults else shapes.space(shape).verify_codes(codes, time_limit=time_limit)
    broken = (verdict.violations or verdict.uncovered) if verdict else []
    reasons = faults + [f"{found.rule} ({found.kind}): {found.message}" for found in broken]
    return Failure(sizes=shapes.sizes(shape), is_smallest=is_smallest, reasons=reasons, verdict=verdict)


def status_of(failure: Failure | None, is_whole: bool) -> ProofStatus:
    """`is_whole` says that no shape was left out."""
    if failure is None:
        return "proved" if is_whole else "sampled"
    return "not judged" if failure.verdict and failure.verdict.legal is None else "fails"


def notes_on_left_out(space: Space, rule: TileRule, author: str = "rule") -> list[str]:
    """Tells the user what became of the fields that the rule does not set."""
    settable = {*space.model.variables, *space.model.free}
    left_out = [name for name in space.fields if name in settable and name not in rule.fields]
    with_default = [name for name in left_out if name in space.model.assumed]
    free = [name for name in left_out if name not in space.model.assumed]
    notes = []
    if with_default:
        notes.append(f"The {author} leaves out {', '.join(with_default)}: the default applies, as in verify.")
    if free:
        notes.append(f"The {author} leaves out {', '.join(free)}: any values that make it legal count.")
    return notes
