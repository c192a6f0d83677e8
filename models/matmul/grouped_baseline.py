"""The tiling that the stock GroupedMatmul chooses when its caller gives no `tuning_config`.

The rule is that of the vendor's host code (ops-transformer 05c401f9, `gmm/grouped_matmul/op_host/op_tiling`).
"""

from tilesat.core.operator import BaselineTiling
from tilesat.models.ascend.units import ARCH_A2, FRACTAL, is_950
from tilesat.schemas.chips import Chip
from tilesat.schemas.dtypes import DataType
from tilesat.schemas.problems.grouped import GroupedProblem
from tilesat.solver.expr.expression import align_up

_MOST_ROWS = 256
_L1_PART = 256 << 10  # one input gets this much of L1, and the other gets the rest


def stock_baseline(p: GroupedProblem, chip: Chip) -> BaselineTiling | None:
    """None for what the vendor tiles by other code: A8W4, a resident A, and on the 950 one group or any scales."""
    is_a8w4 = p.is_weight_only and p.dtype.is_integer
    is_a16w4_expanded = p.dequant == "expand" and p.b_type == DataType.INT4
    is_plain = p.b_type.bits >= 16 and p.b_scale == "none" and p.groups > 1
    is_known = chip.npu_arch == ARCH_A2 or (is_950(chip) and is_plain)
    if not is_known or is_a8w4 or is_a16w4_expanded or p.resident != "none":
        return None
    rows, columns, depth = _tile(p, chip)
    if min(rows, depth) < FRACTAL:
        return None
    room = chip.l1 - columns * (4 * p.bias + 8 * (p.dtype == DataType.INT8))
    a_part = _L1_PART if rows > columns else room - _L1_PART
    a_step, b_step = (
        8 * part // (2 * extent * depth * p.cube_type.bits)
        for part, extent in ((a_part, rows), (room - a_part, columns))
    )
    if (least := min(a_step, b_step)) < 1:
        return None
    a_step, b_step = a_step // least * least, b_step // least * least
    tile = {"baseM": rows, "baseN": columns, "baseK": depth, "singleCoreN": columns, "usedCoreNum": chip.cube_cores}
    buffers = {"stepKa": a_step, "stepKb": b_step, "depthA1": 2 * a_step, "depthB1": 2 * b_step}
    return BaselineTiling("GroupedMatmul's default", tile | buffers | {"dbL0A": 2, "dbL0B": 2, "dbL0C": 1})


def _tile(p: GroupedProblem, chip: Chip) -> tuple[int, int, int]:
    """The tile that fills half of L0B, and at most half of L0A and all of L0C."""
    bits = p.cube_type.bits
    is_wide = p.dtype == DataType.INT4 or (p.dequant == "expand" and p.n >= 2048 and not p.trans_b)
    columns = 512 if is_wide else 256
    depth = 4 * chip.l0b // (columns * bits) // FRACTAL * FRACTAL
    rows = min(_MOST_ROWS, 4 * chip.l0a // (max(depth, 1) * bits), chip.l0c // (4 * columns)) // FRACTAL * FRACTAL
    if chip.npu_arch == ARCH_A2:
        rows = min(rows, align_up(p.terms * p.m, FRACTAL))
    return rows, columns, depth
