"""The stock GroupedMatmul: one tiling for all groups, whatever their rows."""

from tilesat.core.operator import Operator, Work
from tilesat.models.ascend.units import FRACTAL, is_950
from tilesat.models.matmul import residency, scales
from tilesat.models.matmul.cube import cube_rules, l0_buffers
from tilesat.models.matmul.fields import FIELDS, Choices, cube_rows, declare, k_unit, tile_choices
from tilesat.models.matmul.grouped_baseline import stock_baseline
from tilesat.models.matmul.grouped_cost import minimize_cycles, tensor_bytes
from tilesat.models.matmul.grouped_dialect import DIALECT
from tilesat.models.matmul.grouped_ub import add_vector_stage, cube_takes_columns
from tilesat.schemas.chips import Chip
from tilesat.schemas.problems.grouped import GroupedProblem
from tilesat.solver.expr.expression import Expr, align_up, all_of, ceil_div, divides, maximum, minimum, select
from tilesat.solver.model import CONVENTION, INT32, KERNEL, Model

_MOST_BLOCK_TILES = 4096
_STOCK_COLUMNS, _LEAST_STOCK_ROWS = 256, 64  # of a block of the stock operator, which does not know the split either


def grouped_matmul(p: GroupedProblem, chip: Chip) -> Model:
    """Ascend C's GroupedMatmul: each group of A's rows is multiplied by a B of its own, as by the experts of a layer.

    The router decides the rows of each group on the device, after the host has chosen the tiling. So one tiling serves
    all groups, and no rule reads `group_rows`: a legal tiling is legal for every split of the m rows.

    A *block* is one row of tiles, baseM x singleCoreN, over all of K. The blocks of each group go round the cores, and
    the next group goes on at the next core. Empty groups are skipped. The buffers of the cube are those of `matmul`
    with `kernel=waves`. A resident A is loaded again for each block. On the A2, `ubCalSize` sets the bytes in UB. On
    the 950, UB is used as in `matmul`. `blocks_m` counts the rows of blocks under the worst split, and `row_blocks`
    those under the given one.

    The *cost* does depend on the split. With few rows a group, the best tiling for an even split can be slow for
    another. The rule set `uneven` allows for that; use it for decode.

    The rules were read from the vendor's source, whose tests hold no tiling to compare with. Three parts of the cost
    are inferred. A short block costs only its real rows. The B of each group that has rows is read once from memory.
    The busiest core gets the longest block, and then blocks of the mean length.
    """
    model = Model("grouped-matmul")
    scales.check_chip(p, chip)
    _fields(model, p, chip)
    l0_buffers(model, p, chip)
    residency.l1_buffers(model, p, chip)
    if cube_takes_columns(p, chip):
        scales.column_buffers(model, p, chip)
    scales.add_scales(model, p, chip)
    add_vector_stage(model, p, chip)
    cube_rules(model, p, chip)
    residency.stream_rules(model, p, may_have_more=is_950(chip))
    _block_rules(model)
    _conventions(model, p, chip)
    minimize_cycles(model, p, chip)
    model.field_type(INT32)
    model.show_fields(list(dict.fromkeys([*FIELDS, *model.fields])))
    if not chip.fixpipe:
        model.estimated = True
        model.notes.append(f"{chip.name} passes results through UB, which this model does not count.")
    return model


