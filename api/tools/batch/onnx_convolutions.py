"""The convolutions of an ONNX model, and their gradients."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from tilesat.schemas.chips import Chip
from tilesat.schemas.dtypes import DataType
from tilesat.schemas.problems.conv import MAX_WIDTH
from tilesat.tools.batch.layers import Part, UnsupportedError
from tilesat.tools.batch.onnx_factors import Factors, factors
from tilesat.tools.batch.onnx_node import OnnxNode, Parts

_A2, _950 = 2201, 3510  # the `npu_arch` of the chips of `conv2d` and `conv3d`; A3 has that of A2
_AS_HALF = "This operator's model has only float16, so the layer is tiled in that type. The file's is {}."
_NOT_NARROW = "This operator has no model for {} on this chip, so the layer is tiled as float16."
_AS_COLUMN = f"A row may have {MAX_WIDTH} pixels, so a longer 1D signal is tiled as a column."
Totals = Callable[[list[int], list[int]], list[int]]  # the padding along each axis, from the strides and the windows


def _geometry(node: OnnxNode, inputs: Factors, x: tuple[int, ...], pads: Totals) -> dict[str, Any]:
    """The shapes, strides, dilations and pads of the convolution of `x`."""
    axes = len(x) - 2
    stride = node.numbers("strides") or [1] * axes
    dilation = node.numbers("dilations") or [1] * axes
    explicit = node.numbers("pads") or [0] * 2 * axes
    lengths = [len(stride), len(dilation), len(explicit), len(inputs.a), len(inputs.b)]
    if not 1 <= axes <= 3 or lengths != [axes, axes, 2 * axes, len(x), len(x)] or min(stride) < 1:
        raise UnsupportedError(
            f"its inputs {inputs.a} and {inputs.b} and its attributes make no 1D, 2D or 3D convolution"
        )

    before, after = explicit[:axes], explicit[axes:]
    mode = node.word("auto_pad")
    if mode in ("SAME_UPPER", "SAME_LOWER") or node.numbers("output_shape"):
        windows = [(taps - 1) * step + 1 for taps, step in zip(inputs.b[2:], dilation, strict=True)]
        totals = pads(stride, windows)
        smaller = [total // 2 for total in totals]
        larger = [total - total // 2 for total in totals]
        before, after = (smaller, larger) if mode == "SAME_UPPER" else (larger, smaller)
    pad = [side for sides in zip(before, after, strict=True) for side in sides]
    return {"x_shape": list(x), "filter_shape": list(inputs.b), "stride": stride, "dilation": dilation, "pad": pad}


def _with_axes(layer: Mapping[str, list[int]], axes: int) -> dict[str, Any]:
    """The same convolution with at least so many axes. The new ones come first, and have a size of 1."""
    ones = [1] * (axes - len(layer["stride"]))
    shapes = {name: [*layer[name][:2], *ones, *layer[name][2:]] for name in ("x_shape", "filter_shape")}
    steps = {name: [*ones, *layer[name]] for name in ("stride", "dilation")}
    return {**shapes, **steps, "pad": [0, 0] * len(ones) + layer["pad"]}


def _typed(node: OnnxNode, inputs: Factors, takes_narrow: bool = False) -> tuple[dict[str, Any], tuple[str, ...]]:
    """The groups and the type of an Ascend C convolution, and notes on the type."""
    dtype, notes = inputs.dtype, inputs.notes
    if dtype.bits < 16 and not takes_narrow:
        dtype, notes = DataType.FLOAT16, (_NOT_NARROW.format(dtype),)
    elif inputs.weight_dtype:
        notes = (f"Filters of {inputs.weight_dtype} are tiled as if they were already widened.",)
    return {"groups": node.number("group", 1), "dtype": dtype.value}, notes


def _conv(node: OnnxNode) -> Parts:
    inputs, chip = factors(node), node.target.chip

    def same(strides: list[int], windows: list[int]) -> list[int]:
        axes = zip(inputs.a[2:], strides, windows, strict=True)
        return [max((size - 1) // stride * stride + window - size, 0) for size, stride, window in axes]

    layer = _geometry(node, inputs, inputs.a, same)
    operations = 2 * node.output().size * math.prod(inputs.b[1:])
    arch = chip.npu_arch if isinstance(chip, Chip) else None
    is_3d, planar = len(inputs.a) == 5, _with_axes(layer, 2)
    for_akg = {"fmap_shape" if name == "x_shape" else name: value for name, value in planar.items()}
    akg_notes = () if inputs.dtype == DataType.FLOAT16 else (_AS_HALF.format(inputs.dtype),)
    suits_akg = not is_3d and node.number("group", 1) == 1
    if arch in (_A2, _950):
        own, notes = _typed(node, inputs, takes_narrow=arch == _950)
        yield Part("conv3d" if is_3d else "conv2d", {**planar, **own, "bias": inputs.has_bias}, operations, "", notes)
    elif suits_akg:
        yield Part("conv", for_akg, operations, "", akg_notes)
    is_padded_wide = any(pad >= planar["filter_shape"][2 + side // 2] for side, pad in enumerate(planar["pad"]))
    if node.target.gradients and suits_akg and not is_padded_wide:  # AKG wants each pad under the undilated filter
        yield Part("conv-backprop-input", for_akg, operations, ":dx", akg_notes)
        yield Part("conv-backprop-filter", for_akg, operations, ":dw", akg_notes)
    elif node.target.gradients:
        own, notes = _typed(node, inputs)
        yield Part("conv3d-backprop-input", _with_axes(layer, 3) | own, operations, ":dx", notes)
        yield Part("conv3d-backprop-filter", _with_axes(layer, 3) | own, operations, ":dw", notes)
    if arch not in (_A2, _950) and not suits_akg:
        raise UnsupportedError("before A2, only a 1D or 2D convolution without groups has a forward model", operations)


def _conv_transpose(node: OnnxNode) -> Parts:
    """The problem is the forward convolution that it reverses, so `x_shape` is the node's output."""
    inputs, x = factors(node), node.output().shape
    extra = node.numbers("output_padding") or [0] * (len(x) - 2)

    def cropped(strides: list[int], windows: list[int]) -> list[int]:
        axes = zip(inputs.a[2:], x[2:], strides, windows, extra, strict=False)
        return [(size - 1) * stride + window + more - out for size, out, stride, window, more in axes]

    layer = _geometry(node, inputs, x, cropped)
    own, notes = _typed(node, inputs)
    if len(x) == 3 and max(x[2], inputs.a[2] * layer["stride"][0]) > MAX_WIDTH:
        layer = {name: [*values, *([0, 0] if name == "pad" else [1])] for name, values in layer.items()}
        extra, notes = [*extra, 0], (*notes, _AS_COLUMN)
    layer = _with_axes(layer, 3)
    problem = {**layer, **own, "output_padding": [0] * (3 - len(extra)) + extra}
    operations = 2 * math.prod(inputs.a) * math.prod(inputs.b[1:])
    yield Part("conv3d-transpose", problem, operations, "", notes)
    if node.target.gradients:  # those of the reversed convolution, with x and dy in each other's place
        yield Part("conv3d", layer | own, operations, ":dx", notes)
        yield Part("conv3d-backprop-filter", layer | own, operations, ":dw", notes)


READERS: dict[str, Callable[[OnnxNode], Parts]] = {
    **dict.fromkeys(("Conv", "ConvInteger", "QLinearConv", "FusedConv"), _conv),
    "ConvTranspose": _conv_transpose,
}
