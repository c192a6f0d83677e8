"""The bias and the scales that the cube applies: those of the fixpipe, MX scales, and the tile of block scales."""

from tilesat.models.ascend.units import ARCH_950, ARCH_A2, FRACTAL, is_950
from tilesat.models.matmul import epilogue
from tilesat.models.matmul.fields import MX_K, SCALE_BLOCK, declare
from tilesat.models.matmul.residency import resident, streamed
from tilesat.schemas.chips import Chip
from tilesat.schemas.dtypes import DataType
from tilesat.schemas.errors import InputError
from tilesat.schemas.problems.product import Product
from tilesat.solver.expr.expression import Expr, align_up, all_of, ceil_div, divides
from tilesat.solver.fields import multiples
from tilesat.solver.model import HARDWARE, KERNEL, Model

MX_GROUP = 32  # the values along K that share a one-byte scale
_MX_L0_BYTES = 4096  # beside each of L0A and L0B
_MOST_BLOCK_SCALED = 32768  # elements of a tile


def check_chip(p: Product, chip: Chip) -> None:
    """Refuses types and scales that the chip does not take."""
    chip.check_multiplies(p.cube_type)
    if not p.is_weight_only:
        chip.check_multiplies(p.b_type)
    if p.b_scale in ("mx", "block") and not is_950(chip):
        raise InputError(f"scale_b={p.b_scale} is modelled only on the 950, not on {chip.name}")
    if p.scale_a == "token" and chip.npu_arch not in (ARCH_A2, ARCH_950):
        raise InputError(f"scale_a=token is modelled on the A2, A3 and 950, not on {chip.name}")


def column_buffers(model: Model, p: Product, chip: Chip, copies: int = 1) -> None:
    """The bias and the scales of a tile's columns, unless a vector core applies them."""
    t = model.symbols
    if p.bias and not epilogue.adds_bias(p, chip):
        model.buffer(chip.l1, "bias", p.bias_type.bytes * t.baseN, copies=copies)
        bias_table(model, chip)
    is_applied_elsewhere = epilogue.is_needed(p, chip) or p.is_weight_only
    if p.b_scale == "channel" and p.out_dtype != DataType.INT32 and not is_applied_elsewhere:
        model.buffer(chip.l1, "scale", 8 * t.baseN, copies=copies)


def bias_table(model: Model, chip: Chip) -> None:
    """The cube reads a bias of any type as 4-byte values."""
    if chip.bt:
        model.memory(chip.bt, rule="bias-table")
        model.buffer(chip.bt, "bias", 4 * model.symbols.baseN)


def add_scales(model: Model, p: Product, chip: Chip) -> None:
    """The fields, buffers and rules of the scales that change along K."""
    t = model.symbols
    _note_unused_types(model, p)
    if p.b_scale == "mx":
        _mx_buffers(model, p, chip)
        _mx_rules(model, p)
    if p.b_scale == "block":
        is_planned = (t.baseK == SCALE_BLOCK) & (t.baseM * t.baseN <= _MOST_BLOCK_SCALED)
        model.require("block-tile", is_planned, KERNEL, "a tile is one block of scales deep, and fits UB (inferred)")


def _note_unused_types(model: Model, p: Product) -> None:
    """A table may give a type to rows that lack its operand, so this is no error."""
    if p.bias_dtype and not p.bias:
        model.notes.append("No bias is counted: bias_dtype applies only with bias=true.")
    if p.scale_dtype and p.b_scale == "none":
        model.notes.append("No scales are counted: scale_dtype applies only with a scale_b.")


def _mx_buffers(model: Model, p: Product, chip: Chip) -> None:
    t = model.symbols
    if streamed(p):
        depths = multiples(MX_K, covering=p.k, most=chip.l1 * MX_GROUP // (2 * FRACTAL))
        declare(model, {"scaleKL1": depths}, {"scaleKL1": "the K that one load of MX scales covers"})
    for side in streamed(p):
        model.buffer(chip.l1, f"{side.name.upper()} scales", side.base * ceil_div(t.scaleKL1, MX_GROUP), copies=2)
    for side in resident(p):
        size = Expr.named(f"panel_{side.axis}") * align_up(t.k, MX_K) // MX_GROUP
        model.buffer(chip.l1, f"{side.name.upper()} scales", size)


def _mx_rules(model: Model, p: Product) -> None:
    t = model.symbols
    model.require("mx-k", divides(MX_K, t.baseK), HARDWARE, "the cube takes MX scales in pairs along K")
    tiles = (t.dbL0A * t.baseM, t.dbL0B * t.baseN)
    fits = all_of(extent * t.baseK <= _MX_L0_BYTES * MX_GROUP for extent in tiles)
    model.require("mx-l0", fits, HARDWARE, f"the scales of an input's tiles fit their {_MX_L0_BYTES} bytes of L0")
    if sides := streamed(p):
        spans_loads = all_of(divides(side.k_step * t.baseK, t.scaleKL1) for side in sides) | (t.scaleKL1 >= t.k)
        model.require("mx-step", spans_loads, KERNEL, "one load of scales spans whole loads of each input, or all of K")
