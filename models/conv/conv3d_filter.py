"""The filter gradient of a 3D convolution."""

from tilesat.core.operator import Operator
from tilesat.models.ascend.units import BLOCK_BYTES, FRACTAL_BYTES
from tilesat.models.conv import gradient
from tilesat.models.conv.dialect import DIALECT
from tilesat.models.conv.geometry import Geometry, conv3d_work, rows_touched, usable_part
from tilesat.models.conv.gradient import MAX_START, Gemm, every_core_works
from tilesat.models.conv.gradient_cost import Traffic, minimize_cycles
from tilesat.schemas.base import MAX_SIZE
from tilesat.schemas.chips import Chip
from tilesat.schemas.problems.conv import Conv3dProblem
from tilesat.solver.expr.expression import (
    Value,
    align_up,
    all_of,
    any_of,
    ceil_div,
    divides,
    gcd,
    implies,
    minimum,
    select,
)
from tilesat.solver.model import CONVENTION, HARDWARE, KERNEL, Model, Symbols

NAME = "conv3d-backprop-filter"


def conv3d_backprop_filter(p: Conv3dProblem, chip: Chip) -> Model:
    """The filter gradient of a 3D convolution (Conv3DBackpropFilterV2): dw, in float32, from x and dy.

    The problem is the forward convolution. Each plane of dy is a *slice*, and its matrix product is added atomically
    into dw: M runs over the channels of dy, N over the channels of x and the filter's taps, and K over the pixels of
    dy. A is dy, transposed. B is x; L1 holds whole rows of it with their halo, in whole channel blocks. A block holds
    c0 channels: 16, or 8 in float32. The cost is not calibrated.
    """
    g, chip = Geometry.of(p, for_filter=True), usable_part(chip, p)
    model = gradient.new_model(NAME, chip)
    gradient.declare_fields(model, chip, _choices(g, chip))
    t = model.symbols
    gemm = _split(model, g, t)
    _buffers(model, g, chip, t)
    gradient.require_shared(model, chip, t, g.groups, 1)
    _rules(model, g, t, gemm)
    _vendor_conventions(model, g, chip, t, gemm)
    _own_conventions(model, g, t, gemm)
    gradient.declare_rule_sets(model, own=["no-spare-core", "tile-near-core", "k-near-core"], host_edit="db-useful")
    minimize_cycles(model, p, chip, t, gemm, _traffic(model, t, gemm), for_filter=True)
    return model


def _folds_depth(g: Geometry) -> bool:
    """Whether the depth taps count as further channel blocks along N, instead of as a loop around the product."""
    return g.groups == 1 and g.d.dilation == 1


