"""The problems of MindSpore AKG's convolutions, matmul and vector kernels."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tilesat.schemas.base import MAX_SIZE, Count, Listed, Schema, Size, one_word_of, split_list
from tilesat.schemas.dtypes import DataType, DType
from tilesat.schemas.names import fold
from tilesat.schemas.problems.cache import Cache

MAX_BATCH_AXES = 8
MAX_TUNING_ATTRS = 64
MAX_AXES = 64
MAX_CANDIDATES = 1_000_000
BINDINGS = {"bind_block": "block", "bind_thread": "thread"}
TILING_KEYS = ("conv_tile", "dim", *BINDINGS)  # the attrs that hold tiles
GPU_TABLES = ("block_range", "block_mod", "thread_range", "thread_mod")
_NEW_SPACE = {"usenewspace", "tuneschedule", "tuneconstraints"}  # folded keys of tables that we refuse


def as_list(value: Any) -> list[Any]:
    """The items of a list, of its text, or of one value alone."""
    items = split_list(value.tolist() if hasattr(value, "tolist") else value)
    return list(items) if isinstance(items, list | tuple) else [items]


def as_numbers(value: Any) -> list[Any]:
    """As `as_list`, but in text a space parts numbers too, as in AKG's strings and in an array that numpy printed."""
    return " ".join(as_list(value)).split() if isinstance(value, str) else as_list(value)