def _fields(model: Model, p: GroupedProblem, chip: Chip) -> None:
    """Adds the sizes, the fields, and the most blocks into which any split of the rows cuts the problem."""
    t = model.symbols
    for size in ("groups", "m", "n", "k"):
        model.size(size, getattr(p, size), symbolic=True)
    below = tile_choices(p, chip) | residency.resident_choices(p, chip) | {"stepM": 1, "stepN": 1}
    del below["iterateOrder"]
    declare(model, {name: below.pop(name) for name in ("baseM", "baseN")})
    widths = range(1, min(ceil_div(p.n, FRACTAL), _MOST_BLOCK_TILES) + 1)
    tiles = model.choose("tilesN", widths, "tiles in a block", hidden=True)
    block: Choices = {"singleCoreM": t.baseM, "singleCoreN": tiles * t.baseN, "singleCoreK": t.k}
    declare(model, block | below | {"iterateOrder": select(Expr.named("singleCoreN") > t.baseN, 1, 0)})
    model.define("block_m", minimum(t.singleCoreM, cube_rows(p)))
    model.define("block_n", minimum(t.singleCoreN, t.n))
    model.define("block_k", t.k)
    # The worst split ends each group in a block of one row. `maximum` shows `prove` that there is always a block.
    short_blocks = minimum(t.groups, t.m)
    model.define("blocks_m", maximum(short_blocks + (cube_rows(p) - short_blocks) // t.block_m, 1))
    model.define("blocks_n", ceil_div(t.n, t.block_n))
    model.define("blocks_k", 1)
    model.define("k_tiles", ceil_div(t.k, t.baseK))
    model.define("most_items", t.blocks_m * t.blocks_n)
    declare(model, {"usedCoreNum": minimum(chip.cube_cores, t.most_items)})


def _block_rules(model: Model) -> None:
    t = model.symbols
    model.require("whole-k", t.singleCoreK >= t.k, KERNEL, "this kernel does not split K")
    model.require("block-rows", t.singleCoreM == t.baseM, KERNEL, "a block is one row of tiles")
    is_whole = divides(t.baseN, t.singleCoreN) | (t.singleCoreN >= t.n)
    model.require("block-columns", is_whole, KERNEL, "a block is whole tiles wide, or covers all of N")
    model.require("one-step", (t.stepM == 1) & (t.stepN == 1), KERNEL, "an L1 buffer has one tile along M and N")


def _conventions(model: Model, p: GroupedProblem, chip: Chip) -> None:
    t = model.symbols
    extents = [(t.baseM, cube_rows(p), FRACTAL), (t.baseN, t.n, FRACTAL), (t.baseK, t.k, k_unit(p, chip))]
    fits = [base <= align_up(size, unit) for base, size, unit in extents] + [t.singleCoreN <= align_up(t.n, t.baseN)]
    model.require("base-fits", all_of(fits), CONVENTION, "a tile and a block are no larger than the problem")
    steps = all_of(side.k_step <= t.k_tiles for side in residency.streamed(p))
    model.require("step-fits", steps, CONVENTION, "an L1 buffer is no larger than its block")
    has_work = t.usedCoreNum <= t.most_items
    model.require("no-idle-core", has_work, CONVENTION, "some split of the rows gives work to every core that starts")
    # The cost clips each field to these same limits, so they never cut off a cheaper tiling.
    model.rule_set("default", adds=["base-fits", "step-fits", "no-idle-core"])
    is_narrow = t.singleCoreN <= _STOCK_COLUMNS
    model.require("narrow-block", is_narrow, CONVENTION, "a few groups with rows still give work to many cores")
    is_tall = t.baseM >= minimum(cube_rows(p), _LEAST_STOCK_ROWS)
    model.require("tall-tile", is_tall, CONVENTION, "a popular group does not read its B again for every few rows")
    model.rule_set("uneven", adds=["base-fits", "step-fits", "no-idle-core", "narrow-block", "tall-tile"])


def _regime(p: GroupedProblem) -> str:
    inputs = f"{p.dtype} x {p.b_type} {p.dequant}" if p.is_weight_only else p.dtype
    return inputs if p.out_dtype == p.dtype else f"{inputs} to {p.out_dtype}"


def _work(p: GroupedProblem) -> Work:
    return Work(p.terms * p.m * p.n * p.k, p.cube_type, 8 * sum(tensor_bytes(p).values()))


OPERATOR = Operator(
    "grouped-matmul",
    grouped_matmul,
    GroupedProblem,
    example={"groups": 8, "m": 4096, "n": 4096, "k": 7168},
    variants=[
        {"bias": True},
        {"resident": "a", "k": 2048},
        {"dtype": "int8", "out_dtype": "bfloat16", "scale_a": "token", "scale_b": "channel"},
        {"dtype_b": "int8", "scale_b": "channel"},
        {"dtype_b": "int8", "scale_b": "group", "dequant": "expand"},
    ],
    dialect=DIALECT,
    work=_work,
    baseline=stock_baseline,
    regime=_regime,
)
