"""The fields of a CATLASS GEMM's tiling, and the values that each is searched over."""

from dataclasses import dataclass

from tilesat.schemas.catlass import CatlassProblem
from tilesat.schemas.chips import Chip
from tilesat.solver.domain import multiples
from tilesat.solver.expr import Expr
from tilesat.solver.model import Model

STAGES = ("l1a", "l1b", "l0a", "l0b", "l0c")
FIXED_STAGES = {
    "pingpong": {"l1a": 2, "l1b": 2, "l0a": 2, "l0b": 2, "l0c": 1},
    "full-load-a": {"l1a": 1, "l1b": 2, "l0a": 2, "l0b": 2, "l0c": 1},
    "single-core-splitk": {"l0a": 2, "l0b": 2},
    "small": {"l0c": 1},
}
NOMINAL_SIZE, USUAL_OFFSET = 4096, 3
_MOST_STAGES, _MOST_OFFSET, _MOST_EXTENT = 4, 8, 16384
_ARCH_950 = "Ascend950"


@dataclass(frozen=True, eq=False)
class Tiling:
    m: Expr
    n: Expr
    k: Expr
    l1_m: Expr
    l1_n: Expr
    l1_k: Expr
    l0_m: Expr
    l0_n: Expr
    l0_k: Expr
    l1a: Expr
    l1b: Expr
    l0a: Expr
    l0b: Expr
    l0c: Expr
    unit_flag: Expr
    swizzle_offset: Expr
    swizzle_direction: Expr


def needs_alignment(p: CatlassProblem, chip: Chip) -> bool:
    return not (p.policy == "tla-pingpong" and chip.family == _ARCH_950)


def usual_stages(p: CatlassProblem) -> dict[str, int]:
    return FIXED_STAGES["pingpong"] | FIXED_STAGES.get(p.policy, {})


def choose_tiling(model: Model, p: CatlassProblem, chip: Chip) -> Tiling:
    for name in "mnk":
        model.size(name, getattr(p, name) or NOMINAL_SIZE, symbolic=True)
    a, b = (max(16, 256 // dtype.bits) if needs_alignment(p, chip) else 16 for dtype in (p.dtype_a, p.dtype_b))
    extents = {
        axis: multiples(unit, covering=model.sizes[axis], most=_MOST_EXTENT)
        for axis, unit in zip("mnk", (a, b, max(a, b)), strict=True)
    }
    l1 = {axis: model.choose(f"l1_{axis}", extents[axis], f"L1TileShape::{axis.upper()}") for axis in "mnk"}
    for axis in "mnk":
        if axis == "k" or p.policy == "single-core-splitk":
            model.choose(f"l0_{axis}", extents[axis], f"L0TileShape::{axis.upper()}")
        else:
            model.derive(f"l0_{axis}", l1[axis], f"L0TileShape::{axis.upper()}", free=True)
    fixed = FIXED_STAGES.get(p.policy, {})
    for name, usual in usual_stages(p).items():
        counts = [usual] if name in fixed else range(1, _MOST_STAGES + 1)
        model.choose(name, counts, f"stages of {name[-1].upper()} in {name[:2].upper()}")
        model.assume(name, usual)
    model.choose("unit_flag", [False, True][: 1 + (p.policy == "tla-pingpong")], "results leave L0C as they finish")
    model.choose("swizzle_offset", range(1, _MOST_OFFSET + 1), "tile rows or columns in one band")
    model.choose("swizzle_direction", [0, 1], "0 for bands of rows, 1 for bands of columns")
    t = Tiling(**model.names)
    model.assume("unit_flag", False)
    for name, code in (("swizzle_offset", USUAL_OFFSET), ("swizzle_direction", t.m <= t.n)):
        model.assume(name, code)
        model.hold(name, code)
    return t
