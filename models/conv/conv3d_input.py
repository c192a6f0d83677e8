"""The input gradient's kernel, which the transposed convolution runs too."""

from tilesat.models.ascend.units import BLOCK_BYTES, FRACTAL_BYTES
from tilesat.models.conv import gradient
from tilesat.models.conv.geometry import Geometry, rows_touched, usable_part
from tilesat.models.conv.gradient import L0_COPIES, MAX_START, Gemm, every_core_works
from tilesat.models.conv.gradient_cost import Traffic, minimize_cycles
from tilesat.schemas.base import MAX_SIZE
from tilesat.schemas.chips import Chip
from tilesat.schemas.problems.conv import Conv3dInputProblem
from tilesat.solver.expr.expression import Value, align_up, all_of, any_of, ceil_div, divides, implies, minimum, select
from tilesat.solver.model import CONVENTION, HARDWARE, KERNEL, Model, Symbols


def input_gradient(name: str, p: Conv3dInputProblem, chip: Chip) -> Model:
    g, chip = Geometry.of(p, for_filter=False), usable_part(chip, p)
    model = gradient.new_model(name, chip)
    gradient.declare_fields(model, chip, _choices(g, chip))
    t = model.symbols
    gemm = _split(model, g, t)
    _buffers(model, g, chip, t)
    gradient.require_shared(model, chip, t, g.groups, g.kk)
    _rules(model, g, t)
    _vendor_conventions(model, g, chip, t, gemm)
    _own_conventions(model, g, t, gemm)
    gradient.declare_rule_sets(model, own=["tile-near-core", "k-near-core"], host_edit="k-l0-host")
    minimize_cycles(model, p, chip, t, gemm, _traffic(model, g, t, gemm), for_filter=False)
    return model


