"""The problems of CUTLASS's GEMM and convolution kernels, in the vendor's own names."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from tilesat.schemas.base import Count, Schema, Size, one_word_of, split_list
from tilesat.schemas.dtypes import DataType, DType
from tilesat.schemas.errors import InputError
from tilesat.schemas.names import fold, resolve_name

MARGIN_RULE = "register-margin"  # named by the models and by the reports about tables
SHAPES = ("threadblock_shape", "warp_shape", "instruction_shape")
WARP_GROUP_ROWS = 64  # of the instructions of 3.x kernels, at least
SPLIT_K_MODES = ("none", "serial", "parallel")
SPECIAL_OPTIMIZATIONS = ("none", "conv_filter_unity", "deconv_double_upsampling")
GEMM_MODES = ("tn", "nt")
ACTIVATIONS = {"identity": "", "relu": "Relu", "hswish": "HSwish"}  # and their part in an epilogue's name
EPILOGUES = tuple(
    f"{bias}LinearCombination{activation}{clamp}"
    for bias in ("BiasAdd", "")
    for activation in ACTIVATIONS.values()
    for clamp in ("", "Clamp")
)
CHANNEL_BLOCKS = {"NC4HW4": 4, "NC32HW32": 32, "NC64HW64": 64}
_TENSOR_LAYOUTS = ("NCHW", "NHWC", *CHANNEL_BLOCKS, "NC8HW8", "NC16HW16", "C4HWN4")
_FILTER_LAYOUTS = ("C4RSK4", "C32RSK32", "C64RSK64", "K4RSC4", "CK4RS4", "CK8RS8", "CK16RS16")


def read_layout(word: Any) -> str:
    """Reads `row`, `col`, and CUTLASS's own spellings such as `cutlass::layout::RowMajor`."""
    spelling = fold(str(word).rpartition("::")[2]).removesuffix("major")
    return resolve_name("layout", {"column": "col"}.get(spelling, spelling), ("row", "col"))


def read_shape(value: Any, name: str = "a shape") -> Sequence[Any]:
    """Reads `[128, 128, 32]`, `128,128,32` and `128x128x32`."""
    sizes = split_list(value.lower().replace("x", ",")) if isinstance(value, str) else value
    if not isinstance(sizes, list | tuple) or len(sizes) != 3:
        raise InputError(f"{name} is three sizes, m, n and k, not {str(value)[:60]!r}")
    return sizes


def flat_shapes(given: Mapping[str, Any]) -> dict[str, Any]:
    """`given` with each whole shape as the vendor's three fields, such as `warp_shape_m`, `_n` and `_k`."""
    shapes = {fold(shape): shape for shape in SHAPES}
    names = set(map(fold, given))
    flat: dict[str, Any] = {}
    for name, value in given.items():
        if shape := shapes.get(fold(name)):
            axes = dict(zip((f"{shape}_{axis}" for axis in "mnk"), read_shape(value, shape), strict=True))
            if twice := [axis for axis in axes if fold(axis) in names or axis in flat]:
                raise InputError(f"{twice[0]} is given twice, once as part of {shape}")
            flat |= axes
        else:
            flat[name] = value
    return flat


def _read_pair(value: Any) -> Any:
    """One number stands for both height and width."""
    items = [value] if isinstance(value, int) else split_list(value)
    return [*items, *items] if isinstance(items, list | tuple) and len(items) == 1 else items


_OpClass = Literal["simt", "tensorop"]
_ConvOp = Literal["fprop", "dgrad", "wgrad"]
_ConvType = Literal["Convolution", "DepthwiseConvolution", "RegionRestrictedConvolution"]

Layout = Annotated[Literal["row", "col"], BeforeValidator(read_layout)]
OpClass = Annotated[_OpClass, one_word_of(*get_args(_OpClass))]
ConvOp = Annotated[_ConvOp, one_word_of(*get_args(_ConvOp))]
ConvType = Annotated[_ConvType, one_word_of(*get_args(_ConvType))]
TensorLayout = Annotated[str, one_word_of(*_TENSOR_LAYOUTS)]
FilterLayout = Annotated[str, one_word_of(*_TENSOR_LAYOUTS, *_FILTER_LAYOUTS)]
Pair = Annotated[tuple[Size, Size], BeforeValidator(_read_pair)]


def _from(name: str, follow: Callable[[Any], Any] = lambda value: value) -> Callable[[dict[str, Any]], Any]:
    """A default that follows from an earlier field."""
    return lambda earlier: follow(earlier[name])


def _accumulator(element: DataType) -> DataType:
    return DataType.INT32 if element.is_integer else DataType.FLOAT32


def _output(element: DataType) -> DataType:
    return element if element in (DataType.FLOAT16, DataType.BFLOAT16) else _accumulator(element)


