"""A kernel of your own, described by its blocks and buffers."""

from dataclasses import replace

from tilesat.core.operator import Operator
from tilesat.models.ascend.units import MAX_GRID, is_950, per_block
from tilesat.models.blocks.compiler_rules import (
    FOLDING_RELEASE,
    PLANNED,
    SIMT_UB,
    does_retry,
    doubles_l0c,
    folds_grid,
    may_retry,
    release,
)
from tilesat.models.blocks.cost import add_cost
from tilesat.models.blocks.dialect import DIALECT
from tilesat.models.blocks.fit import Fit, fit_reports
from tilesat.models.blocks.gpu import add_gpu_cost, add_gpu_rules, check_memories
from tilesat.models.blocks.remedies import remedies
from tilesat.models.blocks.terms import Terms, Tile, free_name, product, read_terms
from tilesat.schemas.chips import Chip, GpuLimits
from tilesat.schemas.problems.blocks import DOUBLING, SHARED, BlocksProblem
from tilesat.schemas.terms import Memory
from tilesat.solver.expr.expression import Value, align_up, all_of, ceil_div, divides, maximum, term
from tilesat.solver.model import CONVENTION, HARDWARE, KERNEL, Model, Pool

# The compiler's UB figure in percent of a hand count, as one TileLang project found it: at most, and with doubling.
PLANNED_PERCENT, DOUBLED_PERCENT = 112, 170
RETRIED = "-retried"  # ends the name of a rule for a report that does not give its setting
TILELANG_RESERVE = {"ub": 256, "l1": 256}


def blocks(p: BlocksProblem, chip: Chip | GpuLimits) -> Model:
    """Your own Triton-Ascend or TileLang kernel, described by its blocks and buffers.

    The problem is usually a `.toml` file, given in place of the operator's name. `tilesat init` writes a starter.

    A buffer takes its padded shape times `copies`, twice if it is `multi_buffered` and `multibuffer` is on. A memory
    needs the most that is alive at one step. A shape of two or more axes is padded:

    | where | padding |
    |---|---|
    | L1 and L0 | the last two axes to 16, and the last also to 32 bytes |
    | UB, `triton-ascend` and `tilelang-mlir` | the last axis to 32 bytes, so write a packed vector with one axis |
    | UB, `tilelang-ascend` and `plain` | none |
    | SMEM | none |

    For a `tl.dot`, list L1 and L0C, but not L0A and L0B: the compiler slices those itself. On a 950 it also doubles
    all of L0C while `multibuffer` is on. On a GPU, every buffer lies in SMEM, and there is no `multibuffer`.
    """
    check_memories(p, chip, chip.name)
    return _on_gpu(p, chip) if isinstance(chip, GpuLimits) else _on_ascend(p, chip)


def _on_gpu(p: BlocksProblem, gpu: GpuLimits) -> Model:
    model = Model("blocks")
    t = read_terms(model, p, can_double=False)
    _domain(model, t)
    if t.tiles:
        _memory(model, p, gpu.smem, p.reserve.get(SHARED, 0))
    add_gpu_rules(model, gpu, t)
    _conditions(model, t)
    for memory, fit in fit_reports(model, p.reported).items():
        _fitted(model, memory, fit)
    add_gpu_cost(model, gpu, t)
    model.estimated = p.frontend != "plain" or bool(p.reported)
    return model


def _on_ascend(p: BlocksProblem, chip: Chip) -> Model:
    model = Model("blocks")
    t = read_terms(model, p)
    model.assume(DOUBLING, True, yields=does_retry(p, chip))
    _domain(model, t)
    _buffers(model, p, chip, t)
    _rules(model, p, t)
    _conditions(model, t)
    fits = fit_reports(model, p.reported)
    estimates = {memory: _fitted(model, memory, fit) for memory, fit in fits.items()}
    conventions = _margin(model, p, t, estimates.get("ub"), fits.get("ub"))
    if may_retry(p, chip):
        conventions += _either_setting(model, p, t, fits)
    if not conventions and not any(_is_doubled(p, chip, tile) for tile in t.tiles):
        model.require("one-setting", t.doubling, CONVENTION, "nothing is multi_buffered, so one setting is enough")
        conventions.append("one-setting")
    model.rule_set("default", adds=conventions)
    add_cost(model, p, chip, t)
    model.estimated = p.frontend != "plain" or bool(fits)
    return model


