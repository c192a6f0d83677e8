"""The cost of a forward convolution, in cycles of the busiest core.

Each of its products is priced like a block of `matmul`, but with the image's own bytes on the way into L1. That is
inferred: no timings of known tilings are public.
"""

import math

from tilesat.core.operator import Work
from tilesat.models.ascend.costs import Costs, Transfer, in_step, overlap
from tilesat.models.ascend.units import BLOCK_BYTES, FRACTAL
from tilesat.models.ascend.work import convolution_work
from tilesat.models.conv.geometry import multiplied_type
from tilesat.schemas.chips import Chip
from tilesat.schemas.problems.conv import Axis
from tilesat.schemas.problems.conv_forward import ForwardProblem
from tilesat.solver.expr.expression import Value, ceil_div, maximum, minimum, select
from tilesat.solver.model import Model


def forward_work(p: ForwardProblem) -> Work:
    return convolution_work(p.x_shape, p.filter_shape, [axis.out for axis in p.axes], p.dtype)


def minimize_cycles(model: Model, p: ForwardProblem, chip: Chip) -> None:
    """Sets the cost: all products of the busiest core, the last store and the launch."""
    t, costs = model.symbols, Costs(model, chip)
    _count_loops(model)
    _count_work(model, chip)
    depth = model.define("k_fractals", t.K // p.c0)
    instructions = model.define("instructions", t.c_tiles * ceil_div(t.K, t.kL0))
    cube = costs.multiply(t.written // FRACTAL**2 * depth, instructions, multiplied_type(model, p))

    model.define("filter_bytes", t.products * t.block_n * depth * BLOCK_BYTES)
    fed_a, fed_b = t.fed_pixels * depth * BLOCK_BYTES, t.fed_channels * depth * BLOCK_BYTES
    feed = costs.feed(fed_a, select(t.bl1BypassFlag == 1, 0, fed_b), instructions)
    compute = in_step(feed, cube, is_double_buffered=(t.dA0 == 2) & (t.dB0 == 2))

    load_a, load_b = _load_image(costs, p), _load_filter(costs)
    result_bits, percent = _result_bytes(p) * 8, costs.write_percent(None)
    store = costs.store(t.written * result_bits, percent, is_double_buffered=t.dC0 == 2)
    last_m = minimum(t.innerBatch, t.block_batch) * minimum(t.hoL0, t.block_rows) * minimum(t.mL0, t.block_m)
    last = costs.store(last_m * minimum(t.nL0, t.block_n) * result_bits, percent, is_double_buffered=True)

    memory_bytes = costs.memory_bytes(p.cache, **_tensor_bytes(p))
    loads = load_a.cycles + load_b.cycles + costs.misses(memory_bytes)
    costs.minimize(
        overlap(compute, [load_a, load_b, store]),
        cores=t.used_cores,
        memory_bytes=memory_bytes,
        once={"drain": select(t.dC0 == 2, last.cycles, 0), "overhead": costs.launch()},
        terms={"cube": cube, "load-l0": feed, "load-l1": loads, "store": store.cycles},
    )


def _count_loops(model: Model) -> None:
    """A core makes `planes` planes of its block, in `products` products of one or more images each."""
    t = model.symbols
    repeats = model.define("repeats", ceil_div(t.Do, t.doDim) * ceil_div(t.G, t.groupDim))
    model.define("planes", repeats * t.block_batch)
    model.define("products", repeats * ceil_div(t.block_batch, t.innerBatch))
    model.define("row_tiles", ceil_div(t.block_rows, t.hoL0))
    model.define("m_tiles", t.row_tiles * ceil_div(t.block_m, t.mL0))
    model.define("n_tiles", ceil_div(t.block_n, t.nL0))
    rows = ceil_div(t.block_rows, t.row_tiles)  # each tile's pixels are padded, as if the tiles were evened out
    in_whole_tiles = t.block_rows // rows * ceil_div(rows * t.block_m, FRACTAL)
    model.define("m_fractals", maximum(in_whole_tiles, ceil_div(t.block_rows * t.block_m, FRACTAL)))
    model.define("row_buffers", ceil_div(t.block_rows, t.hoL1))
    model.define("m_buffers", ceil_div(t.block_m, t.mAL1))
    model.define("image_buffers", t.row_buffers * t.m_buffers)
    model.define("filter_buffers", ceil_div(t.block_n, select(t.bl1BypassFlag == 1, t.nL0, maximum(t.nBL1, 1))))


def _count_work(model: Model, chip: Chip) -> None:
    """What the busiest core writes, and what it moves into L0 along all of K."""
    t = model.symbols
    share = model.define("share", even_share(model, chip))
    pixels, tile_pixels = t.planes * t.m_fractals * FRACTAL, t.innerBatch * t.hoL0 * t.mL0
    model.define("written", maximum(pixels * t.block_n, share))
    model.define("c_tiles", maximum(t.products * t.m_tiles * t.n_tiles, share // (tile_pixels * t.nL0)))
    model.define("fed_pixels", maximum(t.n_tiles * pixels, share // t.nL0))
    model.define("fed_channels", maximum(t.m_tiles * t.products * t.block_n, share // tile_pixels))


def even_share(model: Model, chip: Chip) -> Value:
    """The fewest outputs that the busiest core makes.

    This bound changes no legal tiling's cost. It lets a search drop a tile while the cores' grid is still open.
    """
    t = model.symbols
    return ceil_div(t.batch * t.Do * t.Ho * t.Wo * t.G * t.N1 * FRACTAL, chip.cube_cores)


def _load_image(costs: Costs, p: ForwardProblem) -> Transfer:
    """A buffer that lacks part of K is loaded again for each tile along N."""
    model, t, (_, h, w) = costs.model, costs.model.symbols, p.axes
    stays = (t.iterateMNOrder == 1) | (t.image_buffers == 1)
    reads = model.define("image_reads", select(t.kAL1 < t.K, t.n_tiles, select(stays, 1, t.filter_buffers)))
    whole_rows = minimum((t.block_m - 1) // t.Wo * h.stride + t.m_buffers * h.window, t.m_buffers * t.H) * t.W
    rectangles = _with_halos(t.block_rows, t.row_buffers, h, t.H) * _with_halos(t.block_m, t.m_buffers, w, t.W)
    pixels = model.define("pixels_read", select(t.hw_mode == 1, rectangles, whole_rows))
    size = reads * t.planes * t.slices * pixels * t.pixel_bytes
    loads = reads * t.products * t.image_buffers * ceil_div(t.K, t.kAL1)
    return costs.load(size, costs.read_percent(None), loads=loads, is_double_buffered=t.dA1 == 2)


def _with_halos(outputs: Value, buffers: Value, axis: Axis, size: Value) -> Value:
    """The rows or columns that are read for so many outputs, if each buffer brings a halo of its own."""
    return minimum(outputs * axis.stride + buffers * max(axis.window - axis.stride, 0), buffers * size)


def _load_filter(costs: Costs) -> Transfer:
    """A bypassed filter is loaded one tile at a time, and L0B's second copy hides that."""
    model, t = costs.model, costs.model.symbols
    is_bypassed = t.bl1BypassFlag == 1
    stays = (t.iterateMNOrder == 0) | (t.filter_buffers == 1)
    reads = model.define("filter_reads", select(t.kBL1 < t.K, t.m_tiles, select(stays, 1, t.image_buffers)))
    loads = reads * t.products * t.filter_buffers * ceil_div(t.K, maximum(t.kBL1, t.kL0))
    is_doubled = select(is_bypassed, t.dB0, t.dB1) == 2
    return costs.load(reads * t.filter_bytes, costs.read_percent(None), loads=loads, is_double_buffered=is_doubled)


def _result_bytes(p: ForwardProblem) -> int:
    """The result of 8-bit inputs is taken to have 16 bits."""
    return max(p.dtype.bytes, 2)


def _tensor_bytes(p: ForwardProblem) -> dict[str, int]:
    return {
        "activations": math.prod(p.x_shape) * p.dtype.bytes,
        "weights": math.prod(p.filter_shape) * p.dtype.bytes,
        "outputs": p.x_shape[0] * p.filter_shape[0] * math.prod(axis.out for axis in p.axes) * _result_bytes(p),
    }
