"""The epilogue: vector cores scale a tile of sums in UB, some rows at a time, where the fixpipe cannot."""

from typing import NamedTuple

from tilesat.models.ascend.units import ARCH_950, ARCH_A2, is_950
from tilesat.models.ascend.vector import Instructions, VectorCosts, repeats_of
from tilesat.models.matmul.fields import declare
from tilesat.schemas.chips import Chip
from tilesat.schemas.dtypes import DataType
from tilesat.schemas.problems.product import Product
from tilesat.solver.expr.expression import Expr, Value, align_up, ceil_div, maximum, minimum
from tilesat.solver.model import KERNEL, Model

FIELDS = {"ubCalcM": "rows of a tile that UB holds at a time", "ubCalcN": "columns of a tile that UB holds at a time"}
VECTORS_PER_CUBE = 2
_KEPT_ON_A2 = 256  # bytes of UB that the vendor's platform layer does not hand out


class Plan(NamedTuple):
    """The bytes in UB: those for each of the `ubCalcM` rows, and the rest."""

    per_row: Value
    fixed: Value


def is_needed(p: Product, chip: Chip) -> bool:
    """Whether the result passes through UB. The fixpipe takes only 64-bit scales of columns, and no float bias."""
    if p.b_scale in ("none", "mx") or p.out_dtype.is_integer or chip.npu_arch not in (ARCH_A2, ARCH_950):
        return False
    if p.is_weight_only and (p.dequant == "expand" or not p.dtype.is_integer):  # the scales go with the dequantising
        return False
    has_float_bias = p.bias and p.dtype.is_integer and p.bias_type != DataType.INT32
    has_short_scales = p.scale_bytes != 8 and (chip.npu_arch == ARCH_A2 or p.b_scale == "channel")
    return p.scale_a in ("token", "group", "block") or has_float_bias or has_short_scales


def adds_bias(p: Product, chip: Chip) -> bool:
    """Whether the bias is added in UB. An int32 bias is added to the sums, before any scale."""
    return is_needed(p, chip) and p.bias and p.bias_type != DataType.INT32


def open_ub(model: Model, chip: Chip) -> Value:
    """Declares UB ahead of a stage's buffers, and returns the bytes that no earlier stage has taken."""
    if "ub" not in model.pools:
        model.memory(chip.ub, reserve=_KEPT_ON_A2 if chip.npu_arch == ARCH_A2 else 0)
    return model.pools["ub"].capacity - model.pools["ub"].peak()


def add_epilogue(model: Model, p: Product, chip: Chip, *, keeps_tile: bool = False) -> None:
    """Adds the fields, the buffers in UB and their rule. `ubCalcM` is the most that fits, as the vendor picks it."""
    t = model.symbols
    if p.b_scale == "block":
        model.buffer(chip.ub, "half a tile of two products and their sum", 6 * t.baseM * t.baseN)
        model.estimated = True
        model.notes.append("With block scales, the bytes in UB are inferred from the kernel's fixed plan.")
        return
    plan_for = _plan_950 if is_950(chip) else _plan_whole_tile if keeps_tile else _plan_rows
    widest = plan_for(p, chip, t.baseN)
    wanted = minimum(t.baseM, t.m)
    if is_950(chip):
        wanted = ceil_div(wanted, VECTORS_PER_CUBE)
    most = model.define("ub_rows", maximum(minimum(wanted, (open_ub(model, chip) - widest.fixed) // widest.per_row), 1))
    declare(model, {"ubCalcM": most, "ubCalcN": t.baseN}, FIELDS)
    plan = plan_for(p, chip, t.ubCalcN)
    model.buffer(chip.ub, "rows", plan.per_row, copies=t.ubCalcM)
    model.buffer(chip.ub, "what all rows share", plan.fixed)
    is_inside = (t.ubCalcM <= t.baseM) & (t.ubCalcN <= t.baseN)
    model.require("ub-tile", is_inside, KERNEL, "what UB holds is a part of one tile")


def _column_scale_bytes(p: Product) -> int:
    return p.scale_bytes if p.b_scale == "channel" else 0


def _plan_rows(p: Product, chip: Chip, width: Expr) -> Plan:
    """Each value has two int32 inputs, two 16-bit outputs and 8 bytes of scratch. Each further operand adds fp32s."""
    has_tokens, has_bias = p.scale_a == "token", adds_bias(p, chip)
    per_value = 20 + 2 * _column_scale_bytes(p) + 4 * (has_tokens or has_bias) + 4 * has_tokens + 4 * has_bias
    tokens = 32 * Expr.named("baseM") + 56 if has_tokens else 0
    return Plan(per_value * width + 8 * has_tokens, tokens + _bias_bytes(p, chip, width))


def _plan_whole_tile(p: Product, chip: Chip, width: Expr) -> Plan:
    rows = Expr.named("baseM")
    scales = 4 * align_up(rows, 8) + (8 * width if _column_scale_bytes(p) else 0)
    return Plan(16 * width, (32 + 4 * width) * rows + scales + _bias_bytes(p, chip, width))


def _plan_950(p: Product, chip: Chip, width: Expr) -> Plan:
    return Plan(2 * (4 + p.out_dtype.bytes) * width + 8, _column_scale_bytes(p) * width + 56)


def _bias_bytes(p: Product, chip: Chip, width: Expr) -> Value:
    """Two copies as stored, and one in fp32."""
    return (2 * p.bias_type.bytes + 4) * width if adds_bias(p, chip) else 0


def tile_cycles(costs: VectorCosts, p: Product, rows: Value, columns: Value, steps: Value | None = None) -> Value:
    """The time in which a cube's two vector cores finish one tile. Each takes half of the rows, in `steps`."""
    t, chip = costs.model.symbols, costs.chip
    share = ceil_div(rows, VECTORS_PER_CUBE)
    repeats = repeats_of(share * columns)
    if p.b_scale == "block":  # each block of K is scaled and added to the sum
        return costs.compute({"binary": 2}, repeats, calls=1) * t.k_tiles
    if steps is None:
        steps = ceil_div(share, minimum(t.ubCalcM, t.ub_rows)) * ceil_div(t.baseN, t.ubCalcN)
    instructions: Instructions = {"cast": 2, "binary": 1 + (p.scale_a == "token") + adds_bias(p, chip)}
    compute = costs.compute(instructions, repeats, calls=steps)
    value_bytes = p.out_dtype.bytes + (4 if chip.npu_arch == ARCH_A2 else 0)  # A2's sums come through a workspace
    return maximum(compute, costs.copy(share * columns * value_bytes, copies=2 * steps, is_double_buffered=True).cycles)