def _domain(model: Model, t: Terms) -> None:
    extents = [*t.blocks.values(), *(axis for tile in t.tiles for axis in tile.shape), t.loops]
    conditions = [*(extent >= 1 for extent in extents), *(tile.copies >= 0 for tile in t.tiles)]
    why = "every block, axis and loop count is at least 1, and no buffer has fewer than 0 copies"
    model.require("domain", all_of({term(c): c for c in conditions}.values()), KERNEL, why, gate=True)


def _memory(model: Model, p: BlocksProblem, memory: Memory, reserve: int, most: int | None = None) -> None:
    """Declares a memory, with no more of it than the compiler is known to give."""
    reported = [report.capacity for report in p.reported if report.memory == memory.name]
    given = min(filter(None, [*reported, most, memory]), default=0)
    if given < memory - reserve:
        reserve = memory - given
        model.notes.append(
            f"The compiler gives this kernel {given:,} of the {memory:,} bytes of {memory.name.upper()}."
        )
    model.memory(memory, reserve=reserve)


def _buffers(model: Model, p: BlocksProblem, chip: Chip, t: Terms) -> None:
    usual = TILELANG_RESERVE if p.frontend == "tilelang-ascend" else {}
    for name in dict.fromkeys(tile.buffer.memory for tile in t.tiles):
        most = SIMT_UB if name == "ub" and p.simt and is_950(chip) else None
        _memory(model, p, getattr(chip, name), p.reserve.get(name, usual.get(name, 0)), most)
    for tile in t.tiles:
        buffer = tile.buffer
        copies = tile.copies * (1 + t.doubling if _is_doubled(p, chip, tile) else 1)
        model.buffer(
            getattr(chip, buffer.memory), buffer.name, tile.size, copies=copies, pad=tile.pad, live=buffer.live
        )


def _is_doubled(p: BlocksProblem, chip: Chip, tile: Tile) -> bool:
    return tile.buffer.multi_buffered or (tile.buffer.memory == "l0c" and doubles_l0c(p, chip))


def _rules(model: Model, p: BlocksProblem, t: Terms) -> None:
    if t.grid:
        programs = model.define(free_name(model, "programs"), product(t.grid))
        launched = all_of([*(axis >= 1 for axis in t.grid), folds_grid(p) or programs <= MAX_GRID])
        why = (
            "each axis of the grid is at least 1"
            if folds_grid(p)
            else f"the product of the grid's axes is 1 to {MAX_GRID}"
        )
        model.require("grid", launched, HARDWARE, why)
        if release(p) >= FOLDING_RELEASE and p.atomics is None:
            model.notes.append(
                f"Triton-Ascend {p.compiler} lifts the limit of {MAX_GRID} programs, except in a kernel with atomics, "
                "inline assembly, volatile loads or an ordered lock. Say which yours is: atomics = true or false."
            )
    if p.frontend == "tilelang-ascend":
        rows = [tile for tile in t.tiles if tile.buffer.memory == "ub" and len(tile.shape) > 1]
        whole = all_of((tile.shape[-1] == 1) | divides(per_block(tile.buffer.dtype), tile.shape[-1]) for tile in rows)
        model.require("row32", whole, KERNEL, "a row in UB is whole 32-byte blocks, or data is silently corrupted")


def _conditions(model: Model, t: Terms) -> None:
    if t.require:
        model.require("require", all_of(t.require), KERNEL, "the kernel's own condition")


def _fitted(model: Model, memory: str, fit: Fit) -> Value:
    """A tiling that the compiler has refused is never legal again, whatever the plain sum says."""
    pool, line = model.pools[memory], fit.line
    estimate = model.define(free_name(model, f"{memory}_fitted"), fit.estimate(pool.peak()))
    why = f"{memory.upper()} holds the estimate that was fitted to the compiler's reports"
    model.require(f"{memory}-fitted", estimate <= pool.capacity, KERNEL, why)
    model.notes.append(
        f"By its reports, the compiler needs {float(line.slope):.3f} x the plain sum + {line.fixed:,} bytes "
        f"of {memory.upper()}."
    )
    if fit.suspects:
        model.notes.append(
            f"The {line.fixed:,} bytes alone would not fit. They are taken to shrink with {', '.join(fit.suspects)}, "
            "which no report has tested."
        )
    return estimate


