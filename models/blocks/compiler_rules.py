"""What the Triton-Ascend compiler does with a kernel, by its version and the chip."""

from tilesat.models.ascend.units import is_950
from tilesat.schemas.chips import Chip, GpuLimits
from tilesat.schemas.problems.blocks import BlocksProblem

PLANNED = ("triton-ascend", "tilelang-mlir")  # the front ends of one compiler, which plans UB itself
SIMT_UB, SIMT_ONLY_UB = 221184, 122880  # what a 950's data cache leaves of UB, in a kernel with SIMT parts or only them
FOLDING_RELEASE = (3, 6)  # from here on the grid is folded unasked, and an overflow is retried without doubling


def release(p: BlocksProblem) -> tuple[int, ...]:
    """The numbers of the Triton-Ascend version that the kernel names, or none."""
    if p.compiler is None or p.frontend != "triton-ascend":
        return ()
    return tuple(int(part) for part in p.compiler.split("+")[0].split(".")[:3] if part.isdecimal())


def folds_grid(p: BlocksProblem) -> bool:
    """Versions that fold the grid unasked ignore the switch, and never fold a kernel with atomics."""
    return not p.atomics if release(p) >= FOLDING_RELEASE else p.auto_blockify


def may_retry(p: BlocksProblem, chip: Chip | GpuLimits) -> bool:
    """Whether some version answers an overflow by compiling again without doubling."""
    return p.frontend in PLANNED and isinstance(chip, Chip) and not is_950(chip)


def does_retry(p: BlocksProblem, chip: Chip | GpuLimits) -> bool:
    """Whether the version that the kernel names is known to."""
    return release(p) >= FOLDING_RELEASE and may_retry(p, chip)


def doubles_l0c(p: BlocksProblem, chip: Chip) -> bool:
    """Whether multibuffer doubles every buffer in L0C."""
    return p.frontend in PLANNED and is_950(chip)
