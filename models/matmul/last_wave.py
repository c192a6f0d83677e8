"""The 950's stock kinds of kernel. L1 is a ring of buffers, and a short last wave is cut up so that no core idles."""

from tilesat.models.ascend.units import BLOCK_BYTES, FRACTAL, is_950
from tilesat.models.matmul import epilogue, residency
from tilesat.models.matmul.fields import Choices, declare, even_cuts, fractal_depth, k_unit
from tilesat.models.matmul.kind import Kind
from tilesat.models.matmul.pipeline import Pipeline, Stretch, Workload
from tilesat.schemas.errors import InputError
from tilesat.solver.expr.expression import Expr, Value, all_of, ceil_div, divides, implies, minimum, select
from tilesat.solver.model import KERNEL

TAIL_FIELDS = {
    "mTailCnt": "parts along M into which each tile of a short last wave is cut",
    "nTailCnt": "parts along N into which each tile of a short last wave is cut",
}
_RING_SIZES = (2, 3, 4)
_MOST_SUMMED = 65536  # elements of a tile in a core's workspace


class _ShortLastWave(Pipeline):
    """Whole waves, and then one in which each core gets a piece of a tile."""

    def piece(self) -> Workload:
        raise NotImplementedError

    def all_waves(self) -> Stretch:
        whole, short = self.stretch(self.one_wave()), self.stretch(self.piece(), "tail_")
        return whole.times(self.waves - 1).then(short.where(self.t.tail > 0, otherwise=whole))

    def cores_with_work(self) -> Value:
        return minimum(self.t.items * self.t.tail_parts, self.chip.cube_cores)

    def part_of_tile(self, rows: Value, columns: Value, depth: Value) -> Workload:
        t, a, b = self.t, self.a, self.b
        k_tiles, k_fractals = ceil_div(depth, t.baseK), ceil_div(depth, self.c0)
        return Workload(
            fractals=(rows // FRACTAL) * (columns // FRACTAL) * k_fractals,
            instructions=k_tiles,
            c_tiles=1,
            written=rows * columns,
            loads=(t.reads_a * self.k_loads(a, depth, k_tiles), t.reads_b * self.k_loads(b, depth, k_tiles)),
            into_l1=(t.reads_a * rows * k_fractals * self.loaded(a), t.reads_b * columns * k_fractals * self.loaded(b)),
            into_l0=(rows * k_fractals * BLOCK_BYTES, columns * k_fractals * BLOCK_BYTES),
        )


class _CutAlongC(_ShortLastWave):
    def piece(self) -> Workload:
        t = self.t
        rows = self.model.define("tail_m", FRACTAL * ceil_div(self.a.extent // FRACTAL, t.mTailCnt))
        columns = self.model.define("tail_n", FRACTAL * ceil_div(self.b.extent // FRACTAL, t.nTailCnt))
        self.ties.append(t.tail_parts)
        a, b = self.a._replace(base=rows, span=rows), self.b._replace(base=columns, span=columns)
        return self.part_of_tile(rows, columns, t.k)._replace(percents=self.percents_of(a, b, "tail_"))


class _CutAlongK(_ShortLastWave):
    def piece(self) -> Workload:
        work = self.part_of_tile(self.a.extent, self.b.extent, self.t.slice_k)
        return work._replace(written=work.written * select(self.t.tail_parts > 1, 32 // self.out_bits, 1))

    def reduction(self) -> Value:
        """Each core wrote one tile of fp32 sums. All vector cores share the reading of them."""
        t, costs = self.t, self.costs
        sums = 4 * self.a.extent * self.b.extent * t.tail * t.tail_parts
        share = ceil_div(sums, epilogue.VECTORS_PER_CUBE * self.chip.cube_cores)
        cycles = costs.price("HANDOVER") + costs.copy(share, copies=t.tail_parts, is_double_buffered=True).cycles
        return select((t.tail > 0) & (t.tail_parts > 1), cycles, 0)


class _Ring(Kind):
    column_copies = 2

    def check_chip(self) -> None:
        if not is_950(self.chip):
            raise InputError(f"kernel {self.p.kernel} runs only on the 950, not on {self.chip.name}: use kernel plain")

    def choices(self) -> Choices:
        return self.tile_as_block() | {"copiesA": list(_RING_SIZES), "copiesB": list(_RING_SIZES)}

    def pieces(self) -> Value:
        return self.t.items * self.t.tail_parts

    def define_tail(self, parts: Value) -> None:
        """`tail` counts the tiles of a last wave that does not fill the cores, and each is cut into so many parts."""
        t = self.t
        self.model.define("tail_parts", parts)
        self.model.define("tail", t.items % Expr.named("usedCoreNum"))

    def l1_rules(self) -> None:
        residency.stream_rules(self.model, self.p, _RING_SIZES)
        if self.p.resident == "none":
            t = self.t
            a_buffers, b_buffers = t.depthA1 // (t.stepM * t.stepKa), t.depthB1 // (t.stepN * t.stepKb)
            is_ring = (a_buffers == b_buffers) & implies(a_buffers > 2, t.stepKa == t.stepKb)
            self.model.require("ring", is_ring, KERNEL, "A and B share one ring; more than 2 buffers need equal steps")


class Sliding(_Ring):
    """A block is one tile. The tiles of a short last wave are cut along M and N."""

    pipeline = _CutAlongC

    def own_fields(self) -> None:
        p, cores = self.p, self.chip.cube_cores
        parts = (range(1, min(cores, ceil_div(size, FRACTAL)) + 1) for size in (p.m, p.n))
        declare(self.model, dict(zip(TAIL_FIELDS, parts, strict=True)), TAIL_FIELDS)
        for name in TAIL_FIELDS:
            self.model.assume(name, 1)
        self.define_tail(self.t.mTailCnt * self.t.nTailCnt)

    def rules(self) -> None:
        t = self.t
        self.whole_k()
        self.one_tile()
        fits = t.tail * t.tail_parts <= t.usedCoreNum
        self.model.require("tail-split", fits, KERNEL, "each part of the last wave's tiles has a core")
        if self.p.resident != "none":
            is_cut_later = all_of([t.tail > 0, t.tail_parts > 1, t.items > t.usedCoreNum])
            are_alike = t.items == t.panels * t.panel_items
            why = "a core takes parts only of its own panel, so all panels must have as many blocks (inferred)"
            self.model.require("tail-panel", implies(is_cut_later, are_alike), KERNEL, why)


class StreamK(_Ring):
    """A block is one tile. The tiles of a short last wave are cut along K, and vector cores sum the slices."""

    pipeline = _CutAlongK

    def check_chip(self) -> None:
        super().check_chip()
        if epilogue.is_needed(self.p, self.chip) or self.p.is_weight_only:
            raise InputError("kernel stream_k needs the vector cores for its sums, so they cannot dequantise")

    def choices(self) -> Choices:
        slices = even_cuts(self.p.k, range(1, self.chip.cube_cores + 1), self._slice_unit())
        return super().choices() | {"singleCoreK": slices}

    def own_fields(self) -> None:
        t = self.t
        self.define_tail(ceil_div(t.k, self.model.define("slice_k", minimum(t.singleCoreK, t.k))))

    def rules(self) -> None:
        t = self.t
        self.one_tile()
        fits = [t.tail * t.tail_parts <= t.usedCoreNum, t.baseM * t.baseN <= _MOST_SUMMED]
        why = "each slice of the last wave's tiles has a core, and fits its workspace"
        self.model.require("stream-tail", all_of(fits), KERNEL, why)
        if self.p.formats[1] == "NZ" or self.p.b_scale == "mx":
            is_whole = (t.tail_parts == 1) | divides(self._slice_unit(), t.slice_k)
            self.model.require("stream-slice", is_whole, KERNEL, "K is cut between NZ blocks and MX pairs (inferred)")

    def _slice_unit(self) -> int:
        return k_unit(self.p, self.chip) if self.p.b_scale == "mx" else fractal_depth(self.p, self.chip)
