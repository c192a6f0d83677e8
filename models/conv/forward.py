"""The forward convolutions of Ascend C: their buffers and rules."""

from tilesat.core.operator import Operator
from tilesat.models.ascend.units import ARCH_950, ARCH_A2, FRACTAL, is_950
from tilesat.models.conv.bank import BANKS
from tilesat.models.conv.forward_cost import forward_work, minimize_cycles
from tilesat.models.conv.forward_fields import (
    C04_CHANNELS,
    COPIES,
    FIELDS,
    MAX_K_IN_L0,
    SUM_BYTES,
    choose_tiling,
    reach,
    stock_enlarge,
)
from tilesat.models.conv.geometry import usable_part
from tilesat.schemas.chips import Chip
from tilesat.schemas.dtypes import DataType
from tilesat.schemas.errors import InputError
from tilesat.schemas.problems.conv_forward import MAX_K_IN_L1, Forward2dProblem, ForwardProblem
from tilesat.solver.expr.expression import (
    Value,
    align_up,
    all_of,
    any_of,
    ceil_div,
    divides,
    implies,
    maximum,
    minimum,
    select,
)
from tilesat.solver.model import CONVENTION, HARDWARE, KERNEL, Model

_SWITCHES = ("al1FullLoad", "bl1FullLoad", "bl1BypassFlag", "iterateMNOrder", "biasFullLoadFlag", "hw_mode", "c04")


def conv3d(p: ForwardProblem, chip: Chip) -> Model:
    """The forward 3D convolution (Conv3DV2), with groups, on A2, A3 and the 950.

    Each plane of the output is a matrix product: M runs over its pixels, N over its channels, and K over the input's
    channels and the filter's taps. A is the image, of which L1 holds the rows that the windows reach. B is the filter.
    A *slice* is the part of K that c0 input channels of one plane give, where c0 channels take 32 bytes.

    Each core gets one *block*, and loops over its images, output depths and groups. Groups are merged, `enlarge` at a
    time, under a block-diagonal filter. The cost is inferred from that of `matmul`, and is not calibrated.
    """
    return _forward("conv3d", p, chip)


def conv2d(p: Forward2dProblem, chip: Chip) -> Model:
    """The forward 2D convolution (Conv2DV2), with groups, on A2, A3 and the 950.

    It is [`conv3d`](conv3d.md) with a depth of 1, and has the same fields and rules. On the 950 the two share their
    tiling code. On A2 and A3 the stock 2D kernel is not public, so these are the rules of the 3D kernel.

    M runs over the output's pixels, N over its channels, and K over the input's channels and the filter's taps. A
    *slice* is the part of K that c0 input channels give, where c0 channels take 32 bytes. Each core gets one *block*.
    The cost is inferred from that of `matmul`, and is not calibrated.
    """
    model = _forward("conv2d", p, chip)
    if chip.npu_arch == ARCH_A2:
        model.notes.append(
            "This tiles Conv3DV2 at a depth of 1. On this chip the runtime uses that kernel only for very wide images, "
            "and its usual 2D kernel is not public."
        )
    return model


def _forward(name: str, p: ForwardProblem, chip: Chip) -> Model:
    chip = usable_part(chip, p)
    if p.dtype.bytes == 1 and not is_950(chip):
        raise InputError(f"{name} models {p.dtype} only on the 950; on {chip.name} give float16, bfloat16 or float32")
    model = Model(name)
    choose_tiling(model, p, chip)
    _buffers(model, p, chip)
    _hardware_rules(model, p, chip)
    _domain_rule(model, p)
    _depth_rules(model, chip)
    _buffer_rules(model, chip)
    _mode_rules(model, p, chip)
    _coverage(model, p)
    _own_conventions(model)
    _vendor_conventions(model, chip)
    minimize_cycles(model, p, chip)
    model.notes.append("The cost is inferred from that of matmul.")
    if is_950(chip):
        model.notes.append(
            "The rule k-nest, and what modes asks of innerBatch, are inferred from the vendor's tilings."
        )
    if chip.npu_arch not in (ARCH_A2, ARCH_950):
        model.estimated = True
        model.notes.append(f"{chip.name} runs other kernels than A2's, so these rules only approximate its own.")
    return model


