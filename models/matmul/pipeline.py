"""A matmul kernel on its busiest core: what it does in a wave, and how long that takes. Short blocks count as full."""

from typing import NamedTuple

from tilesat.models.ascend.costs import Busy, Transfer, in_step, overlap, waves
from tilesat.models.ascend.units import ARCH_A2, BLOCK_BYTES, FRACTAL, vector_cores
from tilesat.models.ascend.vector import VectorCosts
from tilesat.models.matmul import epilogue, residency, weights
from tilesat.models.matmul.fields import fractal_depth, k_alignment
from tilesat.models.matmul.scales import MX_GROUP
from tilesat.schemas.chips import Chip
from tilesat.schemas.problems.matmul import MatmulProblem
from tilesat.solver.expr.expression import Expr, Value, align_up, ceil_div, maximum, minimum, select
from tilesat.solver.model import Model

_PRICES_OF_SOME_KERNELS = ("SETUP", "CONVERT", "BURST", "RAGGED", "ADD", "TURN", "MIX")


def tensor_bytes(p: MatmulProblem) -> dict[str, int]:
    """The bytes of A, B and C. B is taken to be the weights."""
    return {
        "activations": ceil_div(p.batch * p.m * p.k * p.dtype.bits, 8),
        "weights": ceil_div(p.batch * p.n * p.k * p.b_type.bits, 8),
        "outputs": ceil_div(p.batch * p.m * p.n * p.out_dtype.bits, 8),
    }


class Side(NamedTuple):
    """One input as a wave sees it. Every field is clipped to what the block can use."""

    name: str
    extent: Value  # along M for A, along N for B
    base: Value
    step: Value
    span: Value  # of one L1 buffer, along M or N
    k_step: Value
    tiles: Value  # in the extent
    buffers: Value  # L1 buffers in the extent
    is_double_buffered: Value
    k_is_contiguous: bool
    is_nz: bool


class Percents(NamedTuple):
    """The time of a byte that is read or written, in percent of that at the listed rate."""

    reads: tuple[Value, Value]  # of A and of B
    write: Value


class Workload(NamedTuple):
    """What a core does in some stretch of time. Each pair is for A and for B."""

    fractals: Value
    instructions: Value
    c_tiles: Value
    written: Value  # elements of C
    loads: tuple[Value, Value]
    into_l1: tuple[Value, Value]  # bytes
    into_l0: tuple[Value, Value]
    percents: Percents | None = None  # if they are not those of a whole tile


class Steps(NamedTuple):
    """The cycles for which a workload keeps each part of a core busy."""

    load_a: Transfer
    load_b: Transfer
    feed: Value
    cube: Value
    store: Transfer

    def named(self, model: Model, prefix: str = "") -> "Steps":
        """The same steps as formulas of the model, so that its page and `where` can speak of them."""

        def transfer(name: str, step: Transfer) -> Transfer:
            return Transfer(model.define(prefix + name, step.cycles), step.is_double_buffered)

        return Steps(
            load_a=transfer("load_a", self.load_a),
            load_b=transfer("load_b", self.load_b),
            feed=model.define(prefix + "load_l0", self.feed),
            cube=model.define(prefix + "cube", self.cube),
            store=transfer("store", self.store),
        )

    def terms(self) -> dict[str, Value]:
        loads = self.load_a.cycles + self.load_b.cycles
        return {"cube": self.cube, "load-l0": self.feed, "issue": 0, "store": self.store.cycles, "load-l1": loads}


class Stretch(NamedTuple):
    """Some of a core's time, and the terms that are shown for it."""

    busy: Busy
    terms: dict[str, Value]

    def times(self, count: Value) -> "Stretch":
        return Stretch(self.busy.times(count), {name: count * cycles for name, cycles in self.terms.items()})

    def where(self, condition: Value, *, otherwise: "Stretch") -> "Stretch":
        busy = Busy(*(select(condition, *both) for both in zip(self.busy, otherwise.busy, strict=True)))
        return Stretch(busy, {name: select(condition, own, otherwise.terms[name]) for name, own in self.terms.items()})

    def then(self, other: "Stretch") -> "Stretch":
        busy = Busy(self.busy.compute + other.busy.compute, self.busy.transfers + other.busy.transfers)
        names = self.terms | other.terms
        return Stretch(busy, {name: self.terms.get(name, 0) + other.terms.get(name, 0) for name in names})


