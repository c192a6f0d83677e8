"""`Kind`: what a kind of kernel decides. Also the three kinds that keep K whole and every wave alike."""

import math
from collections.abc import Callable, Iterable

from tilesat.models.ascend.units import FRACTAL, LINE_BYTES, is_950
from tilesat.models.matmul import residency, scales
from tilesat.models.matmul.cube import l0_buffers
from tilesat.models.matmul.even_share import ManyTiles
from tilesat.models.matmul.fields import Choices, cube_rows, even_cuts, fractal_depth
from tilesat.models.matmul.pipeline import Pipeline
from tilesat.schemas.chips import Chip
from tilesat.schemas.problems.matmul import MatmulProblem
from tilesat.solver.expr.expression import Expr, Value, ceil_div, maximum, minimum, select
from tilesat.solver.model import KERNEL, Model


class Kind:
    """Each method gives the usual answer, and a kind overrides those in which it differs."""

    pipeline: type[Pipeline] = Pipeline
    column_copies = 1  # of the bias and of the scales of columns

    def __init__(self, model: Model, p: MatmulProblem, chip: Chip) -> None:
        self.model, self.p, self.chip, self.t = model, p, chip, model.symbols

    def check_chip(self) -> None:
        """Raises `InputError` if the chip has no such kernel for this problem."""

    def choices(self) -> Choices:
        """The fields of the block, and any others that the kind does not leave to the library."""
        raise NotImplementedError

    def own_fields(self) -> None:
        """Adds the fields that `TCubeTiling` lacks."""

    def block_k(self) -> Value:
        return self.t.k

    def items(self) -> Value:
        """What the cores share among themselves."""
        return self.t.batch * self.t.blocks_m * self.t.blocks_n

    def pieces(self) -> Value:
        """The most cores that can have work."""
        return self.t.items

    def cores(self) -> Value:
        """The cores to start. Each panel of a resident input gets the same number."""
        t, most = self.t, self.chip.cube_cores
        if self.p.resident == "none":
            return minimum(most, self.pieces())
        return select(t.items <= most, minimum(most, self.pieces()), maximum(most // t.panels * t.panels, 1))

    def buffers(self) -> None:
        l0_buffers(self.model, self.p, self.chip)
        residency.l1_buffers(self.model, self.p, self.chip)
        scales.column_buffers(self.model, self.p, self.chip, self.column_copies)

    def l1_rules(self) -> None:
        residency.stream_rules(self.model, self.p, may_have_more=is_950(self.chip))

    def rules(self) -> None:
        """The kind's own rules."""
        raise NotImplementedError

    def whole_k(self) -> None:
        # If k was rounded up to whole fractals, the real K may be nearly one fractal shorter.
        least = self.t.k if self.p.exact[2] else self.t.k - (fractal_depth(self.p, self.chip) - 1)
        self.model.require("whole-k", self.t.singleCoreK >= least, KERNEL, "this kernel does not split K")

    def one_tile(self) -> None:
        is_one = (self.t.block_m <= self.t.baseM) & (self.t.block_n <= self.t.baseN)
        self.model.require("one-tile", is_one, KERNEL, "this kernel computes one tile per block")

    def one_wave(self) -> None:
        is_one = self.t.blocks_m * self.t.blocks_n * self.t.blocks_k <= self.t.usedCoreNum
        self.model.require("one-wave", is_one, KERNEL, "no core takes a second block of one product")

    def tile_as_block(self) -> Choices:
        block: Choices = {"singleCoreM": Expr.named("baseM"), "singleCoreN": Expr.named("baseN")}
        return block | {"singleCoreK": Expr.named("k"), "stepM": 1, "stepN": 1, "iterateOrder": 0}

    def one_block_a_core(self) -> Choices:
        return self.blocks(lambda size: range(1, self.chip.cube_cores + 1))

    def blocks(self, counts: Callable[[int], Iterable[int]]) -> Choices:
        """The smallest block for each count of blocks along an axis. A larger one is cheaper only if it aligns rows."""
        p = self.p
        rows, units = p.terms * p.m, _aligned_lengths(min(p.cube_type.bits, p.out_dtype.bits))
        return {
            "singleCoreM": even_cuts(rows, counts(rows), *(units if p.trans_a else [FRACTAL])),
            "singleCoreN": even_cuts(p.n, counts(p.n), *units),
            "singleCoreK": Expr.named("k"),
        }

    def whole_product(self) -> Choices:
        return {"singleCoreM": cube_rows(self.p), "singleCoreN": Expr.named("n"), "singleCoreK": Expr.named("k")}


class Plain(Kind):
    """A block is one tile, and cores take blocks in waves."""

    def choices(self) -> Choices:
        return self.tile_as_block()

    def rules(self) -> None:
        self.whole_k()
        self.one_tile()


class _OwnKernel(ManyTiles):
    is_library = False


class Api(Kind):
    """Each core gets one block, and the library walks its tiles."""

    pipeline = _OwnKernel

    def choices(self) -> Choices:
        return self.one_block_a_core()

    def rules(self) -> None:
        self.whole_k()
        self.one_wave()


class Waves(Kind):
    """A block is several tiles, and cores take blocks in waves."""

    pipeline = ManyTiles

    def choices(self) -> Choices:
        return self.blocks(_every_count)

    def rules(self) -> None:
        self.whole_k()


def _every_count(size: int) -> list[int]:
    """Each number of blocks into which whole fractals can cut a size."""
    few = range(1, math.isqrt(size // FRACTAL) + 2)
    return [*few, *(ceil_div(size, FRACTAL * fractals) for fractals in few)]


def _aligned_lengths(bits: int) -> list[int]:
    """The powers of two from one fractal up to the elements of one line."""
    return [FRACTAL << power for power in range((8 * LINE_BYTES // (FRACTAL * bits)).bit_length())]
