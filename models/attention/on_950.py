"""Attention on the 950. The cube writes scores straight into UB, and the vector cores write P straight into L1."""

from tilesat.models.attention.design import WIDE_HEAD, Design
from tilesat.schemas.chips import Chip
from tilesat.schemas.problems.attention import AttentionProblem
from tilesat.solver.expr.expression import Value, align_up, implies, select
from tilesat.solver.model import KERNEL, Model, Symbols

_SLICE = 128  # of a wide head's K and V in L1
_OUTPUT_UNIT = 64
_WIDEST_PARTIAL, _WIDEST_ACCUMULATOR = 128, 256  # that stay in UB
_WINDOW_BYTES = 32768  # through which a wider one passes, from the workspace
_MASK_BYTES, _STATISTICS_BYTES, _SCALES_BYTES, _PIECE_PAD_BYTES = 16384, 6912, 12288, 1024


def _is_sliced(p: AttentionProblem, t: Symbols) -> Value:
    return t.head_dim > WIDE_HEAD if p.dtype.bits == 16 else False


def l1_buffers(model: Model, p: AttentionProblem, chip: Chip, t: Symbols) -> None:
    """Q has two copies and P three. A wide 16-bit head has one Q, and loads K and V in slices."""
    e = p.dtype.bytes
    is_sliced = _is_sliced(p, t)
    width = select(is_sliced, 2 * _SLICE, t.head_dim + t.head_dim_v)
    model.buffer(chip.l1, "Q", e * t.rows * t.head_dim, copies=select(is_sliced, 1, 2))
    model.buffer(chip.l1, "K and V", e * t.block_kv * width, copies=t.kv_buffers)
    model.buffer(chip.l1, "P", e * t.rows * t.block_kv, copies=3)


def ub_buffers(model: Model, p: AttentionProblem, design: Design, chip: Chip, t: Symbols) -> None:
    """Each vector core holds half the rows of every tile."""
    half, width = t.rows // 2, align_up(t.head_dim_v, _OUTPUT_UNIT)
    model.buffer(chip.ub, "scores", 4 * half * t.block_kv, copies=2)
    model.buffer(chip.ub, "P", p.dtype.bytes * (half + 1) * t.block_kv, copies=2)
    model.buffer(chip.ub, "accumulator", select(width > _WIDEST_ACCUMULATOR, _WINDOW_BYTES, 4 * half * width))
    model.buffer(chip.ub, "partial output", select(width > _WIDEST_PARTIAL, _WINDOW_BYTES, 8 * half * width))
    model.buffer(chip.ub, "row statistics", _STATISTICS_BYTES)
    if p.causal:
        model.buffer(chip.ub, "mask", _MASK_BYTES)
    if design.widens_cache:
        piece = width * t.block_kv // 4  # elements: each vector core converts its half of a block in two pieces
        model.buffer(chip.ub, "narrow K or V", piece, copies=3)
        model.buffer(chip.ub, "converted K or V", 2 * piece + _PIECE_PAD_BYTES, copies=2)
        model.buffer(chip.ub, "scales", _SCALES_BYTES)


def rules(model: Model, p: AttentionProblem, t: Symbols) -> None:
    """Softmax follows each block, and the cube takes no more of a head than L1 holds."""
    inside = implies(_is_sliced(p, t), (t.d_step <= _SLICE) & (t.dv_step <= _SLICE))
    model.require("slice-steps", inside, KERNEL, f"L1 holds {_SLICE} columns of a wide head's K and V at a time")
    model.require("one-block", t.kv_stack == 1, KERNEL, "on the 950, a softmax step is one block of keys")


def outputs_in_workspace(p: AttentionProblem) -> int:
    """How many of the partial output and the accumulator are too wide for UB."""
    return (p.head_dim_v > _WIDEST_PARTIAL) + (p.head_dim_v > _WIDEST_ACCUMULATOR)