class Pipeline:
    """Cores take blocks in waves, and sum all of a tile's K in L0C. The kinds that work otherwise have subclasses."""

    is_library = True
    adds_to_c = False  # in a copy of C in fp32

    def __init__(self, model: Model, p: MatmulProblem, chip: Chip) -> None:
        t = model.symbols
        self.model, self.p, self.chip, self.t = model, p, chip, t
        self.costs = VectorCosts(model, chip)
        for name in _PRICES_OF_SOME_KERNELS:  # so that every kind has these constants
            self.costs.price(name)
        self.c0 = fractal_depth(p, chip)
        self.a, self.b = (self._side(side) for side in residency.inputs(p))
        self.has_epilogue = self.needs_epilogue()
        is_widened_later = p.dequant == "expand" or (self.has_epilogue and chip.npu_arch == ARCH_A2)
        self.out_bits = 32 if self.adds_to_c or is_widened_later else p.out_dtype.bits
        self.cores = minimum(t.usedCoreNum, t.items)
        self.waves = model.define("waves", self.count_waves())
        self.passes = model.define("passes", self.count_passes())
        model.define("tile_k", minimum(t.baseK, align_up(t.block_k, k_alignment(p, self.c0))))
        self.percents = self.percents_of(self.a, self.b)
        self.ties: list[Value] = []
        if self.has_epilogue:
            model.define("tile_vector", self.tile_vector())

    def minimize(self, peak_cycles: int) -> None:
        """Sets the model's cost and its roofline. `peak_cycles` is the time if all cores multiply without a pause."""
        model, costs, run = self.model, self.costs, self.run()
        memory_bytes = costs.memory_bytes(self.p.cache, **self.tensor_bytes())
        terms = run.terms | {"load-l1": run.terms["load-l1"] + costs.misses(memory_bytes)}
        once = {name: model.define(name, cycles) for name, cycles in self.once().items()}
        cores = self.cores_with_work()
        costs.minimize(run.busy, cores=cores, memory_bytes=memory_bytes, once=once, terms=terms, ties=self.ties)
        model.roofline = max(peak_cycles, ceil_div(memory_bytes, costs.memory_rate))

    def needs_epilogue(self) -> bool:
        return epilogue.is_needed(self.p, self.chip)

    def tile_vector(self) -> Value:
        """The epilogue's time for one tile."""
        return epilogue.tile_cycles(self.costs, self.p, self.a.base, self.b.base)

    def tensor_bytes(self) -> dict[str, int]:
        return tensor_bytes(self.p)

    def count_waves(self) -> Value:
        t = self.t
        if self.p.resident == "none":
            return waves(t.items, self.cores)
        return select(t.items <= t.usedCoreNum, 1, waves(t.panel_items, maximum(t.usedCoreNum // t.panels, 1)))

    def count_passes(self) -> Value:
        """How often a core writes its part of C in one wave."""
        return 1

    def extent(self, side: residency.Input) -> Value:
        """How far one wave reaches along M or N."""
        return side.block

    def is_doubled(self, side: residency.Input) -> Value:
        """Whether the cube can work while this input loads."""
        return self.p.keeps(side.name) or side.depth >= 2 * side.step * side.k_step

    def read_run(self, side: Side) -> Value:
        """The adjacent elements that a load of an ND input reads at a time."""
        return side.k_step * self.t.tile_k if side.k_is_contiguous else side.span

    def feeds(self, work: Workload) -> Value:
        """How often L0 is filled."""
        return work.instructions

    def cores_with_work(self) -> Value:
        return minimum(self.t.items, self.chip.cube_cores)

    def all_waves(self) -> Stretch:
        return self.stretch(self.one_wave()).times(self.waves)

    def run(self) -> Stretch:
        """All that the busiest core does, but for `once`."""
        whole = self.all_waves()
        for side, percent in zip((self.a, self.b), self.percents.reads, strict=True):
            if self.p.keeps(side.name):  # the cube waits for it
                load = self.costs.load(Expr.named(f"panel_{side.name}"), percent, loads=1, is_double_buffered=False)
                whole = whole.then(Stretch(overlap(0, [load]), {"load-l1": load.cycles}))
        if self.p.is_weight_only and self.p.dequant == "convert":
            widening = self.widening()
            busy = Busy(maximum(whole.busy.compute, widening), whole.busy.transfers)
            whole = Stretch(busy, whole.terms | {"widen": widening})
        return whole

    def stretch(self, work: Workload, prefix: str = "") -> Stretch:
        """Prices a workload, with formulas whose names have this prefix."""
        return self.joined(self.steps(work).named(self.model, prefix), work.c_tiles, prefix)

    def joined(self, steps: Steps, c_tiles: Value, prefix: str = "") -> Stretch:
        """The steps together, with the epilogue of so many tiles."""
        busy, terms = self.overlapped(steps), steps.terms()
        if self.has_epilogue:  # it keeps pace with the cube, or holds it up
            vector = self.model.define(prefix + "vector", c_tiles * self.t.tile_vector)
            busy, terms = Busy(maximum(busy.compute, vector), busy.transfers), terms | {"vector": vector}
        compute = self.model.define(prefix + "compute", busy.compute)
        return Stretch(Busy(compute, self.model.define(prefix + "transfers", busy.transfers)), terms)

    def steps(self, work: Workload) -> Steps:
        costs, percents = self.costs, work.percents or self.percents
        load_a, load_b = (
            costs.load(size, percent, loads=loads, is_double_buffered=side.is_double_buffered)
            for side, size, percent, loads in zip(
                (self.a, self.b), work.into_l1, percents.reads, work.loads, strict=True
            )
        )
        return Steps(
            load_a=load_a,
            load_b=load_b,
            feed=costs.feed(*work.into_l0, self.feeds(work)),
            cube=costs.multiply(work.fractals, work.instructions, self.p.cube_type),
            store=costs.store(work.written * self.out_bits, percents.write, is_double_buffered=self.t.dbL0C == 2),
        )

    def overlapped(self, steps: Steps, least_compute: Value | None = None) -> Busy:
        """The time that the steps take together. What is double-buffered runs beside the cube."""
        t = self.t
        compute = in_step(steps.feed, steps.cube, is_double_buffered=(t.dbL0A == 2) & (t.dbL0B == 2))
        if least_compute is not None:
            compute = maximum(compute, least_compute)
        return overlap(compute, [steps.load_a, steps.load_b, steps.store])

    def once(self) -> dict[str, Value]:
        """What nothing overlaps: it comes before the first wave or after the last."""
        t, costs, p = self.t, self.costs, self.p
        last_store = costs.store(
            self.a.base * self.b.base * self.out_bits, self.percents.write, is_double_buffered=True
        )
        converted = sum(not side.is_nz for side in (self.a, self.b))
        once = {
            "drain": select(t.dbL0C == 2, last_store.cycles, 0),
            "relayout": self._relayout(),
            "reduce": self.reduction(),
            "overhead": costs.launch(converted_inputs=converted, is_library=self.is_library),
        }
        if self.has_epilogue or p.is_weight_only:
            once["handover"] = costs.price("HANDOVER")
        if self.has_epilogue and p.b_scale != "block":  # with block scales it has kept pace along K
            once["handover"] += t.tile_vector
        if p.dequant == "expand":
            once["expand"] = weights.expand_cycles(costs, p)
        return once

    def reduction(self) -> Value:
        """The time to add up the partial sums of a split K."""
        return 0

    def reads(self, own: Side, other: Side) -> Value:
        """How often a wave loads an input into L1."""
        stays = self.t.iterateOrder == (1 if own is self.a else 0)
        kept = select(stays | (own.buffers == 1), 1, other.buffers)
        return select(own.k_step < self.t.k_tiles, other.tiles, kept)

    def one_wave(self) -> Workload:
        """What a core does for one item of work."""
        a, b, t, model = self.a, self.b, self.t, self.model
        reads_a = model.define("reads_a", 0 if self.p.keeps("a") else self.reads(a, b))
        reads_b = model.define("reads_b", 0 if self.p.keeps("b") else self.reads(b, a))
        loads_a = model.define("loads_a", reads_a * a.buffers * self.passes * self.k_loads(a, t.block_k, t.k_tiles))
        loads_b = model.define("loads_b", reads_b * b.buffers * self.passes * self.k_loads(b, t.block_k, t.k_tiles))
        depth = model.define("k_fractals", ceil_div(minimum(self.p.k, self.passes * t.block_k), self.c0))
        c_tiles = model.define("c_tiles", a.tiles * b.tiles * self.passes)
        return Workload(
            fractals=(a.extent // FRACTAL) * (b.extent // FRACTAL) * depth,
            instructions=c_tiles * t.k_tiles,
            c_tiles=c_tiles,
            written=self.passes * a.extent * b.extent * weights.partial_sums(self.p),
            loads=(loads_a, loads_b),
            into_l1=(reads_a * a.extent * depth * self.loaded(a), reads_b * b.extent * depth * self.loaded(b)),
            into_l0=(b.tiles * a.extent * depth * BLOCK_BYTES, a.tiles * b.extent * depth * BLOCK_BYTES),
        )

    def k_loads(self, side: Side, depth: Value, k_tiles: Value) -> Value:
        """The loads that bring so much of K: those of the values, and those of any MX scales."""
        loads = ceil_div(k_tiles, side.k_step)
        return loads + ceil_div(depth, self.t.scaleKL1) if "scaleKL1" in self.model.fields else loads

    def loaded(self, side: Side) -> int:
        """The bytes that are read for one row of a fractal. The 950 widens B on its way into L1."""
        is_narrow = side is self.b and self.p.is_weight_only and self.chip.npu_arch != ARCH_A2
        values = self.c0 * self.p.b_type.bits // 8 if is_narrow else BLOCK_BYTES
        return values + (ceil_div(self.c0, MX_GROUP) if self.p.b_scale == "mx" else 0)

    def widening(self) -> Value:
        """A2's vector cores widen B once, into a workspace. Those of the 950 widen each load of their cube."""
        t = self.t
        whole_b = self.model.define("widen_b", weights.convert_cycles(self.costs, self.p, self.widened_pieces()))
        self.ties.append(t.pieces)
        if self.chip.npu_arch == ARCH_A2:
            return ceil_div(self.p.batch * whole_b, vector_cores(self.chip))
        columns = t.panel_n if self.p.keeps("b") else self.waves * t.reads_b * self.b.extent
        return ceil_div(ceil_div(whole_b, self.p.n) * columns, epilogue.VECTORS_PER_CUBE)

    def widened_pieces(self) -> Value:
        """Of one B. The 950 widens a load on its way into L1, so there a piece is no larger than that load."""
        t = self.t
        rows: Value = t.vecK
        columns: Value = t.vecN
        if self.chip.npu_arch != ARCH_A2:
            rows, columns = minimum(rows, self.b.k_step * t.tile_k), minimum(columns, self.b.span)
        return ceil_div(self.p.k, rows) * ceil_div(self.p.n, columns)

    def percents_of(self, a: Side, b: Side, prefix: str = "") -> Percents:
        """Prices the runs of these inputs and of their tile of C, with formulas whose names have this prefix."""
        return Percents((self._read_percent(a, prefix), self._read_percent(b, prefix)), self._write_percent(b, prefix))

    def _read_percent(self, side: Side, prefix: str) -> Value:
        if side.is_nz:
            return self.costs.read_percent(None)
        run = self.model.define(f"{prefix}run_{side.name}", self.read_run(side) * BLOCK_BYTES // self.c0)
        return self.model.define(f"{prefix}read_price_{side.name}", self.costs.read_percent(run))

    def _write_percent(self, b: Side, prefix: str) -> Value:
        run = self.model.define(f"{prefix}run_c", b.base * self.out_bits // 8)
        is_c_itself = not self.adds_to_c and self.out_bits == self.p.out_dtype.bits  # a workspace can be padded
        row = self.p.n * self.out_bits // 8 if is_c_itself else None
        percent = self.costs.write_percent(None if self.p.formats[2] == "NZ" else run, row=row, adds=self.adds_to_c)
        return self.model.define(f"{prefix}write_price", percent)

    def _relayout(self) -> Value:
        """An ND input whose rows are not whole 32-byte blocks is padded before the kernel starts."""
        p = self.p
        row_lengths = (p.m if p.trans_a else p.k, p.k if p.trans_b else p.n)
        padded = 0
        for side, tensor, row_length in zip((self.a, self.b), ("activations", "weights"), row_lengths, strict=True):
            if row_length % self.c0 and not side.is_nz:
                padded += self.tensor_bytes()[tensor]
        return self.costs.at_memory_rate(padded, "RELAYOUT")

    def _side(self, side: residency.Input) -> Side:
        model, p, name, axis = self.model, self.p, side.name, side.axis
        extent = model.define(f"extent_{axis}", align_up(self.extent(side), FRACTAL))
        tile = model.define(f"tile_{axis}", minimum(side.base, align_up(side.block, FRACTAL)))
        tiles = model.define(f"{axis}_tiles", ceil_div(extent, tile))
        used_step = model.define(f"used_step_{axis}", minimum(side.step, ceil_div(side.block, tile)))
        k_step = self.t.k_tiles if p.keeps(name) else minimum(side.k_step, self.t.k_tiles)
        return Side(
            name=name,
            extent=extent,
            base=tile,
            step=used_step,
            span=minimum(used_step * tile, align_up(side.block, FRACTAL)),
            k_step=model.define(f"used_step_k{name}", k_step),
            tiles=tiles,
            buffers=model.define(f"buffers_{name}", ceil_div(tiles, used_step)),
            is_double_buffered=model.define(f"doubled_{name}", self.is_doubled(side)),
            k_is_contiguous=not p.trans_a if name == "a" else p.trans_b,
            is_nz=p.formats["ab".index(name)] == "NZ",
        )
