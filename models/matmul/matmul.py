"""Ascend C's matmul: one kind of kernel, and the stages that the problem adds to it."""

from tilesat.core.operator import Operator, Work
from tilesat.models.ascend.units import FRACTAL, is_950
from tilesat.models.matmul import epilogue, residency, scales, weights
from tilesat.models.matmul.baseline import stock_baseline
from tilesat.models.matmul.batched import Batched
from tilesat.models.matmul.cost import minimize_cycles
from tilesat.models.matmul.cube import cube_rules
from tilesat.models.matmul.dialect import DIALECT
from tilesat.models.matmul.fields import FIELDS, L2_FIELDS, cube_rows, declare, k_unit, tile_choices
from tilesat.models.matmul.kind import Api, Kind, Plain, Waves
from tilesat.models.matmul.last_wave import Sliding, StreamK
from tilesat.models.matmul.pipeline import tensor_bytes
from tilesat.models.matmul.split_k import KAtomic, KParallel, KSerial
from tilesat.schemas.chips import Chip
from tilesat.schemas.errors import InputError
from tilesat.schemas.problems.matmul import KERNELS, MatmulProblem
from tilesat.schemas.terms import Variant
from tilesat.solver.expr.expression import align_up, all_of, any_of, ceil_div, divides, minimum
from tilesat.solver.model import CONVENTION, INT32, Model

KINDS: dict[str, type[Kind]] = {
    "plain": Plain,
    "api": Api,
    "k_serial": KSerial,
    "k_atomic": KAtomic,
    "k_parallel": KParallel,
    "waves": Waves,
    "sliding": Sliding,
    "stream_k": StreamK,
    "batched": Batched,
}


def matmul(p: MatmulProblem, chip: Chip) -> Model:
    """Ascend C's matmul (`TCubeTiling`): C[m,n] = A[m,k] x B[k,n], plus an optional bias.

    A *block* is singleCoreM x singleCoreN x singleCoreK, and a *tile* is baseM x baseN x baseK. Short last blocks and
    tiles are allowed on every axis. The rules describe the vendor's library in its multi-tile-load mode on the 910B.

    | kernel | how it works |
    |---|---|
    | `plain` | the stock MatMulV3 kernel: a block is one tile of C over all of K, and cores take blocks in waves |
    | `api` | your own kernel: each core gets one block, and the library walks its tiles |
    | `k_serial` | a core walks its block's K in chunks, and adds each result into an fp32 copy of C |
    | `k_atomic` | each core gets one tile of C and one slice of K, and adds into C atomically |
    | `k_parallel` | cores share the K chunks, each covers all of C, and vector cores sum the copies |
    | `waves` | a block is several tiles, as in `api`, and cores take blocks in waves, as in `plain` |
    | `sliding` | the 950's stock kernel: as `plain`, with a ring of 2 to 4 buffers in L1 and the last wave cut up |
    | `stream_k` | as `sliding`, but the last wave's tiles are cut into slices of singleCoreK, which vector cores sum |
    | `batched` | a block is a whole product, and one load brings `batchL1` of them |
    | `any` | for `solve` and `tune`: the best of the kernels that apply, each with any input resident or none |
    """
    if p.kernel == "any":  # each kernel is solved as an alternative, and this model stands for them
        p = p.model_copy(update={"kernel": "plain"})
    model = Model("matmul")
    kind = KINDS[p.kernel](model, p, chip)
    scales.check_chip(p, chip)
    kind.check_chip()
    _fields(kind)
    kind.buffers()
    _stages(model, p, chip)
    cube_rules(model, p, chip)
    kind.l1_rules()
    kind.rules()
    _conventions(kind)
    minimize_cycles(kind.pipeline(model, p, chip))
    model.field_type(INT32)
    shown = list(dict.fromkeys([*FIELDS, *model.fields]))
    model.show_fields(shown, ignoring=("m_dim", "n_dim", "k_dim", "tilingEnable", *L2_FIELDS))
    if not chip.fixpipe:
        model.estimated = True
        model.notes.append(f"{chip.name} passes results through UB, which this model does not count.")
    return model


def _fields(kind: Kind) -> None:
    """Adds the sizes, the fields, and the formulas for how the problem is cut into blocks."""
    model, p, chip, t = kind.model, kind.p, kind.chip, kind.t
    for size in ("m", "n", "k", "batch"):
        model.size(size, getattr(p, size), symbolic=True)
    declare(model, kind.whole_product() | tile_choices(p, chip) | kind.choices() | residency.resident_choices(p, chip))
    model.define("block_m", minimum(t.singleCoreM, cube_rows(p)))
    model.define("block_n", minimum(t.singleCoreN, t.n))
    model.define("block_k", kind.block_k())
    model.define("blocks_m", ceil_div(cube_rows(p), t.block_m))
    model.define("blocks_n", ceil_div(t.n, t.block_n))
    model.define("blocks_k", ceil_div(t.k, t.block_k))
    model.define("k_tiles", ceil_div(t.block_k, t.baseK))
    model.define("items", kind.items())
    kind.own_fields()
    if p.resident != "none":
        residency.define_panels(model, p)
    declare(model, {"usedCoreNum": kind.cores()})


