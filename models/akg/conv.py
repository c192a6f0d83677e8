"""AKG's forward convolution."""

from tilesat.models.akg._conv import convolution
from tilesat.models.akg._forward import forward
from tilesat.schemas.akg import ConvProblem
from tilesat.schemas.chips import Chip
from tilesat.solver.model import Model


def conv(p: ConvProblem, chip: Chip) -> Model:
    """MindSpore AKG's 2-D convolution, with fp16 inputs and fp32 sums.

    An L1 tile is `tile_h` x `tile_w` positions of one padded image with all its channels, and the filters of `tile_co`
    output channels. That is a product of (output pixels) x (input channels x filter taps) x `tile_co`, which the cube
    unit takes in L0 tiles of `tile_m` x `tile_k` x `tile_n`. Channels are rounded up to 16, padding is never stored,
    and last tiles may be short.

    The rule set `akg` lists the rows of AKG's own tuner, and like it takes every dilation as 1.
    """
    return forward("conv", p, chip, ub_bytes=2)


OPERATOR = convolution("conv", conv)