def _numbers(*names: str, shortens: bool = False) -> BeforeValidator:
    """One number per name. A list that `shortens` may give one number for all, or one per axis."""

    def read(value: Any) -> list[Any]:
        items = as_numbers(value)
        if any(isinstance(item, str) and item.isalpha() for item in items):
            raise ValueError(f"give numbers ({', '.join(names)}), not words")
        if shortens and len(items) in (1, 2):
            return [item for item in items for _ in range(len(names) // len(items))]
        if len(items) != len(names):
            raise ValueError(f"give {len(names)} numbers ({', '.join(names)}), not {len(items)}")
        return items

    return BeforeValidator(read)


PerAxis = Annotated[tuple[Size, Size], _numbers("height", "width", shortens=True)]


class ConvProblem(Schema):
    """A forward convolution. A gradient is stated by the convolution that it belongs to."""

    fmap_shape: Annotated[tuple[Size, Size, Size, Size], _numbers("N", "Ci", "H", "W")] = Field(
        description="the forward input: images, channels, height, width"
    )
    filter_shape: Annotated[tuple[Size, Size, Size, Size], _numbers("Co", "Ci", "Kh", "Kw")] = Field(
        description="the filter: output channels, input channels, height, width"
    )
    pad: Annotated[tuple[Count, Count, Count, Count], _numbers("top", "bottom", "left", "right", shortens=True)] = (
        Field((0, 0, 0, 0), description="top, bottom, left, right; or one number per axis, or one for all")
    )
    stride: PerAxis = Field((1, 1), description="along the height and the width, or one number for both")
    dilation: PerAxis = Field((1, 1), description="along the height and the width, or one number for both")
    cache: Cache = "weights"

    @model_validator(mode="after")
    def _shapes_agree(self) -> Self:
        if self.fmap_shape[1] != self.filter_shape[1]:
            raise ValueError(
                f"fmap_shape has {self.fmap_shape[1]} channels but filter_shape takes {self.filter_shape[1]}; "
                "the orders are N,Ci,H,W and Co,Ci,Kh,Kw"
            )
        for index, axis in enumerate(("height", "width")):
            size = self.fmap_shape[2 + index]
            taps = self.filter_shape[2 + index]
            pads = self.pad[2 * index : 2 * index + 2]
            if max(pads) >= taps:
                raise ValueError(f"a pad of {max(pads)} along the {axis} must be less than the filter's {taps}")
            if size + sum(pads) < taps:
                raise ValueError(f"the padded input's {axis}, {size + sum(pads)}, is less than the filter's {taps}")
        return self


def _is_float(dtype: DataType) -> DataType:
    if dtype not in (DataType.FLOAT16, DataType.FLOAT32):
        raise ValueError("AKG's matmul takes float16 or float32")
    return dtype


def _read_batch(value: Any) -> Any:
    """A number stays a number, since the number 1 has no batch axis and the list [1] has one."""
    is_list = isinstance(value, list | tuple) or (isinstance(value, str) and any(mark in value for mark in "[(,"))
    axes = _BatchAxes.parse({"axes": as_list(value)}, "batch").axes
    if math.prod(axes) > MAX_SIZE:
        raise ValueError(f"the axes hold more than {MAX_SIZE} products")
    return axes if is_list else axes[0]


class _BatchAxes(Schema):
    axes: tuple[Size, ...] = Field(max_length=MAX_BATCH_AXES)


def _are_switches(names: tuple[str, ...]) -> tuple[str, ...]:
    """A switch is written into the attrs beside the tiling, so it must not take the place of one of its keys."""
    for name in names:
        if fold(name) in map(fold, (*TILING_KEYS, "bypass")):
            raise ValueError(f"{name} is part of the tiling, and no switch")
    return names


Float = Annotated[DType, AfterValidator(_is_float)]


class AkgMatmulProblem(Schema):
    """A matmul as AKG states it."""

    m: Size = Field(description="rows of A and C")
    k: Size = Field(description="columns of A and rows of B")
    n: Size = Field(description="columns of B and C")
    batch: Annotated[int | tuple[int, ...], BeforeValidator(_read_batch)] = Field(
        1, description="independent products: a number, or the list of batch axes"
    )
    adj_x: bool = Field(False, description="A is stored transposed")
    adj_y: bool = Field(False, description="B is stored transposed")
    left_format: Annotated[Literal["zZ", "zN"], one_word_of("zZ", "zN")] = Field(
        "zN", description="A's layout of fractals: zZ or zN"
    )
    right_format: Annotated[Literal["zZ", "zN", "nZ"], one_word_of("zZ", "zN", "nZ")] = Field(
        "zN", description="B's layout of fractals: zZ, zN or nZ"
    )
    dtype: Float = Field(DataType.FLOAT16, description="type of A and B: float16 or float32")
    out_dtype: Float = Field(
        default_factory=lambda problem: problem.get("dtype", DataType.FLOAT16),
        description="type of C: float16 or float32; by default dtype",
    )
    tuning_attrs: Annotated[tuple[str, ...], Listed, AfterValidator(_are_switches)] = Field(
        (), max_length=MAX_TUNING_ATTRS, description="compiler switches to tune as well; each adds a field of 0 or 1"
    )
    cache: Cache = "weights"

    @property
    def batch_axes(self) -> tuple[int, ...]:
        """The extents of the batch axes. A batch of 1 has none."""
        if isinstance(self.batch, tuple):
            return self.batch
        return () if self.batch == 1 else (self.batch,)


class Transposes(Schema):
    """`adj_x` and `adj_y`, as typed in one word."""

    flags: Annotated[tuple[bool, bool], Listed]


Ranges = tuple[tuple[Size, Count], ...]
Mods = Annotated[tuple[Annotated[tuple[Size], BeforeValidator(as_list)], ...], Listed]


class TuningTables(Schema):
    """The tables in which AKG's compiler reports what may be tuned in a vector or GPU kernel."""

    index: tuple[tuple[Count, Count], ...] = Field(
        min_length=1, max_length=MAX_AXES, description="each loop axis, as [band, axis]"
    )
    c1_range: Ranges = Field(description="per axis, the least and the greatest outer tile")
    c1_mod: Mods = Field(description="per axis, what an outer tile inside its range is a multiple of")
    c0_range: Ranges | None = Field(None, description="as c1_range, for the inner tile; needed with inner")
    c0_mod: Mods | None = Field(None, description="as c1_mod, for the inner tile; needed with inner")
    tuning_space: tuple[tuple[Size, ...], ...] | None = Field(
        None, max_length=MAX_CANDIDATES, description="the compiler's candidates, each with one outer tile per axis"
    )
    inner: bool = Field(False, description="search the inner tiles too, which AKG's tuner leaves at 1")
    block_range: Ranges | None = Field(None, description="on a GPU: the least and most blocks along x, y and z")
    block_mod: Mods | None = Field(None, description="on a GPU: the steps of block_range")
    thread_range: Ranges | None = Field(None, description="on a GPU: the least and most threads along x, y and z")
    thread_mod: Mods | None = Field(None, description="on a GPU: the steps of thread_range")

    @property
    def is_gpu(self) -> bool:
        """Whether the tables are those of a GPU kernel."""
        return self.thread_range is not None

    @model_validator(mode="before")
    @classmethod
    def _is_not_new_space(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        for name in given:
            if fold(str(name)) in _NEW_SPACE:
                raise ValueError(
                    f"{name} belongs to AKG's new space, whose constraints its public compiler never reports; "
                    "generate the tables without use_new_space"
                )
        return given

    @model_validator(mode="after")
    def _one_row_per_axis(self) -> Self:
        axes = len(self.index)
        for name in ("c1_range", "c1_mod", "c0_range", "c0_mod"):
            table = getattr(self, name)
            if table is not None and len(table) != axes:
                raise ValueError(f"{name} has {len(table)} rows but index has {axes}; give one row per axis")
        for number, row in enumerate(self.tuning_space or ()):
            if len(row) != axes:
                raise ValueError(f"row {number} of tuning_space has {len(row)} tiles but index has {axes} axes")
        if self.inner and None in (self.c0_range, self.c0_mod):
            raise ValueError("inner needs c0_range and c0_mod")
        return self

    @model_validator(mode="after")
    def _gpu_tables_are_whole(self) -> Self:
        missing = [name for name in GPU_TABLES if getattr(self, name) is None]
        if len(missing) == len(GPU_TABLES):
            return self
        if missing:
            raise ValueError(f"a GPU kernel needs all of {', '.join(GPU_TABLES)}; {missing[0]} is missing")
        for kind in ("block", "thread"):
            ranges, mods = len(getattr(self, f"{kind}_range")), len(getattr(self, f"{kind}_mod"))
            if ranges != mods or ranges < 3:
                raise ValueError(
                    f"{kind}_range and {kind}_mod need rows for x, y and z, and as many each; they have {ranges} "
                    f"and {mods}"
                )
        return self
