"""The cost of a CATLASS GEMM's tiling, in cycles of the busiest core."""

from tilesat.models.ascend.costs import Busy, Costs, Transfer, in_step, overlap, waves
from tilesat.models.ascend.units import BLOCK_BYTES, FRACTAL, LINE_BYTES, per_block
from tilesat.models.catlass.fields import DEALT_WAVES, USUAL_OFFSET, may_be_dealt, usual_stages
from tilesat.schemas.chips import Chip
from tilesat.schemas.dtypes import DataType
from tilesat.schemas.problems.catlass import CatlassProblem
from tilesat.solver.expr.expression import Value, align_up, ceil_div, divides, maximum, minimum, negate, select
from tilesat.solver.model import Model, Symbols


def minimize_cycles(model: Model, p: CatlassProblem, chip: Chip, t: Symbols) -> None:
    """Each task loads its rows of A and columns of B, feeds them to the cube, and stores one tile of C."""
    costs = Costs(model, chip)
    tile_rows = model.define("tile_rows", ceil_div(t.m, t.l1_m))
    tile_cols = model.define("tile_cols", ceil_div(t.n, t.l1_n))
    tasks = model.define("waves", waves(tile_rows * tile_cols, chip.cube_cores))
    rows = model.define("rows", minimum(t.l1_m, align_up(t.m, FRACTAL)))
    cols = model.define("cols", minimum(t.l1_n, align_up(t.n, FRACTAL)))
    chunks = model.define("chunks", ceil_div(t.k, t.l1_k))

    load_a, load_b, all_loads = _loads(costs, p, t, tasks, chunks)
    feed, cube = _arithmetic(costs, p, t, rows, cols)
    store = _store(costs, p, t, rows * cols, chunks)
    compute = in_step(feed, cube, is_double_buffered=(t.l0a >= 2) & (t.l0b >= 2))
    task = overlap(compute, [load_a, load_b, store])

    m, n, k = (model.sizes[name] for name in "mnk")
    tensors = {"activations": m * k * p.dtype_a.bits // 8, "weights": n * k * p.dtype_b.bits // 8}
    memory_bytes = costs.memory_bytes(p.cache, **tensors, outputs=m * n * _result_bits(p) // 8)
    all_loads += _shared_misses(costs, p, t, min(tensors["weights"], memory_bytes))
    terms = {
        "cube": tasks * cube,
        "load-l0": tasks * feed,
        "load-l1": all_loads + costs.misses(memory_bytes),
        "store": tasks * store.cycles,
    }
    converted = sum(layout in ("row", "column") for layout in (p.layout_a, p.layout_b))
    costs.minimize(
        Busy(tasks * task.compute, all_loads + tasks * store.cycles),
        cores=minimum(tile_rows * tile_cols, chip.cube_cores),
        memory_bytes=memory_bytes,
        once={"overhead": costs.launch(converted_inputs=converted)},
        terms=terms,
        ties=_preferences(model, p, t),
    )


def _loads(
    costs: Costs, p: CatlassProblem, t: Symbols, tasks: Value, chunks: Value
) -> tuple[Transfer, Transfer, Value]:
    """One full task's loads of A and of B, and the cycles of all loads of the busiest core."""
    model = costs.model

    def weight(dtype: DataType, extents: tuple[Value, Value] | None) -> Value:
        """An element's bits times its price. A copy stops with the block that holds the end of the matrix."""
        if extents is None:
            return dtype.bits * costs.read_percent(None)
        tile, size = extents
        run = ceil_div(minimum(tile, align_up(size, per_block(dtype))) * dtype.bits, 8)
        return dtype.bits * costs.read_percent(run)

    def load(weighted: Value, loads: Value, is_double_buffered: Value) -> Transfer:
        return costs.load(ceil_div(t.k, 8), weighted, loads=loads, is_double_buffered=is_double_buffered)

    along_m, along_n, along_k = (t.l1_m, t.m), (t.l1_n, t.n), (t.l1_k, t.k)
    per_row = model.define("per_row", weight(p.dtype_a, {"row": along_k, "column": along_m}.get(p.layout_a)))
    per_col = model.define("per_col", weight(p.dtype_b, {"row": along_n, "column": along_k}.get(p.layout_b)))
    a = load(per_row * minimum(t.l1_m, t.m), chunks, t.l1a >= usual_stages(p)["l1a"])
    b = load(per_col * minimum(t.l1_n, t.n), chunks, t.l1b >= 2)
    in_all = tasks * (a.cycles + b.cycles)
    if may_be_dealt(model, p, costs.chip):
        busiest = _busiest_load(model, t, costs.chip.cube_cores, per_row, per_col)
        dealt = load(busiest, 2 * tasks * chunks, a.is_double_buffered & b.is_double_buffered).cycles
        in_all = select(tasks <= DEALT_WAVES, minimum(dealt, in_all), in_all)
    return a, b, in_all


def _shared_misses(costs: Costs, p: CatlassProblem, t: Symbols, cold_bytes: int) -> Value:
    """Where tiles of a row-major B straddle lines, two cores wait for each such line to come from memory."""
    if p.layout_b != "row" or not cold_bytes:
        return 0
    run = ceil_div(t.l1_n * p.dtype_b.bits, 8)
    is_even = divides(LINE_BYTES, run) | divides(run, LINE_BYTES) | (t.l1_n >= t.n)
    return select(is_even, 0, costs.misses(cold_bytes) * LINE_BYTES // maximum(run, LINE_BYTES))


def _arithmetic(costs: Costs, p: CatlassProblem, t: Symbols, rows: Value, cols: Value) -> tuple[Value, Value]:
    """The cycles of one task to feed L0, and to multiply."""
    dtype = max(p.dtype_a, p.dtype_b, key=lambda own: own.bits)
    depth = ceil_div(t.k, per_block(dtype))
    down, across = (ceil_div(rows, t.l0_m), ceil_div(cols, t.l0_n)) if p.policy == "single-core-splitk" else (1, 1)
    # An L0 tile does not span two L1 tiles.
    k_steps = maximum(ceil_div(t.k, t.l0_k), t.k // t.l1_k * ceil_div(t.l1_k, t.l0_k))
    instructions = costs.model.define("instructions", down * across * k_steps)
    feed = costs.feed(across * rows * depth * BLOCK_BYTES, down * cols * depth * BLOCK_BYTES, instructions)
    return feed, costs.multiply(ceil_div(rows, FRACTAL) * ceil_div(cols, FRACTAL) * depth, instructions, dtype)


def _result_bits(p: CatlassProblem) -> int:
    """The problem has no type for C, so it is the one that `matmul` would take."""
    return 32 if p.dtype_a.is_integer or p.dtype_a.bits == 32 else 16


def _store(costs: Costs, p: CatlassProblem, t: Symbols, elements: Value, chunks: Value) -> Transfer:
    """A kernel that splits K adds each chunk's float32 result into global memory."""
    adds = p.policy == "single-core-splitk"
    bits = 32 if adds else _result_bits(p)
    run = minimum(t.l0_n, align_up(t.n, FRACTAL)) * bits // 8
    percent = costs.write_percent(run, row=None if adds else costs.model.sizes["n"] * bits // 8, adds=adds)
    written = elements * bits * (chunks if adds else 1)
    return costs.store(written, percent, is_double_buffered=(t.l0c >= 2) | (t.unit_flag == 1))


def _preferences(model: Model, p: CatlassProblem, t: Symbols) -> list[Value]:
    """Of equal tilings, the one nearest to CATLASS's own examples wins."""
    unusual = sum(model.names[name] != count for name, count in usual_stages(p).items())
    unusual += (t.swizzle_offset != USUAL_OFFSET) + (t.swizzle_direction != (t.m <= t.n))
    return [unusual, t.l1_k % t.l0_k != 0, negate(t.unit_flag)]


def _busiest_load(model: Model, t: Symbols, cores: int, per_row: Value, per_col: Value) -> Value:
    """Task j runs on core j % cores, and the swizzle says which tile it is."""
    tile_rows, tile_cols = model.names["tile_rows"], model.names["tile_cols"]
    by_rows, offset = t.swizzle_direction == 0, maximum(t.swizzle_offset, 1)
    banded, across = select(by_rows, tile_rows, tile_cols), select(by_rows, tile_cols, tile_rows)
    full = per_row * minimum(t.l1_m, t.m), per_col * minimum(t.l1_n, t.n)
    edge = per_row * ((t.m - 1) % t.l1_m + 1), per_col * ((t.n - 1) % t.l1_n + 1)
    (full_banded, full_across), (edge_banded, edge_across) = (
        (select(by_rows, rows, cols), select(by_rows, cols, rows)) for rows, cols in (full, edge)
    )

    def task_load(task: int) -> Value:
        band, within = task // (offset * across), task % (offset * across)
        width = maximum(minimum(offset, banded - band * offset), 1)
        is_last_banded = band * offset + within % width == banded - 1
        is_last_across = within // width == select(band % 2, 0, across - 1)  # odd bands run backwards
        load = select(is_last_banded, edge_banded, full_banded) + select(is_last_across, edge_across, full_across)
        return select(task < tile_rows * tile_cols, load, 0)

    return maximum(*(sum(map(task_load, range(core, DEALT_WAVES * cores, cores))) for core in range(cores)))
