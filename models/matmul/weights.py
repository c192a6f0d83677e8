"""Weight-only quantisation. The cube takes one width, so vector cores widen B (`convert`) or split A (`expand`)."""

from tilesat.models.ascend.units import ARCH_950, ARCH_A2, byte_count, per_block, vector_cores
from tilesat.models.ascend.vector import VectorCosts, repeats_of
from tilesat.models.matmul.epilogue import open_ub
from tilesat.models.matmul.fields import declare
from tilesat.schemas.chips import Chip
from tilesat.schemas.dtypes import DataType
from tilesat.schemas.errors import InputError
from tilesat.schemas.problems.product import Product
from tilesat.solver.expr.expression import Value, ceil_div, divides, maximum
from tilesat.solver.fields import multiples
from tilesat.solver.model import KERNEL, Model

FIELDS = {"vecK": "rows of B that a vector core widens at a time", "vecN": "columns of B that it widens at a time"}


def check_chip(p: Product, chip: Chip) -> None:
    """Refuses a chip whose kernels do not dequantise in this way."""
    if p.dequant == "expand" and chip.npu_arch != ARCH_A2:
        raise InputError(f"dequant=expand is modelled only on the A2 and A3, not on {chip.name}")
    if chip.npu_arch not in (ARCH_A2, ARCH_950):
        raise InputError(f"weight-only quantisation is modelled on the A2, A3 and 950, not on {chip.name}")
    if not p.b_type.is_integer:
        chip.check_multiplies(p.b_type)


def add_weight_only(model: Model, p: Product, chip: Chip) -> None:
    """Adds the fields, buffers and rules of the problem's `dequant`."""
    check_chip(p, chip)
    model.estimated = True
    if p.dequant == "expand":
        expand_rule(model, p)
        model.notes.append(f"The tiling is for {p.terms} x m rows of {p.b_type}. The bytes in UB are not counted.")
    else:
        _convert(model, p, chip)
        model.notes.append("With dequant=convert, the bytes in UB are inferred. No vendor tiling confirms them.")


def expand_rule(model: Model, p: Product) -> None:
    if p.b_scale == "group":
        is_inside = divides(model.symbols.baseK, p.group_size)
        model.require("group-k", is_inside, KERNEL, "a cube instruction stays inside one group of scales (inferred)")


def _convert(model: Model, p: Product, chip: Chip) -> None:
    t, block = model.symbols, per_block(p.b_type)
    wide_bytes = 10 if p.dtype == DataType.BFLOAT16 else 6  # bfloat16 is reached through float32
    most = chip.ub // wide_bytes
    open_ub(model, chip)
    k_unit, n_unit = (block, 1) if p.trans_b else (1, block)
    pieces = multiples(k_unit, covering=p.k, most=most // n_unit), multiples(n_unit, covering=p.n, most=most // k_unit)
    declare(model, dict(zip(FIELDS, pieces, strict=True)), FIELDS)
    groups = ceil_div(t.vecK, p.group_size) if p.b_scale == "group" else 1
    model.buffer(chip.ub, "piece of B", byte_count(t.vecK * t.vecN, p.b_type))
    model.buffer(chip.ub, "widened piece", wide_bytes * t.vecK * t.vecN)
    model.buffer(chip.ub, "scales and offsets", 4 * t.vecN * groups)
    row = t.vecK if p.trans_b else t.vecN
    model.require("vec-align", divides(block, row), KERNEL, "a piece's stored rows are whole 32-byte blocks")
    if p.b_scale == "group":
        nests = divides(t.vecK, p.group_size) | divides(p.group_size, t.vecK)
        model.require("vec-group", nests, KERNEL, "a piece lies inside one group of scales, or spans whole groups")


def convert_cycles(costs: VectorCosts, p: Product, pieces: Value) -> Value:
    """The time in which one vector core would widen all of B: it casts, adds the offset and scales."""
    pieces = costs.model.define("pieces", pieces)
    compute = costs.compute({"cast": 1, "binary": 2}, repeats_of(p.k * p.n, 16), calls=pieces, bits=16)
    moved = byte_count(p.k * p.n, p.b_type) + byte_count(p.k * p.n, p.dtype)
    return maximum(compute, costs.copy(moved, copies=2 * pieces, is_double_buffered=True).cycles)


def partial_sums(p: Product) -> int:
    """How often the cube writes C. With `expand`, each group of scales has sums of its own."""
    return ceil_div(p.k, p.group_size) if p.dequant == "expand" and p.b_scale == "group" else 1


def expand_cycles(costs: VectorCosts, p: Product) -> Value:
    """The time in which all vector cores split A before the cube starts, and join its sums afterwards."""
    values = p.terms * p.m * (p.k + p.n * partial_sums(p))
    return costs.compute({"cast": 1, "binary": 2}, repeats_of(ceil_div(values, vector_cores(costs.chip))), calls=2)
