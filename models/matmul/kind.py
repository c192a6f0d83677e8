"""`Kind`: what a kind of kernel decides. Also the three kinds that keep K whole and every wave alike."""

import math

from tilesat.models.ascend.units import FRACTAL, is_950
from tilesat.models.matmul import residency, scales
from tilesat.models.matmul.cube import l0_buffers
from tilesat.models.matmul.fields import Choices, cube_rows, even_cuts, fractal_depth
from tilesat.models.matmul.pipeline import Pipeline
from tilesat.schemas.chips import Chip
from tilesat.schemas.problems.matmul import MatmulProblem
from tilesat.solver.expr.expression import Expr, Value, maximum, minimum, select
from tilesat.solver.model import KERNEL, Model

_LINE = 128  # a block of so many rows or columns is read and written in whole lines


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
        parts = range(1, self.chip.cube_cores + 1)
        return {
            "singleCoreM": even_cuts(self.p.terms * self.p.m, parts, FRACTAL, _LINE),
            "singleCoreN": even_cuts(self.p.n, parts, FRACTAL, _LINE),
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


class _OwnKernel(Pipeline):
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

    def choices(self) -> Choices:
        blocks = {"singleCoreM": _every_cut(self.p.terms * self.p.m), "singleCoreN": _every_cut(self.p.n)}
        return {**blocks, "singleCoreK": Expr.named("k")}

    def rules(self) -> None:
        self.whole_k()


def _every_cut(size: int) -> list[int]:
    """The smallest block for each number of blocks. Below the root of the size, that is every multiple of 16."""
    few = range(1, math.isqrt(size // FRACTAL) + 2)
    return even_cuts(size, [*few, *(-(-size // (FRACTAL * rows)) for rows in few)], FRACTAL, _LINE)
