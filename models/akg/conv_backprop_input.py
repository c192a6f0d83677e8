"""AKG's gradient of a convolution with respect to its input."""

from tilesat.models.akg import _conv
from tilesat.models.akg._cube import Work, cube_buffers, price
from tilesat.models.akg._geometry import Geometry
from tilesat.models.akg._rules import BLOCK, USABLE_UB, declare_akg_set, require_domains
from tilesat.schemas.akg import ConvProblem
from tilesat.schemas.chips import Chip, Memory
from tilesat.solver.domain import multiples
from tilesat.solver.expr import ceil_div
from tilesat.solver.model import CONVENTION, KERNEL, Model


def conv_backprop_input(p: ConvProblem, chip: Chip) -> Model:
    """MindSpore AKG's gradient of a 2-D convolution with respect to its input.

    State the forward convolution. The kernel stuffs zeros between the pixels of dy, and convolves that at stride 1
    with the flipped filter. So `tile_h` and `tile_w` count positions of the stuffed and padded dy, and `tile_co` cuts
    the channels of dx. With a stride above 1 the zeros are stuffed in UB. That buffer is shown as `ub-stage`, since it
    is never alive together with the result (inferred).

    The rule set `akg` lists the rows of AKG's own tuner. It sizes L1 by the forward input in place of the stuffed dy,
    so some of its rows overflow, and it lists rows for dilations and strides that the kernel refuses.
    """
    model, g = Model("conv-backprop-input"), Geometry.input_gradient(p)
    depth, channels = g.inputs * g.taps, multiples(BLOCK, covering=max(g.inputs, g.outputs))
    image = _conv.cut_image(model, p, g)
    co = model.choose("tile_co", channels, "channels of dx in an L1 tile")
    n = _conv.choose_l0(model, "n", channels)
    m = _conv.choose_l0(model, "m", multiples(BLOCK, covering=g.height.outputs * g.width.outputs))
    k = _conv.choose_l0(model, "k", multiples(BLOCK * g.taps, covering=depth))
    model.show_fields(["tile_h", "tile_co", "tile_m", "tile_k", "tile_n", "tile_w"])
    require_domains(model)

    dy_bytes = model.buffer(chip.l1, "stuffed dy", 2 * g.inputs * image.pixels)
    filter_bytes = model.buffer(chip.l1, "filter", 2 * depth * co)
    spread = p.stride[0] * p.stride[1]
    work = Work(
        jobs=g.images * image.tiles * ceil_div(g.outputs, co),
        steps=1,
        gemm=(image.rounded_outputs, depth, co),
        tile=(m, k, n),
        loaded=2 * g.inputs * ceil_div(image.pixels, spread) + filter_bytes,
        staged=model.buffer(Memory("ub-stage", chip.ub), "stuffed dy", dy_bytes) if spread > 1 else None,
    )
    cube_buffers(model, chip, work, ub_bytes=2)
    _conv.image_rules(model, image)
    _conv.within_rules(model, m, image.rounded_outputs, n, co)
    model.require("co-within", co <= g.outputs, KERNEL, "a tile has no more channels than dx")
    _conv.gradient_rules(model, p)

    dy_estimate = 2 * g.inputs * image.estimated_pixels
    _conv.shared_conventions(model, image, dy_estimate + filter_bytes, 4 * m * n)
    model.require("co-filter", co <= g.inputs, CONVENTION, "AKG bounds the channels of dx by those of dy")
    why = "AKG fits its estimate of the dy tile into half of UB, even at stride 1, where nothing is staged"
    model.require("stage-half", dy_estimate <= USABLE_UB // 2, CONVENTION, why)
    declare_akg_set(model, _conv.UNCHECKED | {"one-head", "one-tail", "co-within", "ub-stage"})
    price(model, chip, work)
    return model


OPERATOR = _conv.convolution("conv-backprop-input", conv_backprop_input, stride=2)
