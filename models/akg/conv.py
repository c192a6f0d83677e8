"""AKG's four convolutions: forward, forward with batch-norm sums, and the two gradients."""

import math

from tilesat.models.akg.cube import USABLE_UB, CubeWork, cube_buffers, declare_akg_set, minimize_cycles, require_domains
from tilesat.models.akg.geometry import Geometry
from tilesat.models.akg.image import (
    UNCHECKED,
    Image,
    choose_l0,
    convolution,
    cut_image,
    gradient_rules,
    image_rules,
    require_of_problem,
    shared_conventions,
    within_rules,
)
from tilesat.models.ascend.units import FRACTAL
from tilesat.schemas.chips import Chip
from tilesat.schemas.problems.akg import ConvProblem
from tilesat.schemas.terms import Memory
from tilesat.solver.expr.expression import Value, align_up, all_of, any_of, ceil_div
from tilesat.solver.fields import multiples
from tilesat.solver.model import CONVENTION, KERNEL, Model

MAX_IMAGES = 32  # in one batch of the filter gradient


def conv(p: ConvProblem, chip: Chip) -> Model:
    """MindSpore AKG's 2-D convolution, with fp16 inputs and fp32 sums.

    An L1 tile is `tile_h` x `tile_w` positions of one padded image with all its channels, and the filters of `tile_co`
    output channels. That is a product of (output pixels) x (input channels x filter taps) x `tile_co`, which the cube
    unit takes in L0 tiles of `tile_m` x `tile_k` x `tile_n`. Channels are rounded up to 16, padding is never stored,
    and last tiles may be short.

    The rule set `akg` lists the rows of AKG's own tuner, and like it takes every dilation as 1.
    """
    return _forward("conv", p, chip, ub_bytes=2)


def conv_bn1(p: ConvProblem, chip: Chip) -> Model:
    """MindSpore AKG's convolution that also sums the result and its square, for batch normalisation.

    It is tiled as `conv` is. UB holds the fp32 result and its square, which is four times what `conv` keeps there.

    The rule set `akg` lists the rows of AKG's own tuner, and like it takes every dilation as 1.
    """
    return _forward("conv-bn1", p, chip, ub_bytes=8)


def _forward(name: str, p: ConvProblem, chip: Chip, ub_bytes: int) -> Model:
    """The model of both forward convolutions. `ub_bytes` is what one element of the result takes in UB."""
    model = Model(name)
    g = Geometry.forward(p)
    depth = g.inputs * g.taps
    channels = multiples(FRACTAL, covering=g.outputs)
    image = cut_image(model, p, g)
    bypass = model.choose("bypass", [0, 1], "1: the filter goes straight to L0B, and skips L1")
    co = model.choose("tile_co", channels, "output channels in an L1 tile")
    n = choose_l0(model, "n", channels)
    m = choose_l0(model, "m", multiples(FRACTAL, covering=g.height.outputs * g.width.outputs))
    k = choose_l0(model, "k", multiples(FRACTAL, covering=depth))
    model.show_fields(["tile_h", "tile_co", "tile_m", "tile_k", "tile_n", "tile_w", "bypass"])
    require_domains(model)

    input_bytes = model.buffer(chip.l1, "input", 2 * g.inputs * image.pixels)
    filter_bytes = model.buffer(chip.l1, "filter", 2 * depth * co * (bypass == 0))
    work = CubeWork(
        jobs=g.images * image.tiles * ceil_div(g.outputs, co),
        steps=1,
        gemm=(image.rounded_outputs, depth, co),
        tile=(m, k, n),
        loaded=input_bytes + filter_bytes,
        bypassed=(False, bypass == 1),
    )
    cube_buffers(model, chip, work, ub_bytes)
    image_rules(model, image)
    within_rules(model, m, image.rounded_outputs, n, co)

    shared_conventions(model, image, 2 * g.inputs * image.estimated_pixels + filter_bytes, 2 * ub_bytes * m * n)
    why = "AKG bypasses L1 only with all output channels in one tile, and only when 16 divides their number"
    model.require("bypass-whole", (bypass == 0) | (co == p.filter_shape[0]), CONVENTION, why)
    declare_akg_set(model, UNCHECKED | {"one-head", "one-tail"})
    x, filters, y = _tensor_bytes(p)
    minimize_cycles(model, chip, work, p.cache, {"activations": x, "weights": filters, "outputs": y})
    return model