def _either_setting(model: Model, p: BlocksProblem, t: Terms, fits: dict[str, Fit]) -> list[str]:
    """A figure taken for the doubled one may be that of a retry without. Recommended blocks compile either way."""
    reports = [
        r if DOUBLING in r.at or r.all_doubled else r.model_copy(update={"at": r.at | {DOUBLING: False}})
        for r in p.reported
    ]
    names = []
    for memory, fit in fit_reports(model, reports).items():
        if fit.modelled != fits[memory].modelled:
            pool, why = model.pools[memory], "the reported figure may be that of the compiler's retry without doubling"
            holds = fit.estimate(_single_copies(pool, t, memory)) <= pool.capacity
            model.require(f"{memory}{RETRIED}", holds, CONVENTION, why, margin=True)
            names.append(f"{memory}{RETRIED}")
    return names


def _margin(model: Model, p: BlocksProblem, t: Terms, fitted: Value | None, fit: Fit | None) -> list[str]:
    """Declares the room to leave for what a compiler adds, and returns the rule's name if there is one."""
    if "ub" not in model.pools or (p.frontend not in PLANNED and p.margin is None):
        return []
    pool, needs, rooms = model.pools["ub"], [], []
    # Triton's figure is the listed sum where the list is right, and far above any margin where it is not.
    is_triton = p.frontend == "triton-ascend"
    if p.margin is not None or fitted is not None or not is_triton:
        percent = PLANNED_PERCENT if p.margin is None else 100 + p.margin
        needs.append(percent * (pool.peak() if fitted is None else maximum(fitted, pool.peak())))
        rooms.append(f"{percent - 100}% over the {'plain sum' if fitted is None else 'fitted estimate'}")
    is_marked = any(tile.buffer.multi_buffered for tile in t.tiles)
    if p.margin is None and not (fit and any(fit.doubled)) and not (is_triton and is_marked):
        needs.append(DOUBLED_PERCENT * t.doubling * _single_copies(pool, t, "ub"))
        rooms.append(f"with multibuffer at least {DOUBLED_PERCENT - 100}% over its single copies")
    if not needs:
        return []
    planned, room = maximum(*needs), ", and ".join(rooms)
    with_margin = model.define(free_name(model, "ub_with_margin"), ceil_div(planned, 100))
    why = "the compiler may need more UB than is listed"
    model.require("margin", with_margin <= pool.capacity, CONVENTION, why, margin=True)
    model.notes.append(
        f"Recommended blocks leave a margin in UB: {room}. The best is the best of those; with --rules legal, "
        "which leaves none, a cheaper tiling may be found."
    )
    return ["margin"]


def _single_copies(pool: Pool, t: Terms, memory: str) -> Value:
    """The peak as a hand count gives it, before any doubling."""
    single = [align_up(tile.size, tile.pad) * tile.copies for tile in t.tiles if tile.buffer.memory == memory]
    buffers = [replace(buffer, bytes=size) for buffer, size in zip(pool.buffers, single, strict=True)]
    return replace(pool, buffers=buffers).peak()


OPERATOR = Operator(
    "blocks",
    blocks,
    BlocksProblem,
    example={
        "sizes": {"M": 4096, "N": 8192},
        "blocks": {"BM": {}, "BN": {}},
        "buffers": [
            {"name": "x", "shape": ["BM", "BN"], "dtype": "float16", "multi_buffered": True},
            {"name": "wide", "shape": ["BM", "BN"], "dtype": "float32"},
        ],
        "grid": ["ceil_div(M, BM)"],
        "loops": "ceil_div(N, BN)",
    },
    variants=[{"frontend": "tilelang-ascend"}, {"require": "BN >= 64"}],
    dialect=DIALECT,
    remedies=remedies,
    catalogue=None,
)