def _pixels_in_l1(model: Model, p: ForwardProblem, chip: Chip) -> Value:
    """A flat buffer may start and end inside a row, so the vendor reserves two rows beyond its whole ones."""
    t, (_, h, w) = model.symbols, p.axes
    flat_rows = minimum(t.mAL1, t.block_m) // t.Wo + 2
    flat = reach(minimum(flat_rows, t.Ho) if is_950(chip) else flat_rows, h, t.H) * t.W
    rectangle = reach(select(t.al1FullLoad == 1, t.block_rows, t.hoL1), h, t.H) * reach(t.mAL1, w, t.W)
    return model.define("pixels_in_l1", select(t.hw_mode == 1, rectangle, flat))


def _buffers(model: Model, p: ForwardProblem, chip: Chip) -> None:
    t, element = model.symbols, p.dtype.bytes
    tile_m = model.define("tile_m", t.innerBatch * align_up(t.mL0 * t.hoL0, FRACTAL))
    model.buffer(chip.l0a, "A tile", tile_m * t.kL0 * element, copies=t.dA0)
    model.buffer(chip.l0b, "B tile", t.nL0 * t.kL0 * element, copies=t.dB0)
    model.buffer(chip.l0c, "C tile", tile_m * t.nL0 * SUM_BYTES, copies=t.dC0)
    slice_bytes = model.define("slice_bytes", t.innerBatch * _pixels_in_l1(model, p, chip) * t.pixel_bytes)
    model.buffer(chip.l1, "image", slice_bytes * ceil_div(t.kAL1, t.slice), copies=t.dA1)
    model.buffer(chip.l1, "filter", t.kBL1 * t.nBL1 * element, copies=t.dB1)
    if p.bias:
        is_narrow = p.dtype == DataType.FLOAT16 or (p.dtype == DataType.BFLOAT16 and is_950(chip))
        model.buffer(chip.l1, "bias", (2 if is_narrow else 4) * select(t.biasFullLoadFlag == 1, t.block_n, t.nL0))
    if p.bias and chip.bt:
        model.buffer(chip.bt, "bias", SUM_BYTES * t.nL0)


def _hardware_rules(model: Model, p: ForwardProblem, chip: Chip) -> None:
    t = model.symbols
    model.require(
        "cores", t.used_cores <= chip.cube_cores, HARDWARE, "the grid has no more cores than there are to use"
    )
    whole_rows = all_of([is_950(chip), t.hw_mode == 1, t.mL0 == t.Wo])
    aligned = [any_of([divides(FRACTAL, t.mL0), whole_rows]), divides(FRACTAL, t.nL0), divides(p.c0, t.kL0)]
    why = "the cube takes whole fractals; on the 950 a tile in hw_mode may instead be as wide as the output"
    model.require("align", all_of(aligned), HARDWARE, why)
    within = (t.kAL1 <= MAX_K_IN_L1) & (t.kL0 <= MAX_K_IN_L0)
    model.require("limits", within, HARDWARE, "the instructions have 16 bits for a start along K, and 12 for a depth")


def _domain_rule(model: Model, p: ForwardProblem) -> None:
    t, field = model.symbols, model.names
    counts = [field[name] >= 1 for name in FIELDS if name not in (*_SWITCHES, "pBufferFlag", "kBL1", "nBL1")]
    switches = [(field[name] >= 0) & (field[name] <= 1) for name in _SWITCHES]
    switches += [t.pBufferFlag >= 0, t.pBufferFlag < 2 ** len(COPIES)]
    filter_buffer = [size >= 1 - t.bl1BypassFlag for size in (t.kBL1, t.nBL1)]
    in_range = all_of([*counts, *switches, *filter_buffer, t.enlarge <= p.groups])
    why = "a flag is 0 or 1, pBufferFlag has 5 bits, a count in use is at least 1, and enlarge is at most the groups"
    model.require("domain", in_range, KERNEL, why, gate=True)


