"""The problems of the 3D convolution gradients, each written as its forward convolution."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import AfterValidator, Field, ValidatorFunctionWrapHandler, WrapValidator, model_validator

from tilesat.schemas.base import Count, Schema, Size, split_list
from tilesat.schemas.dtypes import DataType, DType
from tilesat.schemas.problems.cache import Cache

MAX_EXTENT, MAX_GROUPS, MAX_KERNEL, MAX_WIDTH, MAX_BYTE = 2**31 - 2, 65535, 511, 4096, 255
_MAX_STRIDE = {"D": 255, "H": 63, "W": 63}


def numbers(meaning: str, *counts: int) -> WrapValidator:
    """Reads a list of the last of these lengths. Each number of a shorter list stands for its neighbours too."""

    def read(value: Any, check: ValidatorFunctionWrapHandler) -> tuple[int, ...]:
        listed = split_list(value)
        items = list(listed) if hasattr(listed, "__len__") else [listed]
        if len(items) not in counts:
            raise ValueError(f"give {meaning}")
        return tuple(item for item in check(items) for _ in range(counts[-1] // len(items)))

    return WrapValidator(read)


def _supported(dtype: DataType) -> DataType:
    if dtype not in (DataType.FLOAT16, DataType.BFLOAT16, DataType.FLOAT32):
        raise ValueError("these kernels take float16, bfloat16 and float32")
    return dtype


_PER_AXIS = numbers("3 numbers, for D, H and W, or one for all", 1, 3)
_PER_SIDE = numbers("6 numbers (head, tail, top, bottom, left, right), or 3 for D, H and W, or one for all", 1, 3, 6)


class Axis(NamedTuple):
    """The convolution along one of D, H and W."""

    name: str
    size: int
    kernel: int
    stride: int
    dilation: int  # 1 if the kernel is 1
    before: int
    after: int
    output_padding: int

    @property
    def window(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def travel(self) -> int:
        """How far the window can move."""
        return self.size + self.before + self.after - self.window - self.output_padding

    @property
    def out(self) -> int:
        return self.travel // self.stride + 1

    @property
    def back_pads(self) -> tuple[int, int]:
        """The pads of the convolution that turns the zero-stuffed dy into dx."""
        return self.window - 1 - self.before, self.size - self.out * self.stride + self.before


class Conv3dProblem(Schema):
    """The filter gradient's problem, with the limits that all three operators share."""

    max_depth_pad: ClassVar[int] = MAX_EXTENT  # this kernel skips padded planes with 32-bit counters
    x_meaning: ClassVar[str] = "x_shape is N, Ci, D, H, W"

    x_shape: Annotated[tuple[Size, ...], numbers("5 numbers: N, Ci, D, H and W", 5)] = Field(
        description="N, Ci, D, H, W: the forward convolution's input"
    )
    filter_shape: Annotated[tuple[Size, ...], numbers("5 numbers: Co, Ci/groups, Kd, Kh and Kw", 5)] = Field(
        description="Co, Ci/groups, Kd, Kh, Kw"
    )
    stride: Annotated[tuple[Size, ...], _PER_AXIS] = Field((1, 1, 1), description="along D, H and W, or one for all")
    pad: Annotated[tuple[Count, ...], _PER_SIDE] = Field(
        (0,) * 6, description="head, tail, top, bottom, left, right; or one for each of D, H and W; or one for all"
    )
    dilation: Annotated[tuple[Size, ...], _PER_AXIS] = Field((1, 1, 1), description="along D, H and W, or one for all")
    groups: Size = Field(1, description="it divides Ci and Co")
    dtype: Annotated[DType, AfterValidator(_supported)] = Field(
        DataType.FLOAT16, description="float16, bfloat16 or float32"
    )
    hf32: bool = Field(
        False, description="multiply float32, and no other type, faster and less exactly; it changes only the cost"
    )
    core_num: Size | None = Field(None, description="use at most this many cores; by default all that the chip has")
    cache: Cache = "weights"

    @property
    def axes(self) -> list[Axis]:
        dilations = [
            step if kernel > 1 else 1 for kernel, step in zip(self.filter_shape[2:], self.dilation, strict=True)
        ]
        columns = self.x_shape[2:], self.filter_shape[2:], self.stride, dilations, self.pad[::2], self.pad[1::2]
        return [Axis(*row) for row in zip("DHW", *columns, self._output_padding(), strict=True)]

    def _output_padding(self) -> tuple[int, ...]:
        return 0, 0, 0

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        for limit, fault in self._faults():
            raise ValueError(f"{fault} (shape limit {limit})")
        return self

    def _faults(self) -> Iterator[tuple[str, str]]:
        """Each broken limit's name, and what breaks it."""
        (_, ci, *_), (co, per_group, *_) = self.x_shape, self.filter_shape
        if self.groups > MAX_GROUPS:
            yield "groups", f"groups is {self.groups}, and may be at most {MAX_GROUPS}"
        if ci % self.groups or co % self.groups:
            yield "groups", f"groups={self.groups} must divide both Ci={ci} and Co={co}"
        if per_group * self.groups != ci:
            wanted = f"Ci/groups is {ci}/{self.groups} = {ci // self.groups}"
            yield "groups", f"filter_shape[1] is {per_group}, but {wanted}; {self.x_meaning}"
        if max(*self.x_shape, *self.filter_shape) > MAX_EXTENT:
            yield "window", f"an extent of x_shape or filter_shape may be at most {MAX_EXTENT}"
        for axis in self.axes:
            yield from _axis_faults(axis, self.max_depth_pad)