class GemmProblem(Schema):
    """A GEMM's sizes, types and layouts."""

    m: Size = Field(description="rows of A and C")
    n: Size = Field(description="columns of B and C")
    k: Size = Field(description="columns of A and rows of B")
    element_A: DType = Field(DataType.FLOAT16, description="f32, tf32, f16, bf16 or s8; also read as dtype")
    layout_A: Layout = Field("row", description="row or col; a transposed operand is col, also read as trans_a=true")
    element_B: DType = Field(default_factory=_from("element_A"), description="the same as element_A")
    layout_B: Layout = Field("row", description="row or col; also read as trans_b")
    element_C: DType = Field(
        default_factory=_from("element_A", _output),
        description="by default a 16-bit input's own type, and else the accumulator's; also read as out_dtype",
    )
    layout_C: Layout = Field("row", description="with col, the kernel computes the transpose: its M runs along n")
    element_accumulator: DType = Field(
        default_factory=_from("element_A", _accumulator), description="f32, or s32 for s8; f16 inputs also allow f16"
    )
    op_class: OpClass = Field(
        default_factory=_from("element_A", lambda element: "simt" if element == DataType.FLOAT32 else "tensorop"),
        description="simt for f32, and tensorop for the other types",
    )
    lda: Size | None = Field(None, description="leading dimension of A, in elements; by default it is packed")
    ldb: Size | None = Field(None, description="the same for B")
    ldc: Size | None = Field(None, description="the same for C")
    address_alignment: Size = Field(256, description="bytes that divide the addresses of A, B and C")

    def storage(self, operand: str) -> tuple[int, int]:
        """The contiguous extent and the leading dimension of `A`, `B` or `C`."""
        rows, columns, layout, leading = {
            "A": (self.m, self.k, self.layout_A, self.lda),
            "B": (self.k, self.n, self.layout_B, self.ldb),
            "C": (self.m, self.n, self.layout_C, self.ldc),
        }[operand]
        extent = columns if layout == "row" else rows
        return extent, leading or extent

    @model_validator(mode="after")
    def _has_whole_elements(self) -> Self:
        for operand in "ABC":
            if 8 * self.address_alignment % min(getattr(self, f"element_{operand}").bits, 64):
                raise ValueError(f"address_alignment={self.address_alignment} splits an element of {operand}")
        return self

    @model_validator(mode="after")
    def _rows_do_not_overlap(self) -> Self:
        for operand in "ABC":
            extent, leading = self.storage(operand)
            if leading < extent:
                raise ValueError(
                    f"ld{operand.lower()}={leading} is less than the {extent} contiguous elements of {operand}"
                )
        return self


class ConvProblem(Schema):
    """Sizes are those of the forward convolution, whichever gradient is computed."""

    batch: Size = Field(1, description="images")
    ci: Size = Field(description="input channels of the forward convolution")
    hi: Size = Field(description="input height")
    wi: Size = Field(description="input width")
    co: Size = Field(description="output channels")
    kh: Size = Field(description="filter height")
    kw: Size = Field(description="filter width")
    stride: Pair = Field((1, 1), description="one number, or height,width")
    pad: Annotated[tuple[Count, Count], BeforeValidator(_read_pair)] = Field((0, 0), description="on each side")
    dilation: Pair = Field((1, 1), description="one number, or height,width")
    conv_op: ConvOp = Field("fprop", description="fprop, dgrad or wgrad")
    element_src: DType = Field(DataType.INT8, description="s8, s4, u4, f16 or f32; also read as dtype")
    layout_src: TensorLayout = Field(
        default_factory=_from("element_src", lambda element: "NHWC" if element.is_integer else "NCHW"),
        description="NCHW, NHWC, NC4HW4, NC32HW32 or NC64HW64; by default NHWC for integers and else NCHW",
    )
    element_filter: DType = Field(
        default_factory=_from("element_src", lambda element: DataType.INT4 if element.bits == 4 else element),
        description="by default element_src, or s4 for u4",
    )
    element_dst: DType = Field(default_factory=_from("element_src"), description="also read as out_dtype")
    layout_dst: TensorLayout = Field(default_factory=_from("layout_src"), description="by default layout_src")
    element_bias: DType = Field(
        default_factory=_from("element_dst", lambda element: DataType.INT32 if element.is_integer else element),
        description="by default s32 for an integer output, and else element_dst",
    )
    element_accumulator: DType = Field(
        default_factory=_from("element_src", _accumulator), description="by default s32 for integers, and else f32"
    )
    groups: Size = Field(1, description="1 for a dense convolution, and ci for a depthwise one")
    convolution_type: ConvType = Field(
        default_factory=_from("groups", lambda groups: "Convolution" if groups == 1 else "DepthwiseConvolution"),
        description="Convolution, DepthwiseConvolution or RegionRestrictedConvolution; by default as groups says",
    )
    element_rin: DType | None = Field(None, description="type of a region-restricted convolution's input mask")
    element_rout: DType | None = Field(default_factory=_from("element_rin"), description="type of its output mask")
    activation: Annotated[str, one_word_of(*ACTIVATIONS)] = Field("identity", description="identity, relu or hswish")

    @property
    def output(self) -> tuple[int, ...]:
        """Height and width."""
        axes = zip((self.hi, self.wi), (self.kh, self.kw), self.stride, self.pad, self.dilation, strict=True)
        return tuple((size + 2 * pad - gap * (taps - 1) - 1) // stride + 1 for size, taps, stride, pad, gap in axes)

    @model_validator(mode="after")
    def _is_a_convolution(self) -> Self:
        if min(self.output) < 1:
            raise ValueError(f"a {self.kh}x{self.kw} filter does not fit the padded {self.hi}x{self.wi} input")
        if self.ci % self.groups or self.co % self.groups:
            raise ValueError(f"groups={self.groups} must divide ci={self.ci} and co={self.co}")
        pixels = self.batch * self.output[0] * self.output[1]
        for name, size in (("output pixels", pixels), ("ci x kh x kw", self.ci * self.kh * self.kw)):
            if size >= 2**31:
                raise ValueError(f"{name} = {size} does not fit the int that CUTLASS holds it in")
        return self
