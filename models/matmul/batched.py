"""The kind of kernel for many small products: one load brings several of them whole."""

from typing import cast

from tilesat.models.ascend.units import BLOCK_BYTES, FRACTAL, FRACTAL_BYTES, is_950
from tilesat.models.matmul import scales
from tilesat.models.matmul.cube import l0_buffers, row_unit
from tilesat.models.matmul.fields import Choices, declare, fractal_depth
from tilesat.models.matmul.kind import Kind
from tilesat.models.matmul.pipeline import Pipeline, Side, Workload
from tilesat.models.matmul.residency import Input
from tilesat.schemas.chips import Chip
from tilesat.solver.expr.expression import Expr, Value, align_up, all_of, ceil_div, implies
from tilesat.solver.model import KERNEL

FIELDS = {"batchL1": "products that one load brings into L1", "batchL0": "products that L0 holds at a time"}
_UNUSED = ("stepM", "stepN", "stepKa", "stepKb", "depthA1", "depthB1")


def _l1_copies(chip: Chip) -> int:
    return 2 if is_950(chip) else 1


class _WholeProducts(Pipeline):
    """An item is `batchL1` products. L0 is filled, and emptied, for `batchL0` of them at a time."""

    def read_run(self, side: Side) -> Value:
        return self.p.k if side.k_is_contiguous else self.p.m if side is self.a else self.p.n

    def one_wave(self) -> Workload:
        a, b, t, count = self.a, self.b, self.t, self.t.batchL1
        depth = count * ceil_div(self.p.k, self.c0)
        c_tiles = self.model.define("c_tiles", count * a.tiles * b.tiles)
        return Workload(
            fractals=(a.extent // FRACTAL) * (b.extent // FRACTAL) * depth,
            instructions=c_tiles * t.k_tiles,
            c_tiles=c_tiles,
            written=count * a.extent * b.extent,
            loads=(1, 1),
            into_l1=(a.extent * depth * BLOCK_BYTES, b.extent * depth * BLOCK_BYTES),
            into_l0=(b.tiles * a.extent * depth * BLOCK_BYTES, a.tiles * b.extent * depth * BLOCK_BYTES),
        )

    def feeds(self, work: Workload) -> Value:
        return ceil_div(self.t.batchL1, self.t.batchL0) * self.a.tiles * self.b.tiles * self.t.k_tiles

    def is_doubled(self, side: Input) -> Value:
        return _l1_copies(self.chip) == 2


class Batched(Kind):
    """A block is a whole product, and cores take loads of `batchL1` products in turn."""

    pipeline = _WholeProducts

    def choices(self) -> Choices:
        return self.whole_product() | dict.fromkeys(_UNUSED, 1) | {"copiesA": [1], "copiesB": [1], "iterateOrder": 0}

    def own_fields(self) -> None:
        p, chip = self.p, self.chip
        in_l1 = chip.l1 // cast(int, self._product_bytes(p.m, p.n, p.k)) + 1
        in_l0 = min(in_l1, chip.l0a // FRACTAL_BYTES)
        counts = (range(1, min(p.batch, most) + 1) for most in (in_l1, in_l0))
        declare(self.model, dict(zip(FIELDS, counts, strict=True)), FIELDS)

    def items(self) -> Value:
        return ceil_div(self.t.batch, Expr.named("batchL1"))

    def buffers(self) -> None:
        model, t = self.model, self.t
        l0_buffers(model, self.p, self.chip, t.batchL0)
        product = model.define("product_bytes", self._product_bytes(t.m, t.n, t.k))
        model.buffer(self.chip.l1, "products", t.batchL1 * product, copies=_l1_copies(self.chip))
        if self.p.bias:
            scales.bias_table(model, self.chip)

    def l1_rules(self) -> None:
        """L1 holds whole products, so the steps and depths mean nothing."""

    def rules(self) -> None:
        t = self.t
        self.whole_k()
        is_one_tile = (t.baseM >= t.m) & (t.baseN >= t.n) & (t.baseK >= t.k)
        counts = [t.batchL0 <= t.batchL1, t.batchL1 <= t.batch, implies(t.batchL0 > 1, is_one_tile)]
        why = "a block is a whole product, and several share L0 only if each is one tile"
        self.model.require("batches", all_of([t.singleCoreM >= t.m, t.singleCoreN >= t.n, *counts]), KERNEL, why)

    def _product_bytes(self, m: Value, n: Value, k: Value) -> Value:
        p, chip = self.p, self.chip
        c0 = fractal_depth(p, chip)
        extents = align_up(m, row_unit(p, chip, "a")) + align_up(n, row_unit(p, chip, "b"))
        inputs = extents * align_up(k, max(FRACTAL, c0)) * BLOCK_BYTES // c0
        return inputs + p.bias_type.bytes * align_up(n, FRACTAL) if p.bias else inputs