def _axis_faults(axis: Axis, max_depth_pad: int) -> Iterator[tuple[str, str]]:
    ceilings = [
        ("kernel-size", "kernel", axis.kernel, MAX_EXTENT if axis.name == "D" else MAX_KERNEL),
        ("stride", "stride", axis.stride, _MAX_STRIDE[axis.name]),
        ("dilation", "dilation", axis.dilation, MAX_BYTE),
        ("pad", "pad", max(axis.before, axis.after), max_depth_pad if axis.name == "D" else MAX_BYTE),
        ("output-padding", "output padding", axis.output_padding, max(axis.stride, axis.dilation) - 1),
        ("window", "convolution's output", axis.out, MAX_EXTENT),
    ]
    for limit, what, value, most in ceilings:
        if value > most:
            yield limit, f"the {what} along {axis.name} is {value}, and may be at most {most}"
    if axis.out < 1:
        room = axis.travel + axis.window
        yield "window", f"the window spans {axis.window} along {axis.name}, but the padded x leaves it {room}"


class Conv3dInputProblem(Conv3dProblem):
    """The input gradient's problem."""

    max_depth_pad = MAX_BYTE

    def _faults(self) -> Iterator[tuple[str, str]]:
        yield from super()._faults()
        d, h, w = self.axes
        if d.stride > d.kernel:
            yield "depth-stride", f"the stride along D is {d.stride}, and may be at most the kernel's {d.kernel}"
        if (width := max(w.size, w.out * w.stride)) > MAX_WIDTH:
            yield "width", f"a row of x, or of dy times its stride, has {width} pixels, and may have {MAX_WIDTH}"
        for axis in (h, w):
            if (pad := max(axis.back_pads)) > MAX_BYTE:
                yield "back-pad", f"dy would be padded by {pad} along {axis.name}, and may be by at most {MAX_BYTE}"


class Conv3dTransposeProblem(Conv3dInputProblem):
    """The transposed convolution's problem. `x_shape` is its output."""

    x_meaning = "x_shape is the N, Ci, D, H, W of the transposed convolution's output, not of its input"

    output_padding: Annotated[tuple[Count, ...], _PER_AXIS] = Field(
        (0, 0, 0), description="what x_shape has beyond the last window, along D, H and W, or one for all"
    )

    def _output_padding(self) -> tuple[int, ...]:
        return self.output_padding