def _choices(g: Geometry, chip: Chip) -> gradient.Choices:
    """Past its limit a field can shrink at no cost, for the reasons given in `_own_conventions`."""
    blocks = align_up(g.co1, g.pair)
    step = min(2 * g.pair * blocks, MAX_SIZE)
    # To complete an odd k_al1 in float32, `verify` needs twice that k_bl1, which may be any that fits L1.
    b_step = max(step, 2 * (chip.l1 // (g.kk * FRACTAL_BYTES))) if g.pair == 2 else step
    return {
        "m_l0": (ceil_div(g.h.size * g.w.size, 16) + ceil_div(g.w.size, 16) - 1, "pixels of dx in a tile, in sixteens"),
        "k_l0": (blocks * g.kk, "depth of a tile, in blocks of c0: one tap of one channel block of dy each"),
        "n_l0": (ceil_div(g.ci1, g.pair), "channels of dx in a tile, in sixteens"),
        "m_al1": (1, "tiles along M in one L1 buffer of A"),
        "n_bl1": (1, "tiles along N in one L1 buffer of B"),
        "k_al1": (step, "channel blocks of dy in one L1 buffer of A"),
        "k_bl1": (b_step, "channel blocks of dy that one L1 buffer of B has the filter for"),
        "batch_dim": (g.batch, "cores along the batch"),
        "d_dim": (g.d.size, "cores along the depth of dx"),
        "group_dim": (g.groups, "cores along the merged groups"),
        "m_dim": (g.h.size, "cores along the rows of dx"),
        "n_dim": (g.ci1, "cores along the channel blocks of dx"),
        "k_dim": (1, "cores along K"),
    }


def _split(model: Model, g: Geometry, t: Symbols) -> Gemm:
    model.define("core_batch", ceil_div(g.batch, t.batch_dim))
    model.define("core_depth", ceil_div(g.d.size, t.d_dim))
    model.define("core_groups", ceil_div(g.groups, t.group_dim))
    rows = model.define("core_rows", ceil_div(g.h.size, t.m_dim))
    blocks = model.define("core_blocks", ceil_div(g.ci1, t.n_dim))
    return gradient.define_gemm(model, t, ceil_div(rows * g.w.size, 16), g.co1 * g.kk, ceil_div(blocks, g.pair))


def _transposing_room(g: Geometry) -> int:
    return int(g.pair == 2 and g.kk > 1)


def _buffers(model: Model, g: Geometry, chip: Chip, t: Symbols) -> None:
    stuffed_rows, row_bytes = (g.h.out - 1) * g.h.stride + 1, g.w.out * g.w.stride * BLOCK_BYTES
    rows = model.define("rows_a", minimum(rows_touched(16 * t.m_l0, g.w.size) - 1 + g.h.window, stuffed_rows))
    in_l1 = {
        "A: rows of dy with their halo": rows * row_bytes * t.k_al1,
        "B: filter": t.n_l0 * g.kk * align_up(t.k_bl1, g.pair) * FRACTAL_BYTES,
    }
    gradient.add_buffers(model, chip, t, in_l1, _transposing_room(g))
    gradient.note_halo(model, chip, "the zero-stuffed dy", min(g.h.window, stuffed_rows), row_bytes)


def _rules(model: Model, g: Geometry, t: Symbols) -> None:
    why = "a windowed load has 16 bits for its start along K"
    model.require("load3d-k", t.k_al1 * g.kk * g.c0 <= MAX_START, HARDWARE, why)
    axes = (g.batch, t.batch_dim), (g.d.size, t.d_dim), (g.ci1, t.n_dim)
    why = "a core without a sample, a plane or a channel block would wrap an unsigned remainder (inferred)"
    model.require("no-idle", all_of(every_core_works(*axis) for axis in axes), KERNEL, why)
    model.require("unit-step", (t.m_al1 == 1) & (t.n_bl1 == 1), KERNEL, "L1 holds one tile along M and one along N")
    model.require("no-k-split", t.k_dim == 1, KERNEL, "every core sums over all of K (inferred)")
    whole = any_of([divides(t.k_l0, g.kk), divides(g.kk, t.k_l0)])
    model.require("k-window", whole, KERNEL, "a tile takes whole windows, or an equal part of one")
    in_pairs = any_of([t.db_bl1 == 1, g.co1 % 2 == 1, all_of([g.kk == 1, t.k_l0 == 1])])
    paired = implies(all_of([g.pair == 2, in_pairs]), divides(2, t.k_bl1))
    model.require("fp32-pair", paired, KERNEL, "these paths transpose a float32 filter two channel blocks at a time")


def _vendor_conventions(model: Model, g: Geometry, chip: Chip, t: Symbols, gemm: Gemm) -> None:
    gradient.suggest_shared(model, chip, t, gemm)
    inside = (t.k_al1 <= g.co1) & (t.k_bl1 <= align_up(g.co1, g.pair))
    model.require("k-in-core", inside, CONVENTION, "no L1 buffer passes the end of K")
    # Fewer cores would take the same shares, at the same cost.
    model.require("dims-in-range", every_core_works(g.h.size, t.m_dim), CONVENTION, "every core has a row")
    extents = g.batch, g.d.size, g.groups, g.h.size, g.ci1
    gradient.suggest_core_use(model, chip, 60, [gradient.busy_counts(extent, chip) for extent in extents])
    host_k: Value = 1
    for k in sorted({g.h.kernel, g.w.kernel, g.kk}):
        tiles = (t.m_l0 * k, chip.l0a), (t.n_l0 * (k + _transposing_room(g)), chip.l0b)
        host_k = select(all_of(size <= room // (L0_COPIES * FRACTAL_BYTES) for size, room in tiles), k, host_k)
    why = "the vendor's host code replaces k_l0 by the first of Kh*Kw, max(Kh, Kw), min(Kh, Kw) and 1 that fits L0"
    model.require("k-l0-host", t.k_l0 == model.define("host_k_l0", host_k), CONVENTION, why)


def _own_conventions(model: Model, g: Geometry, t: Symbols, gemm: Gemm) -> None:
    """A field past these limits can shrink to them: it then loops as often, and needs no more of any memory."""
    # A tile that ends on a row's end needs one row less than a slightly shorter one, so it may pass the share.
    near = (t.m_l0 < gemm.m + ceil_div(g.w.size, 16)) & (t.n_l0 <= gemm.n)
    model.require("tile-near-core", near, CONVENTION, "a tile passes a core's share only along M, by less than a row")
    # Steps along K shrink to the first multiple of the next smaller step, or of a pair of them, that covers K.
    limits = [
        t.k_l0 <= align_up(g.co1, g.pair) * g.kk,
        t.k_al1 < g.co1 + t.k_bl1,
        t.k_bl1 < g.co1 + g.pair * t.k_al1,
        minimum(t.k_al1, t.k_bl1) < g.co1 + g.pair * ceil_div(t.k_l0, g.kk),
    ]
    why = "a step passes the end of K only as far as the steps that must divide it force it to"
    model.require("k-near-core", all_of(limits), CONVENTION, why)


def _traffic(model: Model, g: Geometry, t: Symbols, gemm: Gemm) -> Traffic:
    f = model.names
    tiles, b_once = gemm.tiles_m * gemm.tiles_n, gemm.n * gemm.k * FRACTAL_BYTES
    stays = model.define("b_stays", all_of([g.d.kernel == 1, t.db_bl1 == 1, t.k_bl1 >= g.co1, gemm.tiles_n == 1]))
    return Traffic(
        outputs=f["core_batch"] * f["core_groups"] * f["core_depth"],
        taps=ceil_div(g.d.kernel, g.d.stride) if g.d.dilation == 1 else g.d.kernel,
        a_bytes=tiles * ceil_div(f["rows_a"], g.h.stride) * g.w.out * g.co1 * BLOCK_BYTES,  # stuffed zeros are not read
        a_loads=tiles * ceil_div(g.co1, t.k_al1),
        b_bytes=select(stays, 0, gemm.tiles_m * b_once),
        b_loads=select(stays, 0, tiles * ceil_div(g.co1, t.k_bl1)),
        kept_bytes=select(stays, f["core_batch"] * f["core_groups"] * b_once, 0),
    )
