"""A 3D convolution's shape in the cube's units, and the part of the chip that it may use."""

import math
from dataclasses import dataclass
from typing import Self

from tilesat.core.operator import Work
from tilesat.models.ascend.units import BLOCK_BYTES
from tilesat.models.ascend.work import convolution_work
from tilesat.schemas.chips import Chip
from tilesat.schemas.dtypes import DataType
from tilesat.schemas.errors import InputError
from tilesat.schemas.problems.conv import Axis, Conv3dProblem
from tilesat.solver.expr.expression import Value, align_up, all_of, ceil_div, select
from tilesat.solver.model import Model

RESULT_BYTES = 1024  # 16 x 16 sums, in float32


def merge_groups(ci: int, co: int, groups: int, c0: int, *, for_filter: bool) -> tuple[int, int, int]:
    """The number of merged groups, and the channel blocks of x and of dy in each.

    Groups are merged, under a block-diagonal filter, until they fill whole blocks.
    """
    inputs, outputs = ci // groups, co // groups
    merged = min(groups, math.lcm(c0 // math.gcd(inputs, c0), 16 // math.gcd(outputs, 16)))
    unit = 16 if for_filter or merged < groups else c0
    return ceil_div(groups, merged), ceil_div(merged * inputs, c0), align_up(merged * outputs, unit) // c0


@dataclass(frozen=True)
class Geometry:
    batch: int
    groups: int  # after merging
    ci1: int  # channel blocks of x in one merged group
    co1: int  # and of dy
    d: Axis
    h: Axis
    w: Axis
    element: int  # bytes

    @classmethod
    def of(cls, p: Conv3dProblem, *, for_filter: bool) -> Self:
        element = p.dtype.bytes
        blocks = merge_groups(p.x_shape[1], p.filter_shape[0], p.groups, BLOCK_BYTES // element, for_filter=for_filter)
        d, h, w = p.axes
        return cls(p.x_shape[0], *blocks, d, h, w, element)

    @property
    def c0(self) -> int:
        """The channels of one block."""
        return BLOCK_BYTES // self.element

    @property
    def pair(self) -> int:
        """The blocks that make 16 channels: 2 for float32, and else 1."""
        return 16 // self.c0

    @property
    def kk(self) -> int:
        """The filter's taps in one plane."""
        return self.h.kernel * self.w.kernel


def rows_touched(pixels: Value, width: int) -> Value:
    """The rows to reserve for a run of pixels that starts at any multiple of its own length."""
    return ceil_div(pixels, width) + select(all_of([pixels % width != 0, width % pixels != 0]), 1, 0)


def usable_part(chip: Chip, p: Conv3dProblem) -> Chip:
    """The chip with only the cores that the problem may use."""
    chip.check_multiplies(p.dtype)
    if p.core_num and p.core_num > chip.cube_cores:
        raise InputError(f"core_num is {p.core_num}, but {chip.name} has {chip.cube_cores} cores: choose another chip")
    return chip.model_copy(update={"cube_cores": p.core_num or chip.cube_cores})


def multiplied_type(model: Model, p: Conv3dProblem) -> DataType:
    """The type at whose speed the cube works. The vendor reads `hf32` only for float32, and a result says so."""
    if p.hf32 and p.dtype != DataType.FLOAT32:
        model.notes.append(f"hf32 changes nothing for {p.dtype}: the vendor's kernels read it only for float32.")
    return DataType.TFLOAT32 if p.hf32 and p.dtype == DataType.FLOAT32 else p.dtype


def conv3d_work(p: Conv3dProblem) -> Work:
    """The least work of the convolution or of a gradient."""
    return convolution_work(p.x_shape, p.filter_shape, [axis.out for axis in p.axes], p.dtype)
