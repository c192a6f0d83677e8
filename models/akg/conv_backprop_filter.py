"""AKG's gradient of a convolution with respect to its filter."""

import math

from tilesat.models.akg import _conv
from tilesat.models.akg._cube import Work, cube_buffers, price
from tilesat.models.akg._geometry import Geometry
from tilesat.models.akg._rules import BLOCK, declare_akg_set, require_domains
from tilesat.schemas.akg import ConvProblem
from tilesat.schemas.chips import Chip
from tilesat.solver.domain import multiples
from tilesat.solver.expr import Expr, align_up, all_of, any_of, ceil_div
from tilesat.solver.model import CONVENTION, KERNEL, Model

FIELDS = ["tile_ci", "tile_kh", "tile_kw", "tile_co", "tile_batch", "tile_h", "tile_w", "tile_m", "tile_k", "tile_n"]
MAX_IMAGES = 32


def conv_backprop_filter(p: ConvProblem, chip: Chip) -> Model:
    """MindSpore AKG's gradient of a 2-D convolution with respect to its filter.

    State the forward convolution. A core takes a tile of dw, `tile_co` x (`tile_ci` x `tile_kh` x `tile_kw`), and sums
    it over the images and over their tiles of `tile_h` x `tile_w` positions. So M runs over the output channels, K over
    the output pixels, and N over the input channels and filter taps. dy is stored in blocks of 16 pixels.

    The rule set `akg` lists the rows of AKG's own tuner. It does not round dy up to blocks, so some of its rows
    overflow L1, and it lists rows for batches, dilations and strides that the kernel refuses.
    """
    model, g = Model("conv-backprop-filter"), Geometry.forward(p)
    ci, kh, kw, co, m, n = _choose_tile_of_dw(model, g)
    image = _conv.cut_image(model, p, g)
    k = _conv.choose_l0(model, "k", multiples(BLOCK, covering=g.height.whole * g.width.whole))
    model.show_fields(FIELDS)
    require_domains(model)

    dy_bytes = model.buffer(chip.l1, "dy", 2 * co * image.rounded_outputs)
    input_bytes = model.buffer(chip.l1, "input", 2 * ci * image.pixels)
    columns = model.define("columns", ci * kh * kw)
    cuts = [(g.outputs, co), (g.inputs, ci), (g.height.taps, kh), (g.width.taps, kw)]
    work = Work(
        jobs=math.prod(ceil_div(extent, tile) for extent, tile in cuts),
        steps=g.images * image.tiles,
        gemm=(co, image.rounded_outputs, columns),
        tile=(m, k, n),
        loaded=dy_bytes + input_bytes,
        out_bytes=4,
    )
    cube_buffers(model, chip, work, ub_bytes=4)
    _conv.image_rules(model, image)
    _conv.within_rules(model, m, co, n, columns)
    model.require("k-within", k <= image.rounded_outputs, KERNEL, "an L0 tile is no deeper than the L1 tile")
    one_l0_tile = (m == co) & (n == columns)
    why = "a sum that spans L1 tiles stays whole in L0C (inferred)"
    model.require("mn-whole", any_of([one_l0_tile, all_of([g.images == 1, image.tiles <= 1])]), KERNEL, why)
    _conv.gradient_rules(model, p)
    why = f"this kernel takes at most {MAX_IMAGES} images"
    _conv.require_of_problem(model, "batch-limit", g.images <= MAX_IMAGES, why)

    _conv.shared_conventions(model, image, 2 * (co * image.outputs + ci * image.estimated_pixels), 4 * m * n)
    positions = align_up(image.height.tile * image.width.tile, BLOCK)
    model.require("k-input", k <= positions, CONVENTION, "AKG bounds the depth by the input tile, not by its outputs")
    all_channels = all_of([g.images == 1, co == g.outputs, ci == g.inputs])
    why = "AKG cuts a tile of dw for L0 only for one image, with all channels in the tile"
    model.require("mn-channels", any_of([one_l0_tile, all_channels]), CONVENTION, why)
    declare_akg_set(model, _conv.UNCHECKED | {"k-within", "mn-whole", "batch-limit"})
    price(model, chip, work)
    return model


def _choose_tile_of_dw(model: Model, g: Geometry) -> tuple[Expr, ...]:
    """Each L0 tile follows the fields that it nearly always equals, which keeps the states of a listing few."""
    model.choose("tile_batch", [1], "images in an L1 tile")
    ci = model.choose("tile_ci", multiples(BLOCK, covering=g.inputs), "input channels in an L1 tile")
    kh = model.choose("tile_kh", range(1, g.height.taps + 1), "rows of the filter in a tile of dw")
    kw = model.choose("tile_kw", range(1, g.width.taps + 1), "columns of the filter in a tile of dw")
    n = _conv.choose_l0(model, "n", multiples(BLOCK, covering=g.inputs * g.taps))
    channels = multiples(BLOCK, covering=g.outputs)
    co = model.choose("tile_co", channels, "output channels in an L1 tile")
    return ci, kh, kw, co, _conv.choose_l0(model, "m", channels), n


OPERATOR = _conv.convolution("conv-backprop-filter", conv_backprop_filter)
