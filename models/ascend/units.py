"""The units of an Ascend core, and the rules of a vector kernel's launch."""

from tilesat.schemas.chips import Chip, GpuLimits
from tilesat.schemas.dtypes import DataType
from tilesat.solver.expr.expression import Value, ceil_div
from tilesat.solver.model import CONVENTION, HARDWARE, Model

FRACTAL = 16  # the cube unit multiplies squares of 16 x 16 elements
BLOCK_BYTES = 32  # the unit in which UB and L1 are addressed
FRACTAL_BYTES = FRACTAL * BLOCK_BYTES  # one fractal of an input, whatever its type
LINE_BYTES = 512  # the unit in which L2 is read and written
ARCH_A2 = 2201  # the `npu_arch` of the A2 and A3
ARCH_950 = 3510  # the `npu_arch` of the Ascend 950
MAX_GRID = 65535  # the most blocks in one launch


def is_950(chip: Chip | GpuLimits) -> bool:
    """Whether the chip is of the 950 family."""
    return isinstance(chip, Chip) and chip.npu_arch == ARCH_950


def vector_cores(chip: Chip) -> int:
    """Where cube and vector units share a core, each of those cores runs a vector kernel."""
    return chip.vector_cores if chip.split_cores and chip.vector_cores else chip.cube_cores


def per_block(dtype: DataType) -> int:
    """The elements in 32 bytes."""
    return 8 * BLOCK_BYTES // dtype.bits


def byte_count(elements: Value, dtype: DataType) -> Value:
    """The bytes that so many elements take. Two 4-bit elements share a byte."""
    return ceil_div(elements, 2) if dtype.bits == 4 else elements * dtype.bytes


def launch_rules(model: Model, chip: Chip, cores: Value) -> None:
    """Require a number of blocks that can be launched and, by convention, at most one for each vector core."""
    model.require("grid", (cores >= 1) & (cores <= MAX_GRID), HARDWARE, f"a launch has 1 to {MAX_GRID} blocks")
    model.require("cores", cores <= vector_cores(chip), CONVENTION, "launch one block per core, and loop inside it")
