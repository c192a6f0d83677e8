"""When no blocks fit a kernel: the single changes that would help, each shown to work by a tiling."""

from collections.abc import Iterator, Sequence

from tilesat.models.operator import DeadEnd
from tilesat.models.vector._blocks_fit import fit_reports
from tilesat.schemas.blocks import DOUBLING
from tilesat.solver.domain import Domain, powers_of_two
from tilesat.solver.expr import Expr, Value
from tilesat.solver.model import CONVENTION, Rule
from tilesat.solver.optimize import optimize
from tilesat.solver.question import Question

_MOST_TRIED = 8  # of the sizes, and of the buffers


def remedies(end: DeadEnd) -> list[str]:
    if hopeless := list(_fixed_parts(end)):
        return hopeless
    other_values = list(_domains(end))
    found = [*_conventions(end), *other_values, *_grid(end), *_buffers(end), *_sizes(end)]
    full = [] if other_values else _full_memories(end)  # a buffer may shrink as its block grows
    return [*full, *(f"What would help: {remedy}." for remedy in found)]


def _full_memories(end: DeadEnd) -> Iterator[str]:
    """The memories that overflow at every block up to the largest listed, whether listed or not."""
    model, blocks = end.instance.model, end.instance.problem.blocks
    widest = {name: Domain(range(1, model.variables[name].domain.values[-1] + 1)) for name in blocks}
    gates = [rule for rule in end.rules if rule.gate]
    for rule in [rule for rule in end.conflict if rule.memory or rule.name.endswith("-fitted")]:
        best = optimize(Question(model, [*gates, rule], domains=widest), end.clock, any_point=True)
        if best.proved and not best.points:
            yield f"No block can work: rule {rule.name} fails however small the blocks are."


def _fixed_parts(end: DeadEnd) -> Iterator[str]:
    model = end.instance.model
    for memory, fit in fit_reports(model, end.instance.problem.reported).items():
        if fit.line.fixed >= model.pools[memory].capacity and not fit.suspects:
            yield (
                f"No block can work: by the reports, {fit.line.fixed:,} bytes of {memory.upper()} do not shrink with "
                f"the blocks, and it has {model.pools[memory].capacity:,}. Split the kernel, or shrink that fixed part."
            )


def _best(
    end: DeadEnd, rules: Sequence[Rule], first: Sequence[Value] = (), domains: dict[str, Domain] | None = None
) -> dict[str, int] | None:
    model = end.instance.model
    question = Question(model, rules, [*first, *model.objectives], domains=domains)
    return next(map(question.codes, optimize(question, end.clock).points), None)


def _words(codes: dict[str, int]) -> str:
    return ",".join(f"{name}={str(bool(code)).lower() if name == DOUBLING else code}" for name, code in codes.items())


def _without(end: DeadEnd, name: str) -> list[Rule]:
    return [rule for rule in end.rules if rule.name != name]


def _conventions(end: DeadEnd) -> Iterator[str]:
    for rule in end.conflict:
        if (rule.kind == CONVENTION or rule.name == "require") and (codes := _best(end, _without(end, rule.name))):
            changes = {
                "margin": "leave no margin (--rules legal)",
                "require": "relax the kernel's own conditions",
                f"fix {DOUBLING}=True": "turn doubling off",
            }
            yield f"{changes.get(rule.name, f'drop {rule.name!r}')}; then {_words(codes)} fits"


def _domains(end: DeadEnd) -> Iterator[str]:
    """A value outside a block's list, as near to the list as can be."""
    for name in end.instance.problem.blocks:
        values, block = end.instance.model.variables[name].domain.values, Expr.named(name)
        smaller = [value for value in powers_of_two(1, values[0]) if value < values[0]]
        for others, key in ((smaller, -block), (powers_of_two(values[-1] + 1, 2**30), block)):
            if others and (codes := _best(end, end.rules, [key], {name: Domain(others)})):
                yield f"let {name} be {codes[name]}; then {_words(codes)} fits"


def _grid(end: DeadEnd) -> Iterator[str]:
    if any(rule.name == "grid" for rule in end.conflict) and (codes := _best(end, _without(end, "grid"))):
        yield (
            "keep a large block for the grid and loop over an inner sub-block that sizes the buffers, or set "
            f"auto_blockify (TRITON_ALL_BLOCKS_PARALLEL=1); the memories hold {_words(codes)}"
        )


def _buffers(end: DeadEnd) -> Iterator[str]:
    """The buffers of a full memory without which the rest fits."""
    problem, chip = end.instance.problem, end.instance.chip
    narrowing = [rule for rule in end.rules if rule.name not in {own.name for own in end.instance.model.rules()}]
    for memory in [rule.memory for rule in end.conflict if rule.memory and not problem.reported]:
        for buffer in [buffer for buffer in problem.buffers if buffer.memory == memory][:_MOST_TRIED]:
            kept = tuple(b.model_copy(update={"copies": 0}) if b is buffer else b for b in problem.buffers)
            model = end.instance.operator.build(problem.model_copy(update={"buffers": kept}), chip)
            question = Question(model, [*model.rules(end.rule_set), *narrowing])
            if optimize(question, end.clock, any_point=True).points:
                yield f"shrink buffer {buffer.name!r}, or hold it a part at a time; without it the rest fits"


def _sizes(end: DeadEnd) -> Iterator[str]:
    model = end.instance.model
    for name in [name for name, size in model.sizes.items() if size > 1][:_MOST_TRIED]:
        question = Question(model, end.rules, [-Expr.named(name)], domains={name: Domain(range(1, model.sizes[name]))})
        for codes in map(question.codes, optimize(question, end.clock).points):
            yield f"run it on {name}={codes.pop(name)} at a time; then {_words(codes)} fits"