def _choices(g: Geometry, chip: Chip) -> gradient.Choices:
    """Past its limit a field can shrink at no cost, for the reasons given in `_own_conventions`."""
    m, k, row = g.co1 // g.pair, align_up(ceil_div(g.h.out * g.w.out, g.c0), g.pair), ceil_div(g.w.out, g.c0)
    n = ceil_div(g.ci1 * (g.d.kernel if _folds_depth(g) else 1), g.pair) * g.kk
    # To complete one step, `verify` may have to repeat it for the other, and A's may be any that fits L1.
    step = min(max(2 * (k + row), chip.l1 // FRACTAL_BYTES), MAX_SIZE)
    return {
        "m_l0": (m, "channels of dy in a tile, in sixteens"),
        "k_l0": (k + row - 1, "pixels of dy in a tile, in units of c0"),
        "n_l0": (n, "columns of a tile, in sixteens; a column is one tap of one channel of x"),
        "m_al1": (m, "tiles along M in one L1 buffer of A"),
        "n_bl1": (min(n + 2 * g.kk - 1, MAX_START // 16), "tiles along N in one L1 buffer of B"),
        "k_al1": (step, "pixels of dy in one L1 buffer of A, in units of c0"),
        "k_bl1": (step, "pixels of dy that one L1 buffer of B has the windows for, in units of c0"),
        "batch_dim": (g.batch, "cores along the batch"),
        "d_dim": (g.d.out, "cores along the depth of dy"),
        "group_dim": (g.groups, "cores along the merged groups"),
        "m_dim": (g.co1, "cores along the channel blocks of dy"),
        "n_dim": (g.ci1 * g.d.kernel, "cores along the channel blocks of x and the depth taps together"),
        "k_dim": (g.h.out, "cores along the rows of dy"),
    }


def _split(model: Model, g: Geometry, t: Symbols) -> Gemm:
    model.define("core_slices", ceil_div(g.batch, t.batch_dim) * ceil_div(g.d.out, t.d_dim))
    model.define("core_groups", ceil_div(g.groups, t.group_dim))
    folded = _folds_depth(g)
    tap_dim = model.define("tap_dim", 1 if folded else gcd(t.n_dim, g.d.kernel))
    model.define("core_taps", 1 if folded else g.d.kernel // tap_dim)
    in_all = model.define("blocks", g.ci1 * g.d.kernel if folded else g.ci1)
    blocks = model.define("core_blocks", ceil_div(in_all * tap_dim, t.n_dim))
    rows = model.define("core_rows", ceil_div(g.h.out, t.k_dim))
    m, k = ceil_div(g.co1 // g.pair, t.m_dim), ceil_div(rows * g.w.out, g.c0)
    return gradient.define_gemm(model, t, m, k, ceil_div(blocks * g.kk, g.pair))


def _blocks_touched(taps: Value, kk: int) -> Value:
    """The channel blocks to reserve for a run of taps, when each block has `kk` of them."""
    if_short = select(divides(taps, kk), 0, 1)
    if_long = select(divides(kk, taps), 0, select(divides(kk, 2 * taps), 1, 2))
    return ceil_div(taps, kk) + select(taps < kk, if_short, if_long)


def _buffers(model: Model, g: Geometry, chip: Chip, t: Symbols) -> None:
    reach = (rows_touched(g.c0 * t.k_bl1, g.w.out) - 1) * g.h.stride + g.h.window
    rows, row_bytes = model.define("rows_b", minimum(reach, g.h.size)), g.w.size * BLOCK_BYTES
    blocks = model.define("blocks_b", _blocks_touched(t.n_bl1 * t.n_l0 * g.pair, g.kk))
    in_l1 = {
        "A: dy": t.m_al1 * t.m_l0 * t.k_al1 * FRACTAL_BYTES,
        "B: rows of x with their halo": rows * row_bytes * blocks,
    }
    gradient.add_buffers(model, chip, t, in_l1)
    gradient.note_halo(model, chip, "x", min(g.h.window, g.h.size), row_bytes)


def _rules(model: Model, g: Geometry, t: Symbols, gemm: Gemm) -> None:
    why = "a windowed load has 16 bits for its start along N"
    model.require("load3d-k", 16 * t.n_bl1 * t.n_l0 <= MAX_START, HARDWARE, why)
    model.require("k-align", divides(g.pair, t.k_l0), HARDWARE, "dy is transposed 16 pixels at a time")
    model.require("d-divides", divides(t.d_dim, g.d.out), KERNEL, "cores take equal shares of the depth of dy")
    sides = (t.m_al1, t.db_al1 * t.k_al1), (t.n_bl1, t.db_bl1 * t.k_bl1)
    why = "an L1 buffer of several tiles needs the core's whole K in L1 (inferred for A)"
    model.require("step-resident", all_of(implies(step > 1, gemm.k <= held) for step, held in sides), KERNEL, why)


def _vendor_conventions(model: Model, g: Geometry, chip: Chip, t: Symbols, gemm: Gemm) -> None:
    gradient.suggest_shared(model, chip, t, gemm)
    steps = [step <= gemm.tiles_k * t.k_l0 for step in (t.k_al1, t.k_bl1)]
    inside = all_of([t.k_l0 <= align_up(gemm.k, g.pair), *steps])
    model.require("k-in-core", inside, CONVENTION, "no tile or L1 buffer passes the end of K")
    # One core for each element already gives the least share.
    axes = (t.batch_dim, g.batch), (t.m_dim, g.co1), (t.n_dim, g.ci1 * g.d.kernel), (t.k_dim, g.h.out)
    in_range = all_of(cores <= extent for cores, extent in axes)
    model.require("dims-in-range", in_range, CONVENTION, "no axis has more cores than elements")
    counts = [range(1, min(extent, chip.cube_cores) + 1) for _, extent in axes]
    depths = [cores for cores in range(1, chip.cube_cores + 1) if g.d.out % cores == 0]
    percent = 80 if g.batch * g.d.out >= chip.cube_cores else 0
    gradient.suggest_core_use(model, chip, percent, [*counts, depths, gradient.busy_counts(g.groups, chip)])
    useful = all_of(implies(db == 2, step < gemm.k) for db, step in ((t.db_al1, t.k_al1), (t.db_bl1, t.k_bl1)))
    why = "the vendor's host code switches off the second copy of a buffer that holds all of K"
    model.require("db-useful", useful, CONVENTION, why)
    even = all_of([divides(t.m_l0, gemm.m), divides(t.n_l0, gemm.n)])
    model.require("tile-divides", even, CONVENTION, "no tile is short along M or N")
    model.require("group-divides", divides(t.group_dim, g.groups), CONVENTION, "cores take equal shares of the groups")
    slices = model.names["core_slices"]
    aligned = any_of([t.d_dim == 1, divides(slices, g.d.out), divides(g.d.out, slices)])
    model.require("slices-aligned", aligned, CONVENTION, "a core takes whole samples, or an equal part of one")


def _own_conventions(model: Model, g: Geometry, t: Symbols, gemm: Gemm) -> None:
    """A field past these limits can shrink to them: it then loops as often, and needs no more of any memory."""
    axes = [(g.batch, t.batch_dim), (g.co1 // g.pair, t.m_dim), (g.h.out, t.k_dim)]
    axes += [(g.ci1 * g.d.kernel, t.n_dim)] if _folds_depth(g) else []
    why = "fewer cores could not take the same shares"
    model.require("no-spare-core", all_of(every_core_works(*axis) for axis in axes), CONVENTION, why)
    # A buffer that ends on a channel block's end needs up to two blocks less than a slightly narrower one.
    tiles = [
        t.m_l0 <= gemm.m,
        t.m_al1 <= gemm.tiles_m,
        t.n_l0 <= ceil_div(model.names["core_blocks"], g.pair) * g.kk,
        (t.n_bl1 - gemm.tiles_n) * t.n_l0 * g.pair < 2 * g.kk,
    ]
    why = "a tile or an L1 buffer passes a core's share only along N, and by less than two channel blocks"
    model.require("tile-near-core", all_of(tiles), CONVENTION, why)
    # And one that ends on a row's end needs one row less than a slightly shorter one.
    row = ceil_div(g.w.out, g.c0)
    steps = [
        t.k_l0 < align_up(gemm.k, g.pair) + row,
        t.k_al1 < gemm.k + t.k_bl1,
        t.k_bl1 < align_up(gemm.k, minimum(t.k_al1, gemm.tiles_k * t.k_l0)) + row,
    ]
    why = "a step passes the end of K by less than a row of dy, beyond what the steps that must divide it force"
    model.require("k-near-core", all_of(steps), CONVENTION, why)


def _traffic(model: Model, t: Symbols, gemm: Gemm) -> Traffic:
    f = model.names
    passes = model.define("b_passes", select(gemm.k <= t.db_bl1 * t.k_bl1, 1, gemm.tiles_m * t.n_bl1))
    b_loads = passes * ceil_div(gemm.tiles_n, t.n_bl1) * ceil_div(gemm.k, t.k_bl1)
    return Traffic(
        outputs=f["core_slices"] * f["core_groups"] * f["core_taps"],
        taps=1,
        a_bytes=gemm.tiles_n * gemm.m * gemm.k * FRACTAL_BYTES,
        a_loads=gemm.tiles_n * ceil_div(gemm.tiles_m, t.m_al1) * ceil_div(gemm.k, t.k_al1),
        b_bytes=b_loads * f["b_l1_bytes"],
        b_loads=b_loads,
    )


OPERATOR = Operator(
    NAME, conv3d_backprop_filter, Conv3dProblem, example=gradient.EXAMPLE, dialect=DIALECT, work=conv3d_work
)
