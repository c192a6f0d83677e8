"""The cost of a matmul tiling, in cycles of the busiest core. Short blocks count as full."""

from dataclasses import dataclass

from tilesat.models.cube._matmul_tiling import Tiling
from tilesat.schemas.chips import Chip
from tilesat.schemas.dtypes import DataType
from tilesat.schemas.matmul import MatmulProblem
from tilesat.solver.expr import Value, align_up, ceil_div, divides, maximum, minimum, select
from tilesat.solver.model import Model

# LAUNCH, ISSUE, LOAD and MIX are cycles. READ, SPLIT, WRITE and RELAY are percentages of the time at the chip's rate.
CONSTANTS = {"LAUNCH": 2200, "ISSUE": 300, "LOAD": 24, "READ": 92, "SPLIT": 29, "WRITE": 92, "MIX": 35000}
RELAY = 200  # one read and one write
_MEASURED_ARCH = 2201


@dataclass(frozen=True, eq=False)
class Side:
    """One input as a wave sees it. Every field is clipped to what the block can use."""

    extent: Value  # along M for A, along N for B
    base: Value
    step: Value
    k_step: Value
    doubled: Value
    k_is_contiguous: bool
    is_nz: bool

    @property
    def tiles(self) -> Value:
        return ceil_div(self.extent, self.base)

    @property
    def buffers(self) -> Value:
        return ceil_div(self.tiles, self.step)


def price(model: Model, p: MatmulProblem, chip: Chip, t: Tiling) -> None:
    c = {name: model.constant(name, value) for name, value in CONSTANTS.items()}
    a, b = _sides(p, t)
    cores = minimum(t.cores, t.items)
    rounds = ceil_div(t.items, cores)
    waves = model.define("waves", 1 if p.kernel == "k_parallel" else rounds)
    passes = model.define("passes", {"k_serial": t.blocks_k, "k_parallel": rounds}.get(p.kernel, 1))
    depth = model.define("depth", align_up(minimum(p.k, passes * t.block_k), t.c0))
    depth_bytes = depth // t.c0 * 32
    base_k = minimum(t.base_k, align_up(t.block_k, t.k_unit))

    def reads(own: Side, other: Side, stays: Value) -> Value:
        resident = select(stays | (own.buffers == 1), 1, other.buffers)
        return select(own.k_step < t.k_tiles, other.tiles, resident)

    def load(side: Side, times: Value) -> Value:
        run = (side.k_step * base_k if side.k_is_contiguous else side.step * side.base) * 32 // t.c0
        percent = c["READ"] + c["SPLIT"] * (1 if side.is_nz else _pieces(run))
        transfer = ceil_div(times * side.extent * depth_bytes * percent, 100 * chip.rate("l2_read"))
        return transfer + c["LOAD"] * times * side.buffers * passes * ceil_div(t.k_tiles, side.k_step)

    serial = p.kernel == "k_serial"
    load_a = model.define("load_a", load(a, 1 if serial else reads(a, b, t.order == 1)))
    load_b = model.define("load_b", load(b, a.buffers if serial else reads(b, a, t.order == 0)))
    fractals = (a.extent // 16) * (b.extent // 16) * (depth // t.c0)
    cube = model.define("cube", fractals * (2 if p.dtype == DataType.FLOAT32 else 1))
    # Half the listed L0 rates fits the timings better.
    feed_a = ceil_div(2 * b.tiles * a.extent * depth_bytes, chip.rate("l1_to_l0_a"))
    feed = model.define("load_l0", feed_a + ceil_div(2 * a.tiles * b.extent * depth_bytes, chip.rate("l1_to_l0_b")))
    issue = model.define("issue", c["ISSUE"] * a.tiles * b.tiles * passes * t.k_tiles)
    written = passes * a.extent * b.extent * (32 if p.kernel.startswith("k_") else p.out_dtype.bits)
    store = model.define("store", ceil_div(written * c["WRITE"], 800 * chip.rate("l2_write")))

    core = maximum(issue, select((t.db_a == 2) & (t.db_b == 2), maximum(cube, feed), cube + feed))
    exposed = select(a.doubled, 0, load_a) + select(b.doubled, 0, load_b) + select(t.db_c == 2, 0, store)
    wave = model.define("wave", maximum(core + exposed, load_a + load_b + store))
    first_loads = sum(side.doubled * side.step * side.base * side.k_step for side in (a, b)) * base_k
    once = {
        "fill": ceil_div(first_loads * 32, t.c0 * chip.rate("l2_read")),
        **_memory_terms(p, chip, t.c0),
        "reduce": _reduction(p, chip, cores, c["MIX"]),
        "overhead": c["LAUNCH"],
    }
    per_wave = {"cube": cube, "load-l0": feed, "issue": issue, "load-l1": load_a + load_b, "store": store}
    terms = {name: waves * cycles for name, cycles in per_wave.items()} | once
    model.minimize(waves * wave + sum(once.values()), terms=terms)
    is_wide_float = not p.dtype.is_integer and p.dtype.bits >= 16
    model.calibrated = is_wide_float and p.batch == 1 and p.kernel != "k_atomic" and chip.npu_arch == _MEASURED_ARCH


def _sides(p: MatmulProblem, t: Tiling) -> tuple[Side, Side]:
    def side(size: int, block: Value, base: Value, step: Value, k_step: Value, depth: Value, index: int) -> Side:
        tile = minimum(base, align_up(block, 16))
        return Side(
            extent=align_up(size if p.kernel == "k_parallel" else block, 16),
            base=tile,
            step=minimum(step, ceil_div(block, tile)),
            k_step=minimum(k_step, t.k_tiles),
            doubled=depth >= 2 * step * k_step,
            k_is_contiguous=(not p.trans_a, p.trans_b)[index],
            is_nz=p.formats[index] == "NZ",
        )

    a = side(p.m, t.block_m, t.base_m, t.step_m, t.step_ka, t.depth_a, 0)
    return a, side(p.n, t.block_n, t.base_n, t.step_n, t.step_kb, t.depth_b, 1)


def _pieces(run: Value) -> Value:
    """How many times dearer a load is when its runs of adjacent bytes are not whole 512-byte lines."""
    pieces: Value = 16
    for line in (64, 128, 256, 512):
        pieces = select(divides(line, run), 512 // line, pieces)
    return pieces


def _memory_terms(p: MatmulProblem, chip: Chip, c0: int) -> dict[str, Value]:
    """What the problem costs whatever the tiling: data past L2, and inputs whose rows must be padded first."""
    rate = chip.rate("ddr") * chip.cube_cores
    inputs = [(p.m * p.k, p.m if p.trans_a else p.k), (p.k * p.n, p.k if p.trans_b else p.n)]
    sizes = [ceil_div(p.batch * elements * 32, c0) for elements, _ in inputs]
    data = sum(sizes) + ceil_div(p.batch * p.m * p.n * p.out_dtype.bits, 8)
    ragged = [layout == "ND" and row % c0 != 0 for layout, (_, row) in zip(p.formats, inputs, strict=False)]
    relaid = sum(size for size, is_ragged in zip(sizes, ragged, strict=True) if is_ragged)
    return {"hbm": ceil_div(data, rate) if data > chip.l2 else 0, "relayout": ceil_div(relaid * RELAY, 100 * rate)}


def _reduction(p: MatmulProblem, chip: Chip, cores: Value, mix: Value) -> Value:
    if p.kernel not in ("k_serial", "k_parallel"):
        return 0
    return mix + ceil_div(4 * p.m * p.n, chip.rate("l2_read") * (cores if p.kernel == "k_serial" else 1))