def _depth_rules(model: Model, chip: Chip) -> None:
    """A bypassed filter has a depth of 0, which meets these rules."""
    t = model.symbols
    depths = t.kAL1, t.kBL1
    whole = [divides(t.slice, depth) for depth in depths]
    if is_950(chip):
        model.require("k-slices", all_of(whole), KERNEL, "an L1 buffer holds whole slices")
        nested = all_of(divides(t.kL0, depth) | (depth >= t.K) for depth in depths)
        model.require("k-nest", nested, KERNEL, "an L1 buffer holds whole tiles along K, or all of K (inferred)")
        return
    for depth in depths:
        held = depth // t.slice
        whole += [divides(t.C1, held) | divides(maximum(held, 1), t.C1), depth <= t.K]
    why = "an L1 buffer holds whole slices: an equal part of those of one input plane, or those of whole planes"
    model.require("k-slices", all_of(whole), KERNEL, why)
    nested = all_of(divides(t.kL0, depth) for depth in depths)
    model.require("k-nest", nested, KERNEL, "an L1 buffer holds whole tiles along K")


def _buffer_rules(model: Model, chip: Chip) -> None:
    t = model.symbols
    covered = select(t.hw_mode == 1, t.block_m // FRACTAL * FRACTAL, t.block_m)
    why = "the image's L1 buffer serves whole tiles, or the whole block"
    model.require("m-nest", divides(t.mL0, t.mAL1) | (t.mAL1 >= covered), KERNEL, why)
    why = "the filter's L1 buffer holds whole tiles, or the whole block"
    model.require("n-nest", divides(t.nL0, t.nBL1) | (t.nBL1 >= t.block_n), KERNEL, why)
    why = "a fully loaded image has one buffer, for all of K and the whole block"
    model.require("a-full", implies(t.al1FullLoad == 1, t.holds_image), KERNEL, why)
    why = "a fully loaded filter has one buffer, for all of K and the whole block"
    model.require("b-full", implies((t.bl1FullLoad == 1) & (t.bl1BypassFlag == 0), t.holds_filter), KERNEL, why)
    if is_950(chip):
        model.require("bypass", t.bl1BypassFlag == 0, KERNEL, "this chip loads the filter through L1")
    else:
        no_buffer = implies(t.bl1BypassFlag == 1, (t.kBL1 == 0) & (t.nBL1 == 0))
        model.require("bypass", no_buffer, KERNEL, "a bypassed filter has no L1 buffer")


def _mode_rules(model: Model, p: ForwardProblem, chip: Chip) -> None:
    t = model.symbols
    no_rectangle = all_of([t.wDim == 1, t.hoL0 == 1, t.hoL1 == 1])
    if is_950(chip):
        modes = [
            implies(t.hw_mode == 0, no_rectangle),
            implies(t.c04 == 1, p.x_shape[1] <= C04_CHANNELS and p.groups == 1),
            implies(t.innerBatch > 1, (t.hw_mode == 0) & (t.mL0 >= t.Ho * t.Wo)),
        ]
        why = (
            "wDim, hoL0 and hoL1 need hw_mode; c04 needs at most 4 input channels and no groups; "
            "several images in a tile need a flat M and whole planes (inferred)"
        )
    else:
        modes = [no_rectangle, t.innerBatch == 1, t.c04 == 0, t.enlarge == stock_enlarge(p)]
        modes.append(implies(t.hw_mode == 1, p.groups == 1))
        why = (
            "this chip's kernel has one row and one image in a tile, no c04, a fixed enlarge, and no groups in hw_mode"
        )
    model.require("modes", all_of(modes), KERNEL, why)


def _coverage(model: Model, p: ForwardProblem) -> None:
    """The vendor's code neither makes nor refuses these tilings, so what its kernel does with them is not known."""
    t = model.symbols
    rows_nest = divides(t.hoL0, t.hoL1) | (t.hoL1 >= t.block_rows) | (t.al1FullLoad == 1)
    inside = implies(t.hw_mode == 1, rows_nest & (t.mAL1 >= minimum(t.mL0, t.block_m)))
    model.covers("tile-in-l1", inside, "in hw_mode, the model knows only tiles that lie inside one L1 buffer")
    model.covers("c04-depth", implies(t.c04 == 1, p.axes[0].kernel == 1), "c04 is known only for a filter of one plane")


def _own_conventions(model: Model) -> None:
    """A field past these limits can shrink to them: it then loops as often, and needs no more of any memory."""
    t = model.symbols
    is_hw = t.hw_mode == 1
    needed = [_is_least(cores, 1, size) for cores, size in _axes(model)]
    needed.append(_is_least(t.mDim, 1, select(is_hw, t.Ho, t.plane)))
    model.require("no-spare-core", all_of(needed), CONVENTION, "fewer cores could not take the same blocks")

    inside = [t.mAL1 <= align_up(t.block_m, FRACTAL), t.hoL1 <= t.block_rows, t.nBL1 <= t.block_n]
    inside += [t.innerBatch <= t.block_batch, t.kL0 <= t.K, t.kAL1 <= t.K, t.kBL1 <= t.K]
    model.require("inside-block", all_of(inside), CONVENTION, "no buffer is larger than its block")
    tiles = [_is_least(t.hoL0, 1, t.block_rows), _is_least(t.nL0, FRACTAL, t.block_n)]
    tiles.append(_is_least(t.mL0, FRACTAL, t.block_m) | (t.innerBatch > 1))
    model.require("least-tile", all_of(tiles), CONVENTION, "a smaller tile would cut the block into more tiles")
    buffers = [(t.hoL1, t.hoL0, t.block_rows), (t.mAL1, t.mL0, t.block_m), (maximum(t.nBL1, 1), t.nL0, t.block_n)]
    why = "with one tile less, an L1 buffer would be loaded more often"
    model.require("least-buffer", all_of(_is_least(*buffer) for buffer in buffers), CONVENTION, why)

    is_whole = t.holds_image & (t.hoL1 >= t.block_rows)
    why = "al1FullLoad is set just where the buffer holds the whole block anyway"
    model.require("full-if-whole", t.al1FullLoad == is_whole, CONVENTION, why)
    why = "a bypassed filter has no L1 buffer to double"
    model.require("bypass-single", implies(t.bl1BypassFlag == 1, t.dB1 == 1), CONVENTION, why)
    model.rule_set("default", adds=[rule.name for rule in model.rules() if rule.kind == CONVENTION])


def _is_least(divisor: Value, step: Value, size: Value) -> Value:
    """Whether one step less would raise `size / divisor`, rounded up."""
    return (divisor - step) * ceil_div(size, divisor) < size


def _axes(model: Model) -> list[tuple[Value, Value]]:
    """The cores along each axis but M, and the parts that they share."""
    t = model.symbols
    return [(t.batchDim, t.batch), (t.doDim, t.Do), (t.groupDim, t.G), (t.nDim, t.N1), (t.wDim, t.Wo)]


def _vendor_conventions(model: Model, chip: Chip) -> None:
    """These can cut off a cheaper tiling."""
    t = model.symbols
    axes = [*_axes(model), (t.mDim, select(t.hw_mode == 1, t.Ho, ceil_div(t.plane, FRACTAL)))]
    in_range = all_of(cores <= size for cores, size in axes)
    model.require("no-idle-core", in_range, CONVENTION, "no axis has more cores than parts to give them")
    even = is_950(chip) or divides(t.nDim, t.N1)
    model.require("even-n", even, CONVENTION, "on A2 the vendor gives each core as many output channels")
    model.rule_set("vendor", adds=["no-idle-core", "even-n"])


CONV2D = Operator(
    "conv2d",
    conv2d,
    Forward2dProblem,
    example={"x_shape": [8, 128, 28, 28], "filter_shape": [128, 128, 3, 3], "pad": 1, "bias": True},
    dialect=BANKS,
    work=forward_work,
)
CONV3D = Operator(
    "conv3d",
    conv3d,
    ForwardProblem,
    example={"x_shape": [2, 64, 16, 28, 28], "filter_shape": [128, 64, 3, 3, 3], "pad": 1, "bias": True},
    dialect=BANKS,
    work=forward_work,
)
