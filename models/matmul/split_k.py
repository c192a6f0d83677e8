"""The kinds of kernel that split K for every tile, and add the parts into an fp32 copy of C."""

from tilesat.models.ascend.costs import Busy, waves
from tilesat.models.matmul import epilogue, residency
from tilesat.models.matmul.even_share import ManyTiles
from tilesat.models.matmul.fields import Choices, even_cuts, k_unit, steps_in_l1
from tilesat.models.matmul.kind import Kind
from tilesat.models.matmul.pipeline import Pipeline, Side, Steps, Stretch, Workload, tensor_bytes
from tilesat.schemas.errors import InputError
from tilesat.solver.expr.expression import Expr, Value, ceil_div, maximum, minimum, select
from tilesat.solver.model import KERNEL


class _Adding(Pipeline):
    adds_to_c = True


class _Chunked(_Adding):
    """K is walked in chunks. The library starts anew for each tile of C, and there are no L2 panels."""

    def all_waves(self) -> Stretch:
        model, work = self.model, self.one_wave()
        steps = self.steps(work).named(model)
        turns, rereads = model.define("issue", self.turns(work)), model.define("misses", self.rereads(work))
        busy = self.in_turns(steps, turns, rereads)
        terms = steps.terms()
        terms |= {"issue": turns, "load-l1": terms["load-l1"] + rereads}
        wave = Busy(model.define("compute", busy.compute), model.define("transfers", busy.transfers))
        return Stretch(wave, terms).times(self.waves)

    def in_turns(self, steps: Steps, turns: Value, rereads: Value) -> Busy:
        busy = self.overlapped(steps, least_compute=turns)
        return Busy(busy.compute, busy.transfers + rereads)

    def turns(self, work: Workload) -> Value:
        return self.costs.price("TURN") * work.c_tiles

    def moved(self, work: Workload) -> Value:
        """The bytes that L2 should hold."""
        return sum(work.into_l1)

    def rereads(self, work: Workload) -> Value:
        """The share that L2 cannot hold is read from memory again."""
        p = self.p
        missed_percent = 100 - 100 * self.chip.l2 // (sum(tensor_bytes(p).values()) + 4 * p.m * p.n)
        if missed_percent <= 0:
            return 0
        return self.costs.misses(self.moved(work) * missed_percent // 100 * self.chip.cube_cores)

    def conversion(self, shares: Value) -> Value:
        """Vector cores convert the fp32 copy of C, of which one share shows in the time."""
        percent = self.costs.read_percent(None)
        sums = self.costs.load(ceil_div(4 * self.p.m * self.p.n, shares), percent, loads=0, is_double_buffered=True)
        return self.costs.price("MIX") + sums.cycles


class _Serial(_Chunked, ManyTiles):
    def count_passes(self) -> Value:
        return self.t.blocks_k

    def reads(self, own: Side, other: Side) -> Value:
        """The kernel is written to keep A, and gains nothing from the other order."""
        return select(self.t.iterateOrder == 1, 1, other.buffers) if own is self.a else other.buffers

    def sweeps(self, own: Side, other: Side) -> Value:
        again = self.buffers(other)
        return select(self.t.iterateOrder == 1, self.t.blocks_n, again) if own is self.a else again

    def reduction(self) -> Value:
        return self.conversion(self.cores)

    def all_waves(self) -> Stretch:
        whole, share = super().all_waves(), self.even_share()
        least = self.in_turns(self.steps(share), self.turns(share), self.rereads(share))
        busy = Busy(maximum(whole.busy.compute, least.compute), maximum(whole.busy.transfers, least.transfers))
        return Stretch(busy, whole.terms)


class _Parallel(_Chunked):
    """An item is a chunk of K, so it is one more pass over all of C."""

    def count_waves(self) -> Value:
        return 1

    def count_passes(self) -> Value:
        return waves(self.t.items, self.cores)

    def extent(self, side: residency.Input) -> Value:
        return self.p.m if side.name == "a" else self.p.n

    def moved(self, work: Workload) -> Value:
        """Each core adds into a copy of C of its own: a read and a write."""
        return super().moved(work) + 2 * 4 * work.written

    def reduction(self) -> Value:
        """The vector cores keep pace, so only the last panel shows."""
        return self.conversion(select(self.t.iterateOrder == 1, self.a.buffers, self.b.buffers))


class _SplitK(Kind):
    def check_chip(self) -> None:
        if epilogue.is_needed(self.p, self.chip) or self.p.is_weight_only:
            raise InputError(f"kernel {self.p.kernel} needs the vector cores for its sums, so they cannot dequantise")

    def block_k(self) -> Value:
        return minimum(self.t.singleCoreK, self.t.k)

    def chunks(self) -> Choices:
        p, chip, k_step = self.p, self.chip, Expr.named("stepKa")
        rows, columns = (steps_in_l1(size, k_unit(p, chip), p, chip) for size in (p.terms * p.m, p.n))
        return {"singleCoreK": k_step * Expr.named("baseK"), "stepKb": k_step, "stepM": rows, "stepN": columns}

    def chunk_in_l1(self) -> None:
        both_stay = (self.t.stepKa >= self.t.k_tiles) & (self.t.stepKb >= self.t.k_tiles)
        self.model.require("chunk-in-l1", both_stay, KERNEL, "a chunk of K stays in L1 (inferred)")


class KSerial(_SplitK):
    """A core walks its block's K in chunks."""

    pipeline = _Serial

    def choices(self) -> Choices:
        return self.one_block_a_core() | self.chunks() | {"iterateOrder": 1}

    def rules(self) -> None:
        self.chunk_in_l1()


class KAtomic(_SplitK):
    """Each core gets one tile of C and one slice of K."""

    pipeline = _Adding

    def choices(self) -> Choices:
        slices = even_cuts(self.p.k, range(1, self.chip.cube_cores + 1), k_unit(self.p, self.chip))
        return self.tile_as_block() | {"singleCoreK": slices}

    def items(self) -> Value:
        return self.t.blocks_m * self.t.blocks_n * self.t.blocks_k

    def rules(self) -> None:
        self.one_tile()
        self.one_wave()


class KParallel(_SplitK):
    """Cores share the chunks of K, and each covers all of C."""

    pipeline = _Parallel

    def choices(self) -> Choices:
        named = Expr.named
        a_stays = named("iterateOrder") == 1
        return self.chunks() | {
            "singleCoreM": select(a_stays, named("stepM") * named("baseM"), named("m")),
            "singleCoreN": select(a_stays, named("n"), named("stepN") * named("baseN")),
        }

    def items(self) -> Value:
        return self.t.blocks_k

    def rules(self) -> None:
        self.chunk_in_l1()
