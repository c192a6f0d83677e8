"""The sizes of a forward convolution, the fields of its tiling, and the block that they give each core."""

import math

from tilesat.models.ascend.units import BLOCK_BYTES, FRACTAL, is_950
from tilesat.schemas.chips import Chip
from tilesat.schemas.problems.conv import Axis
from tilesat.schemas.problems.conv_forward import MAX_K_IN_L1, ForwardProblem
from tilesat.solver.expr.expression import Value, align_up, all_of, ceil_div, minimum, select
from tilesat.solver.fields import multiples
from tilesat.solver.model import INT32, Model

FIELDS = {
    "batchDim": "cores along the batch",
    "doDim": "cores along the output's depth",
    "mDim": "cores along the output's pixels; in hw_mode, along its rows",
    "nDim": "cores along the output's channels",
    "groupDim": "cores along the merged groups",
    "mL0": "pixels of a tile; in hw_mode, its columns",
    "kL0": "depth of a tile",
    "nL0": "output channels of a tile",
    "mAL1": "output pixels that one L1 buffer of the image serves; in hw_mode, columns",
    "kAL1": "depth of one L1 buffer of the image",
    "kBL1": "depth of one L1 buffer of the filter; 0 if it is bypassed",
    "nBL1": "output channels in one L1 buffer of the filter; 0 if it is bypassed",
    "pBufferFlag": "bits 0 to 4 double L0A, L0B, L0C, the image's L1 buffer and the filter's",
    "al1FullLoad": "1: the block's whole image, for one output depth, is in L1",
    "bl1FullLoad": "1: the block's whole filter is in L1",
    "bl1BypassFlag": "1: the filter goes straight to L0B",
    "iterateMNOrder": "0: move along M first, so the filter stays. 1: along N first, so the image stays",
    "biasFullLoadFlag": "1: the block's whole bias is in L1",
    "hw_mode": "0: M runs over all pixels of a plane. 1: a tile is a rectangle of rows and columns",
    "wDim": "in hw_mode, cores along the output's columns",
    "hoL0": "in hw_mode, rows of a tile",
    "hoL1": "in hw_mode, output rows that one L1 buffer of the image serves",
    "innerBatch": "images in one tile",
    "c04": "1: the input's channels are padded to 4, and not to c0",
    "enlarge": "groups that are merged into one product",
}
# The bits of pBufferFlag, lowest first. The search takes them one by one, which bounds the cost far sooner.
COPIES = {"double_l0a": "dA0", "double_l0b": "dB0", "double_l0c": "dC0", "double_al1": "dA1", "double_bl1": "dB1"}
# The order of choice that keeps counting quick: a core's block, the image's buffer, the filter's, and then L0.
_ORDER = (
    *("hw_mode", "c04", "enlarge", "groupDim", "doDim", "batchDim", "innerBatch", "nDim", "wDim", "mDim"),
    *("hoL0", "hoL1", "mL0", "mAL1", "al1FullLoad", "double_al1", "kAL1"),
    *("nL0", "double_l0c", "bl1BypassFlag", "nBL1", "double_bl1", "kBL1"),
    *("kL0", "double_l0a", "double_l0b", "iterateMNOrder"),
)
MAX_K_IN_L0 = 4095
C04_CHANNELS = 4
SUM_BYTES = 4

Values = dict[str, range | list[int]]