def _stages(model: Model, p: MatmulProblem, chip: Chip) -> None:
    """What the problem adds to the cube's work, whatever the kind of kernel."""
    if p.resident != "none":
        residency.panel_rule(model, p)
    scales.add_scales(model, p, chip)
    if p.is_weight_only:
        weights.add_weight_only(model, p, chip)
    if epilogue.is_needed(p, chip):
        epilogue.add_epilogue(model, p, chip, keeps_tile=p.epilogue == "tile")
    if p.epilogue == "tile" and (is_950(chip) or not epilogue.is_needed(p, chip)):
        raise InputError("epilogue=tile is modelled only on the A2 and A3, and not with dequant=expand")


def _conventions(kind: Kind) -> None:
    model, p, t = kind.model, kind.p, kind.t
    sides = residency.inputs(p)
    extents = [*((side.base, side.block, FRACTAL) for side in sides), (t.baseK, t.block_k, k_unit(p, kind.chip))]
    base_fits = all_of(base <= align_up(block, unit) for base, block, unit in extents)
    model.require("base-fits", base_fits, CONVENTION, "a tile is no larger than its block")
    steps = [side.k_step <= t.k_tiles for side in residency.streamed(p)]
    steps += [side.step <= ceil_div(side.size if p.keeps(side.name) else side.block, side.base) for side in sides]
    model.require("step-fits", all_of(steps), CONVENTION, "an L1 buffer is no larger than its block")
    model.require("no-idle-core", t.usedCoreNum <= kind.pieces(), CONVENTION, "every core that starts has work")
    loads_a, loads_b = (1 if p.keeps(side.name) else ceil_div(t.k_tiles, side.k_step) for side in sides)
    why = "the vendor's manual asks that one side's number of K loads divide the other's; its own tilings often do not"
    model.require("k-iters", any_of([divides(loads_a, loads_b), divides(loads_b, loads_a)]), CONVENTION, why)
    # The cost clips each field to these same limits, so they never cut off a cheaper tiling. `k-iters` can.
    harmless = ["base-fits", "step-fits", "no-idle-core"]
    if p.kernel == "waves":  # for the other kinds it shortens no search, and slows a count
        why = "a buffer of several tiles would fit L1 with all its K; every legal tiling meets this"
        model.require("steps-in-l1", residency.least_l1_bytes(model, p, kind.chip) <= kind.chip.l1, CONVENTION, why)
        harmless.append("steps-in-l1")
    model.rule_set("default", adds=harmless)
    model.rule_set("manual", adds=[*harmless, "k-iters"])


def _stock_kernel(p: MatmulProblem, chip: Chip) -> Variant:
    return {"kernel": "sliding"} if is_950(chip) else {}


def _kernels(p: MatmulProblem) -> list[Variant]:
    """What `kernel=any` chooses among. In a batch, a resident input would change the problem: all products share it."""
    if p.kernel != "any":
        return []
    kernels = [kernel for kernel in KERNELS if not p.refusal(kernel) and (kernel != "batched" or p.batch > 1)]
    variants: list[Variant] = [{"kernel": kernel} for kernel in kernels]
    if p.resident == "none" and p.batch == 1:
        for side in ("a", "b", "both"):
            kept = p.model_copy(update={"resident": side})
            variants += [{"kernel": kernel, "resident": side} for kernel in kernels if not kept.refusal(kernel)]
    return variants


def _other_kernels(p: MatmulProblem) -> list[Variant]:
    """The kernels that a problem which names none could also mean."""
    others = [kernel for kernel in KERNELS if kernel != p.kernel and (kernel != "batched" or p.batch > 1)]
    return [] if "kernel" in p.model_fields_set else [{"kernel": kernel} for kernel in others if not p.refusal(kernel)]


def _regime(p: MatmulProblem) -> str:
    """The name of the group of problems that are calibrated together."""
    inputs = f"{p.dtype} x {p.b_type} {p.dequant}" if p.is_weight_only else p.dtype
    types = inputs if p.out_dtype == p.dtype else f"{inputs} to {p.out_dtype}"
    stages = f" {p.scale_a} scales" if p.scale_a != "none" else ""
    stages += f" resident {p.resident}" if p.resident != "none" else ""
    return f"{types} {p.kernel}{stages}" + (" in batches" if p.batch > 1 else "")


def _work(p: MatmulProblem) -> Work:
    return Work(p.batch * p.terms * p.m * p.n * p.k, p.cube_type, 8 * sum(tensor_bytes(p).values()))


_W8A8 = {"dtype": "int8", "out_dtype": "bfloat16", "scale_a": "token", "scale_b": "channel"}
OPERATOR = Operator(
    "matmul",
    matmul,
    MatmulProblem,
    example={"m": 4096, "n": 4096, "k": 4096},
    variants=[
        {"bias": True},
        {"per_channel": True},
        {"kernel": "api"},
        {"kernel": "k_serial"},
        {"kernel": "waves"},
        {"kernel": "batched", "batch": 64, "m": 32, "n": 32, "k": 64},
        {"resident": "a", "m": 32},
        _W8A8,
        {"dtype_b": "int8", "scale_b": "group"},
        {"dtype_b": "int8", "scale_b": "group", "dequant": "expand"},
        {"chip": "950", "kernel": "sliding"},
        {"chip": "950", "kernel": "stream_k", "formats": "ND,NZ,ND"},
        {"chip": "950", "dtype": "fp8", "scale_a": "mx", "scale_b": "mx"},
        {"chip": "950", "dtype": "fp8", "scale_a": "group", "scale_b": "block"},
    ],
    dialect=DIALECT,
    work=_work,
    chip_defaults=_stock_kernel,
    alternatives=_kernels,
    unstated=_other_kernels,
    baseline=stock_baseline,
    regime=_regime,
)
