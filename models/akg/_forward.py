"""The forward convolution, with or without the sums for batch normalisation."""

from tilesat.models.akg import _conv
from tilesat.models.akg._cube import Work, cube_buffers, price
from tilesat.models.akg._geometry import Geometry
from tilesat.models.akg._rules import BLOCK, declare_akg_set, require_domains
from tilesat.schemas.akg import ConvProblem
from tilesat.schemas.chips import Chip
from tilesat.solver.domain import multiples
from tilesat.solver.expr import ceil_div
from tilesat.solver.model import CONVENTION, Model


def forward(name: str, p: ConvProblem, chip: Chip, ub_bytes: int) -> Model:
    """`ub_bytes` is what one element of the result takes in UB."""
    model, g = Model(name), Geometry.forward(p)
    depth, channels = g.inputs * g.taps, multiples(BLOCK, covering=g.outputs)
    image = _conv.cut_image(model, p, g)
    bypass = model.choose("bypass", [0, 1], "1: the filter goes straight to L0B, and skips L1")
    co = model.choose("tile_co", channels, "output channels in an L1 tile")
    n = _conv.choose_l0(model, "n", channels)
    m = _conv.choose_l0(model, "m", multiples(BLOCK, covering=g.height.outputs * g.width.outputs))
    k = _conv.choose_l0(model, "k", multiples(BLOCK, covering=depth))
    model.show_fields(["tile_h", "tile_co", "tile_m", "tile_k", "tile_n", "tile_w", "bypass"])
    require_domains(model)

    input_bytes = model.buffer(chip.l1, "input", 2 * g.inputs * image.pixels)
    filter_bytes = model.buffer(chip.l1, "filter", 2 * depth * co * (bypass == 0))
    work = Work(
        jobs=g.images * image.tiles * ceil_div(g.outputs, co),
        steps=1,
        gemm=(image.rounded_outputs, depth, co),
        tile=(m, k, n),
        loaded=input_bytes + 2 * depth * co,
        bypassed=(False, bypass == 1),
    )
    cube_buffers(model, chip, work, ub_bytes)
    _conv.image_rules(model, image)
    _conv.within_rules(model, m, image.rounded_outputs, n, co)

    _conv.shared_conventions(model, image, 2 * g.inputs * image.estimated_pixels + filter_bytes, 2 * ub_bytes * m * n)
    why = "AKG bypasses L1 only with all output channels in one tile, and only when 16 divides their number"
    model.require("bypass-whole", (bypass == 0) | (co == p.filter_shape[0]), CONVENTION, why)
    declare_akg_set(model, _conv.UNCHECKED | {"one-head", "one-tail"})
    price(model, chip, work)
    return model