def stock_enlarge(p: ForwardProblem) -> int:
    """The fewest groups that together fill whole blocks of input and of output channels."""
    inputs, outputs = p.filter_shape[1], p.filter_shape[0] // p.groups
    return min(p.groups, math.lcm(p.c0 // math.gcd(inputs, p.c0), FRACTAL // math.gcd(outputs, FRACTAL)))


def reach(outputs: Value, axis: Axis, size: Value) -> Value:
    """The rows or columns of the image that so many adjacent outputs read."""
    return minimum(size, (outputs - 1) * axis.stride + axis.window)


def choose_tiling(model: Model, p: ForwardProblem, chip: Chip) -> None:
    """Declares the sizes, the fields and the formulas that buffers, rules and cost share."""
    _sizes(model, p)
    values = _grid(p, chip) | _tiles(p, chip) | _depths(p, chip)
    for name in _ORDER:  # those without values of their own are switches
        model.choose(name, values.get(name, [0, 1]), FIELDS.get(name, "a bit of pBufferFlag"), hidden=name in COPIES)
    _product(model, p)
    _block(model, chip)
    _flags(model, p)
    model.field_type(INT32)
    model.show_fields(list(FIELDS))
    model.assume("innerBatch", 1)
    model.assume("c04", 0)
    model.assume("hw_mode", 0, yields=True)


def _sizes(model: Model, p: ForwardProblem) -> None:
    """A range of shapes names an item of a list by its place, as in `x_shape_0`."""
    model.define("batch", model.size("x_shape_0", p.x_shape[0], symbolic=True))
    # With groups, the stock `enlarge` reads the output's channels as a number.
    model.define("Co", model.size("filter_shape_0", p.filter_shape[0], symbolic=p.groups == 1))
    for place, axis in enumerate(p.axes, len(p.x_shape) - 3):
        size = model.size(f"x_shape_{place}", axis.size, symbolic=True) if place > 1 else 1
        travel = model.define(axis.name, size) + (axis.before + axis.after - axis.window)
        model.define(f"{axis.name}o", travel // axis.stride + 1)


def _product(model: Model, p: ForwardProblem) -> None:
    """The matrix product of one merged group. A slice is the part of K that one block of input channels gives."""
    t = model.symbols
    model.define("G", ceil_div(p.groups, t.enlarge))
    model.define("C1", ceil_div(p.filter_shape[1] * t.enlarge, p.c0))
    model.define("N1", ceil_div(t.Co // p.groups * t.enlarge, FRACTAL))
    model.define("slice", select(t.c04 == 1, _c04_slice(p), p.c0 * p.taps))
    model.define("slices", select(t.c04 == 1, 1, p.axes[0].kernel * t.C1))
    model.define("K", t.slices * t.slice)
    model.define("pixel_bytes", select(t.c04 == 1, C04_CHANNELS * p.dtype.bytes, BLOCK_BYTES))


def _block(model: Model, chip: Chip) -> None:
    """The busiest core's share. When M is flat, it counts as a single row of `block_m` pixels."""
    t = model.symbols
    model.define("plane", align_up(t.Ho * t.Wo, FRACTAL) if is_950(chip) else t.Ho * t.Wo)
    model.define("block_m", select(t.hw_mode == 1, ceil_div(t.Wo, t.wDim), ceil_div(t.plane, t.mDim)))
    model.define("block_rows", select(t.hw_mode == 1, ceil_div(t.Ho, t.mDim), 1))
    model.define("block_n", FRACTAL * ceil_div(t.N1, t.nDim))
    model.define("block_batch", ceil_div(t.batch, t.batchDim))
    model.define("used_cores", t.batchDim * t.doDim * t.groupDim * t.wDim * t.mDim * t.nDim)


def _flags(model: Model, p: ForwardProblem) -> None:
    """A full-load flag is set where the buffer holds the whole block anyway. A tiling may state it otherwise."""
    t = model.symbols
    bits = sum(2**bit * model.names[name] for bit, name in enumerate(COPIES))
    model.derive("pBufferFlag", bits, FIELDS["pBufferFlag"], free=True)
    for bit, copies in enumerate(COPIES.values()):
        model.define(copies, t.pBufferFlag // 2**bit % 2 + 1)
    model.define("holds_image", all_of([t.mAL1 >= t.block_m, t.dA1 == 1, t.kAL1 == t.K]))
    model.define("holds_filter", all_of([t.nBL1 >= t.block_n, t.dB1 == 1, t.kBL1 == t.K]))
    full = {"bl1FullLoad": t.holds_filter, "biasFullLoadFlag": all_of([p.bias, t.nL0 >= t.block_n])}
    for name, is_whole in full.items():
        model.derive(name, select(is_whole, 1, 0), FIELDS[name], free=True)


def _c04_slice(p: ForwardProblem) -> int:
    return align_up(C04_CHANNELS * p.taps, p.c0)


def _may_pad_to_four(p: ForwardProblem, chip: Chip) -> bool:
    return is_950(chip) and p.x_shape[1] <= C04_CHANNELS and p.groups == 1


def _has_hw_mode(p: ForwardProblem, chip: Chip) -> bool:
    return is_950(chip) or p.groups == 1


def _most_merged(p: ForwardProblem, chip: Chip) -> int:
    return p.groups if is_950(chip) else stock_enlarge(p)


def _most_channels(p: ForwardProblem, chip: Chip) -> int:
    """Of the output, in one merged group."""
    return p.filter_shape[0] // p.groups * _most_merged(p, chip)


def _grid(p: ForwardProblem, chip: Chip) -> Values:
    """The modes, and the cores along each axis."""
    d, h, w = p.axes
    merged = range(1, p.groups + 1) if is_950(chip) else [stock_enlarge(p)]
    pixels = align_up(h.out * w.out, FRACTAL)
    images = min(p.x_shape[0], chip.l0a // (pixels * BLOCK_BYTES)) if is_950(chip) else 1

    def cores(extent: int) -> range:
        return range(1, min(extent, chip.cube_cores) + 1)

    return {
        "hw_mode": [0, 1] if _has_hw_mode(p, chip) else [0],
        "c04": [0, 1] if _may_pad_to_four(p, chip) else [0],
        "enlarge": merged,
        "groupDim": cores(ceil_div(p.groups, merged[0])),
        "doDim": cores(d.out),
        "batchDim": cores(p.x_shape[0]),
        "innerBatch": range(1, max(images, 1) + 1),
        "nDim": cores(ceil_div(_most_channels(p, chip), FRACTAL)),
        "wDim": cores(w.out if is_950(chip) else 1),
        "mDim": cores(pixels),
    }


def _tiles(p: ForwardProblem, chip: Chip) -> Values:
    """Each extent along M or N stops at the whole problem, or where it alone would fill its memory."""
    _, h, w = p.axes
    most_m = min(chip.l0a // BLOCK_BYTES, chip.l0c // (FRACTAL * SUM_BYTES))
    most_n = min(chip.l0b // BLOCK_BYTES, chip.l0c // (FRACTAL * SUM_BYTES))
    pixel_bytes = C04_CHANNELS * p.dtype.bytes if _may_pad_to_four(p, chip) else BLOCK_BYTES
    room = chip.l1 // pixel_bytes

    def served(axis: Axis, inputs: int) -> int:
        """The most adjacent outputs for which so many rows or columns of the image are enough."""
        return axis.out if axis.size <= inputs else max((inputs - axis.window) // axis.stride + 1, 1)

    widths = {ceil_div(w.out, cores) for cores in _grid(p, chip)["wDim"]} if _has_hw_mode(p, chip) else set()
    most_served = max(served(h, room // w.size) * w.out if w.size <= room else 0, served(w, room))
    channels = _most_channels(p, chip)
    return {
        "hoL0": range(1, min(h.out, most_m) + 1) if is_950(chip) else [1],
        "hoL1": range(1, served(h, room) + 1) if is_950(chip) else [1],
        "mL0": [*multiples(FRACTAL, covering=h.out * w.out, most=most_m), *([w.out] if is_950(chip) else [])],
        "mAL1": [*multiples(FRACTAL, covering=most_served), *widths],
        "nL0": multiples(FRACTAL, covering=channels, most=most_n),
        "bl1BypassFlag": [0] if is_950(chip) else [0, 1],
        "nBL1": [*([] if is_950(chip) else [0]), *multiples(FRACTAL, covering=channels, most=chip.l1 // BLOCK_BYTES)],
    }


def _depths(p: ForwardProblem, chip: Chip) -> Values:
    """The extents along K."""
    size, planes = p.c0 * p.taps, p.axes[0].kernel
    blocks = ceil_div(p.filter_shape[1] * _most_merged(p, chip), p.c0)
    most = max(MAX_K_IN_L1, chip.l1 // (FRACTAL * p.dtype.bytes)) // size
    counts = range(1, min(planes * blocks, most) + 1)
    in_l1 = [size * count for count in counts if is_950(chip) or blocks % count == 0 or count % blocks == 0]
    in_l1 += [_c04_slice(p)] if _may_pad_to_four(p, chip) else []
    in_l0 = multiples(p.c0, covering=max(in_l1), most=min(chip.l0a, chip.l0b) // (FRACTAL * p.dtype.bytes))
    return {
        "kL0": in_l0 if is_950(chip) else [k for k in in_l0 if any(depth % k == 0 for depth in in_l1)],
        "kBL1": in_l1 if is_950(chip) else [0, *in_l1],
        "kAL1": in_l1,
    }
