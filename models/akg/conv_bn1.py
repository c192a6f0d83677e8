"""AKG's convolution fused with the first half of batch normalisation."""

from tilesat.models.akg._conv import convolution
from tilesat.models.akg._forward import forward
from tilesat.schemas.akg import ConvProblem
from tilesat.schemas.chips import Chip
from tilesat.solver.model import Model


def conv_bn1(p: ConvProblem, chip: Chip) -> Model:
    """MindSpore AKG's convolution that also sums the result and its square, for batch normalisation.

    It is tiled as `conv` is. UB holds the fp32 result and its square, which is four times what `conv` keeps there.

    The rule set `akg` lists the rows of AKG's own tuner, and like it takes every dilation as 1.
    """
    return forward("conv-bn1", p, chip, ub_bytes=8)


OPERATOR = convolution("conv-bn1", conv_bn1)
