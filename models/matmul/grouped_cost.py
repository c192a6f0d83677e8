"""The cost of a grouped matmul: the pipeline of `matmul`, over blocks whose rows differ."""

from collections import Counter

from tilesat.models.ascend.costs import Busy, fractal_cycles, waves
from tilesat.models.ascend.units import ARCH_A2, BLOCK_BYTES, FRACTAL, is_950, vector_cores
from tilesat.models.matmul import epilogue, residency, weights
from tilesat.models.matmul.grouped_ub import scales_in_ub
from tilesat.models.matmul.pipeline import Pipeline, Stretch, Workload
from tilesat.schemas.chips import Chip
from tilesat.schemas.problems.grouped import GroupedProblem
from tilesat.schemas.problems.matmul import MatmulProblem
from tilesat.schemas.problems.product import Product
from tilesat.solver.expr.expression import Value, align_up, ceil_div, maximum, minimum
from tilesat.solver.model import Model


def tensor_bytes(p: GroupedProblem) -> dict[str, int]:
    """The bytes of A, of the B of each group that has rows, and of C."""
    return {
        "activations": ceil_div(p.m * p.k * p.dtype.bits, 8),
        "weights": ceil_div(len(p.split) * p.n * p.k * p.b_type.bits, 8),
        "outputs": ceil_div(p.m * p.n * p.out_dtype.bits, 8),
    }


def minimize_cycles(model: Model, p: GroupedProblem, chip: Chip) -> None:
    """Sets the cost. Of equal tilings, the one that has the fewest blocks under the worst split wins."""
    pipeline = _Groups(model, p, chip)
    pipeline.ties.append(model.symbols.blocks_m)
    fractals = pipeline.all_rows // FRACTAL * ceil_div(p.n, FRACTAL) * ceil_div(p.k, pipeline.c0)
    pipeline.minimize(ceil_div(fractals * fractal_cycles(p.cube_type), chip.cube_cores))
    model.notes.append("Inferred: each B is read once from memory, and a short block costs only its real rows.")
    if p.group_rows is None and p.groups > 1:
        model.notes.append(
            "The cost is for an even split of the rows. In decode, the rule set `uneven` allows for others."
        )
    is_timed = p.dtype.bits == p.b_type.bits == p.out_dtype.bits == 16 and p.resident == "none"
    pipeline.costs.label("grouped-matmul", "16-bit" if is_timed else "untimed")


class _Groups(Pipeline):
    """The busiest core takes the longest block, and then blocks of the mean length."""

    def __init__(self, model: Model, p: GroupedProblem, chip: Chip) -> None:
        t = model.symbols
        self.grouped = p
        lengths = Counter(align_up(p.terms * rows, FRACTAL) for rows in p.split)
        self.all_rows = sum(rows * groups for rows, groups in lengths.items())
        model.define("row_blocks", sum(groups * ceil_div(rows, t.baseM) for rows, groups in sorted(lengths.items())))
        model.define("longest_rows", minimum(t.baseM, max(lengths)))
        model.define("mean_rows", ceil_div(self.all_rows, t.row_blocks))
        model.define("items", t.row_blocks * t.blocks_n)
        product = {name: getattr(p, name) for name in Product.model_fields}
        super().__init__(model, MatmulProblem(**product, cache=p.cache), chip)

    def tensor_bytes(self) -> dict[str, int]:
        return tensor_bytes(self.grouped)

    def count_waves(self) -> Value:
        return waves(self.t.items, self.cores)

    def extent(self, side: residency.Input) -> Value:
        return self.t.longest_rows if side.name == "a" else side.block

    def is_doubled(self, side: residency.Input) -> Value:
        """The cube waits for a resident A in every block."""
        return not self.p.keeps(side.name) and super().is_doubled(side)

    def run(self) -> Stretch:
        whole = self.stretch(self._all_blocks())
        if not self.p.is_weight_only or self.p.dequant == "expand":
            return whole
        widening = self.widening()
        return Stretch(
            Busy(maximum(whole.busy.compute, widening), whole.busy.transfers), whole.terms | {"widen": widening}
        )

    def once(self) -> dict[str, Value]:
        """This kernel pads no ragged input. The A2 loads one so slowly that the time of padding stands in for it."""
        once = super().once()
        del once["reduce"]
        if is_950(self.chip):
            del once["relayout"]
        return once | {"overhead": once["overhead"] + self.costs.price("GROUP_LIST")}

    def _all_blocks(self) -> Workload:
        a, b, t, model = self.a, self.b, self.t, self.model
        rows = model.define("core_rows", t.longest_rows + (self.waves - 1) * t.mean_rows)
        columns = self.waves * b.extent
        reads_a = model.define("reads_a", self.reads(a, b))
        depth = model.define("k_fractals", ceil_div(t.k, self.c0))
        c_tiles = model.define("c_tiles", self.waves * b.tiles)
        loads_a = self.waves * reads_a * self.k_loads(a, t.k, t.k_tiles)
        return Workload(
            fractals=ceil_div(rows * (b.extent // FRACTAL) * depth, FRACTAL),
            instructions=c_tiles * t.k_tiles,
            c_tiles=c_tiles,
            written=rows * b.extent * weights.partial_sums(self.p),
            loads=(loads_a, c_tiles * self.k_loads(b, t.k, t.k_tiles)),
            into_l1=(reads_a * rows * depth * self.loaded(a), columns * depth * self.loaded(b)),
            into_l0=(b.tiles * rows * depth * BLOCK_BYTES, columns * depth * BLOCK_BYTES),
        )

    def needs_epilogue(self) -> bool:
        return scales_in_ub(self.p, self.chip)

    def tile_vector(self) -> Value:
        rows, columns, steps = self.t.mean_rows, self.b.base, None
        if self.chip.npu_arch == ARCH_A2:
            steps = ceil_div(ceil_div(rows, epilogue.VECTORS_PER_CUBE), maximum(self._step() // self.t.baseN, 1))
        return epilogue.tile_cycles(self.costs, self.p, rows, columns, steps)

    def widening(self) -> Value:
        """A2's vector cores widen each B once, into a workspace. Those of the 950 widen each load of their cube."""
        p, is_a2 = self.p, self.chip.npu_arch == ARCH_A2
        pieces = ceil_div(p.k * p.n, self._step()) if is_a2 else self.widened_pieces()
        one_b = self.model.define("widen_b", weights.convert_cycles(self.costs, p, pieces))
        if is_a2:
            return ceil_div(len(self.grouped.split) * one_b, vector_cores(self.chip))
        self.ties.append(self.t.pieces)
        return ceil_div(ceil_div(one_b, p.n) * self.waves * self.b.extent, epilogue.VECTORS_PER_CUBE)

    def _step(self) -> Value:
        return minimum(self.t.ubCalSize, self.t.ub_elements)
