"""Two questions about a space's memories: its largest tilings, and where one tiling's buffers go."""

import math
from collections.abc import Sequence

from tilesat.core.space_base import SpaceBase
from tilesat.schemas.errors import InputError, LimitError
from tilesat.schemas.kernel_results import MaximalResult, MemoryLayout, OffsetsResult, PlacedBuffer
from tilesat.schemas.names import resolve_name
from tilesat.schemas.results import Verdict
from tilesat.solver.engines.best import Clock
from tilesat.solver.expr.expression import Expr
from tilesat.solver.model import CONVENTION, Model, Pool, Rule
from tilesat.solver.queries.evaluation import Evaluation
from tilesat.solver.queries.maximal import maximal_points
from tilesat.solver.queries.offsets import Item, pack

_MAX_BYTES = 2**48


def maximal(space: SpaceBase, top: int, grow: Sequence[str] | None) -> MaximalResult:
    """The `top` cheapest tilings in which none of the fields `grow` can grow. By default all numeric fields may."""
    model, rules = space.scope.model, space.scope.rules
    numeric = [name for name, field in model.variables.items() if name in model.fields and not field.labels]
    if isinstance(grow, str):
        grow = [grow]
    if not grow:
        grow = [name for name in numeric if name not in model.held]
    grown = list(dict.fromkeys(resolve_name("field that can grow", name, numeric) for name in grow))
    count, points = maximal_points(model, [*rules, *_holding(model, rules, grown)], grown, top)
    solutions = [space.evaluate(codes, model).solution() for codes in points]
    return MaximalResult(**space.subject(), grown=grown, count=count, solutions=solutions)


def _holding(model: Model, rules: Sequence[Rule], grown: Sequence[str]) -> list[Rule]:
    """Keeps each held variable at its value, unless the user grows it or adds a rule about it."""
    default_rules = {rule.name for rule in model.rules("default")}
    freed = {*grown, *model.variables_read([rule.condition for rule in rules if rule.name not in default_rules], ())}
    held = {name: code for name, code in model.held.items() if name not in freed}
    return [Rule(f"hold {name}", Expr.named(name) == code, CONVENTION) for name, code in held.items()]


def offsets(space: SpaceBase, verdict: Verdict, align: int, clock: Clock) -> OffsetsResult:
    """Places the buffers of a verified tiling. Each memory gets an equal share of the time that is left."""
    if verdict.legal is None:
        raise LimitError(f"not judged: {'; '.join(gap.message for gap in verdict.uncovered)}")
    if verdict.violations and not verdict.usage:
        raise InputError(f"this tiling has no buffers to place: {verdict.violations[0].message}")
    evaluation = Evaluation(space.model, space.codes(verdict.tiling))
    pools = space.model.pools
    memories = {
        name: _layout(evaluation, pool, align, clock.left / (len(pools) - done))
        for done, (name, pool) in enumerate(pools.items())
    }
    return OffsetsResult(
        **space.subject(),
        fits=verdict.legal is True and all(layout.peak <= layout.capacity for layout in memories.values()),
        tiling=verdict.tiling,
        violations=verdict.violations,
        memories=memories,
    )


def _layout(evaluation: Evaluation, pool: Pool, align: int, seconds: float) -> MemoryLayout:
    items = []
    for buffer in pool.buffers:
        size = evaluation.value(buffer.bytes)
        if size is None or not 0 <= size <= _MAX_BYTES:
            raise InputError(f"buffer {buffer.name!r} has no size in 0..2^48 bytes with this tiling")
        items.append(Item(size, math.lcm(buffer.pad, align)))
    position = {buffer: index for index, buffer in enumerate(pool.buffers)}
    packing = pack(items, [[position[buffer] for buffer in group] for group in pool.groups()], seconds)
    placed = [
        PlacedBuffer(name=buffer.name, offset=offset, bytes=item.size, live=buffer.live)
        for buffer, item, offset in zip(pool.buffers, items, packing.offsets, strict=True)
    ]
    by_address = sorted(placed, key=lambda buffer: (buffer.offset, buffer.live or (0, 0)))
    return MemoryLayout(peak=packing.peak, lower_bound=packing.bound, capacity=pool.capacity, buffers=by_address)