def conv_backprop_input(p: ConvProblem, chip: Chip) -> Model:
    """MindSpore AKG's gradient of a 2-D convolution with respect to its input.

    State the forward convolution. The kernel stuffs zeros between the pixels of dy, and convolves that at stride 1
    with the flipped filter. So `tile_h` and `tile_w` count positions of the stuffed and padded dy, and `tile_co` cuts
    the channels of dx. With a stride above 1 the zeros are stuffed in UB. That buffer is shown as `ub-stage`, since it
    is never alive together with the result (inferred).

    The rule set `akg` lists the rows of AKG's own tuner. It sizes L1 by the forward input in place of the stuffed dy,
    so some of its rows overflow, and it lists rows for dilations and strides that the kernel refuses.
    """
    model = Model("conv-backprop-input")
    g = Geometry.input_gradient(p)
    depth = g.inputs * g.taps
    channels = multiples(FRACTAL, covering=max(g.inputs, g.outputs))
    image = cut_image(model, p, g)
    co = model.choose("tile_co", channels, "channels of dx in an L1 tile")
    n = choose_l0(model, "n", channels)
    m = choose_l0(model, "m", multiples(FRACTAL, covering=g.height.outputs * g.width.outputs))
    k = choose_l0(model, "k", multiples(FRACTAL * g.taps, covering=depth))
    model.show_fields(["tile_h", "tile_co", "tile_m", "tile_k", "tile_n", "tile_w"])
    require_domains(model)

    dy_bytes = model.buffer(chip.l1, "stuffed dy", 2 * g.inputs * image.pixels)
    filter_bytes = model.buffer(chip.l1, "filter", 2 * depth * co)
    spread = p.stride[0] * p.stride[1]
    work = CubeWork(
        jobs=g.images * image.tiles * ceil_div(g.outputs, co),
        steps=1,
        gemm=(image.rounded_outputs, depth, co),
        tile=(m, k, n),
        loaded=2 * g.inputs * ceil_div(image.pixels, spread) + filter_bytes,
        staged=model.buffer(Memory("ub-stage", chip.ub), "stuffed dy", dy_bytes) if spread > 1 else None,
    )
    cube_buffers(model, chip, work, ub_bytes=2)
    image_rules(model, image)
    within_rules(model, m, image.rounded_outputs, n, co)
    model.require("co-within", co <= g.outputs, KERNEL, "a tile has no more channels than dx")
    gradient_rules(model, p)

    dy_estimate = 2 * g.inputs * image.estimated_pixels
    shared_conventions(model, image, dy_estimate + filter_bytes, 4 * m * n)
    model.require("co-filter", co <= g.inputs, CONVENTION, "AKG bounds the channels of dx by those of dy")
    why = "AKG fits its estimate of the dy tile into half of UB, even at stride 1, where nothing is staged"
    model.require("stage-half", dy_estimate <= USABLE_UB // 2, CONVENTION, why)
    declare_akg_set(model, UNCHECKED | {"one-head", "one-tail", "co-within", "ub-stage"})
    x, filters, y = _tensor_bytes(p)
    minimize_cycles(model, chip, work, p.cache, {"activations": y, "weights": filters, "outputs": x})
    return model


def conv_backprop_filter(p: ConvProblem, chip: Chip) -> Model:
    """MindSpore AKG's gradient of a 2-D convolution with respect to its filter.

    State the forward convolution. A core takes a tile of dw, `tile_co` x (`tile_ci` x `tile_kh` x `tile_kw`), and sums
    it over the images and over their tiles of `tile_h` x `tile_w` positions. So M runs over the output channels, K over
    the output pixels, and N over the input channels and filter taps. dy is stored in fractals of 16 pixels.

    The rule set `akg` lists the rows of AKG's own tuner. It does not round dy up to fractals, so some of its rows
    overflow L1, and it lists rows for batches, dilations and strides that the kernel refuses.
    """
    model = Model("conv-backprop-filter")
    g = Geometry.forward(p)
    t = model.symbols
    _choose_tile_of_dw(model, g)
    image = cut_image(model, p, g)
    choose_l0(model, "k", multiples(FRACTAL, covering=g.height.whole * g.width.whole))
    l1_fields = ["tile_ci", "tile_kh", "tile_kw", "tile_co", "tile_batch", "tile_h", "tile_w"]
    model.show_fields([*l1_fields, "tile_m", "tile_k", "tile_n"])
    require_domains(model)

    dy_bytes = model.buffer(chip.l1, "dy", 2 * t.tile_co * image.rounded_outputs)
    input_bytes = model.buffer(chip.l1, "input", 2 * t.tile_ci * image.pixels)
    model.define("columns", t.tile_ci * t.tile_kh * t.tile_kw)
    cuts = [(g.outputs, t.tile_co), (g.inputs, t.tile_ci), (g.height.taps, t.tile_kh), (g.width.taps, t.tile_kw)]
    work = CubeWork(
        jobs=math.prod(ceil_div(extent, tile) for extent, tile in cuts),
        steps=g.images * image.tiles,
        gemm=(t.tile_co, image.rounded_outputs, t.columns),
        tile=(t.tile_m, t.tile_k, t.tile_n),
        loaded=dy_bytes + input_bytes,
        out_bytes=4,
    )
    cube_buffers(model, chip, work, ub_bytes=4)
    one_l0_tile = (t.tile_m == t.tile_co) & (t.tile_n == t.columns)
    _filter_gradient_rules(model, p, g, image, one_l0_tile)
    _filter_gradient_conventions(model, g, image, one_l0_tile)
    declare_akg_set(model, UNCHECKED | {"k-within", "mn-whole", "batch-limit"})
    x, filters, y = _tensor_bytes(p)
    minimize_cycles(model, chip, work, p.cache, {"activations": x + y, "weights": 0, "outputs": 2 * filters})
    return model


def _tensor_bytes(p: ConvProblem) -> tuple[int, int, int]:
    """The forward convolution's input, filter and output, in float16."""
    g = Geometry.forward(p)
    outputs = g.images * p.filter_shape[0] * g.height.outputs * g.width.outputs
    return 2 * math.prod(p.fmap_shape), 2 * math.prod(p.filter_shape), 2 * outputs


def _filter_gradient_rules(model: Model, p: ConvProblem, g: Geometry, image: Image, one_l0_tile: Value) -> None:
    t = model.symbols
    image_rules(model, image)
    within_rules(model, t.tile_m, t.tile_co, t.tile_n, t.columns)
    model.require("k-within", t.tile_k <= image.rounded_outputs, KERNEL, "an L0 tile is no deeper than the L1 tile")
    why = "a sum that spans L1 tiles stays whole in L0C (inferred)"
    model.require("mn-whole", any_of([one_l0_tile, all_of([g.images == 1, image.tiles <= 1])]), KERNEL, why)
    gradient_rules(model, p)
    why = f"this kernel takes at most {MAX_IMAGES} images"
    require_of_problem(model, "batch-limit", g.images <= MAX_IMAGES, why)


def _filter_gradient_conventions(model: Model, g: Geometry, image: Image, one_l0_tile: Value) -> None:
    t = model.symbols
    l1_estimate = 2 * (t.tile_co * image.outputs + t.tile_ci * image.estimated_pixels)
    shared_conventions(model, image, l1_estimate, 4 * t.tile_m * t.tile_n)
    positions = align_up(t.tile_h * t.tile_w, FRACTAL)
    why = "AKG bounds the depth by the input tile, not by its outputs"
    model.require("k-input", t.tile_k <= positions, CONVENTION, why)
    all_channels = all_of([g.images == 1, t.tile_co == g.outputs, t.tile_ci == g.inputs])
    why = "AKG cuts a tile of dw for L0 only for one image, with all channels in the tile"
    model.require("mn-channels", any_of([one_l0_tile, all_channels]), CONVENTION, why)


def _choose_tile_of_dw(model: Model, g: Geometry) -> None:
    """Declares each L0 tile right after the fields that it nearly always equals, which keeps listing quick."""
    model.choose("tile_batch", [1], "images in an L1 tile")
    model.choose("tile_ci", multiples(FRACTAL, covering=g.inputs), "input channels in an L1 tile")
    model.choose("tile_kh", range(1, g.height.taps + 1), "rows of the filter in a tile of dw")
    model.choose("tile_kw", range(1, g.width.taps + 1), "columns of the filter in a tile of dw")
    choose_l0(model, "n", multiples(FRACTAL, covering=g.inputs * g.taps))
    channels = multiples(FRACTAL, covering=g.outputs)
    model.choose("tile_co", channels, "output channels in an L1 tile")
    choose_l0(model, "m", channels)


CONV = convolution("conv", conv)
CONV_BN1 = convolution("conv-bn1", conv_bn1)
CONV_BACKPROP_INPUT = convolution("conv-backprop-input", conv_backprop_input, stride=2)
CONV_BACKPROP_FILTER = convolution("conv-backprop-filter", conv_backprop_filter)
