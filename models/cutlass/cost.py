"""The cost of a tiled product in clock cycles of the busiest SM. A partial tile counts as full."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tilesat.models.cutlass.tile import WARP, Tile
from tilesat.schemas.chips import Gpu
from tilesat.schemas.problems.cutlass import MARGIN_RULE
from tilesat.solver.expr.expression import Value, align_up, all_of, ceil_div, maximum, minimum, negate, select
from tilesat.solver.model import CONVENTION, Model

MAX_REGISTERS = 255
MARGIN = 40  # registers; the assembler was seen to use up to 34 more than the estimate
SCHEDULERS = 4  # of an SM; each has its own quarter of the registers
MARGIN_NOTE = f"A search keeps {MARGIN_RULE} where it can. With --rules legal, it may find a cheaper kernel."
REGISTER_CONVENTIONS = ("no-spill", MARGIN_RULE)
HIDING_WARPS = 4 * SCHEDULERS  # more warps on an SM hide no more latency

CONSTANTS = {
    "MATH": 100,  # percent of the time at the GPU's peak rate
    "LOAD": 50,  # cycles per 1000 bytes loaded
    "STORE": 50,  # cycles per 1000 bytes stored
    "LINE": 128,  # bytes that a shorter row still costs
    "EXPOSED": 50,  # percent of the shorter of a step's math and load that one warp per scheduler fails to hide
    "SPILL": 250,  # a spilling step's time, in percent of its time without spills
    "THRASH": 2000,  # percent of the time at the peak rate, when the accumulators alone overflow the registers
}


@dataclass(frozen=True, eq=False)
class Registers:
    """Per thread. `fragment` holds the operands of one instruction step, and `fit` says that none has to spill."""

    total: Value
    accumulators: Value
    fragment: Value
    fit: Value


def estimate_registers(model: Model, t: Tile, gpu: Gpu) -> Registers:
    """Estimates a thread's registers, and declares the two conventions about them.

    They hold the accumulators, two fragments, the tile on its way to shared memory, and addresses.
    """
    bits = t.element.bits
    lanes_m, lanes_n = t.lanes
    accumulators = ceil_div(t.warp.m * t.warp.n * t.accumulator.bits, 32 * WARP)
    of_tensor_cores = ceil_div((t.warp.m + t.warp.n) * t.instruction.k * bits, 32 * WARP)
    fragment = model.define("fragment", select(t.is_simt, t.warp.m // lanes_m + t.warp.n // lanes_n, of_tensor_cores))
    staging = select(t.stages <= 2, ceil_div((t.block.m + t.block.n) * t.block.k * bits, 32 * t.threads), 0)
    total = model.define("registers", accumulators + 2 * fragment + staging + 20)

    no_spill = total <= MAX_REGISTERS
    why = "a thread that needs more than 255 registers spills them, which makes the kernel several times slower"
    model.require("no-spill", no_spill, CONVENTION, why)
    has_margin = blocks_by_registers(gpu, t.warps, total + MARGIN) >= 1
    why = f"a block of more than 8 warps may not launch unless {MARGIN} more registers a thread would fit too"
    model.require(MARGIN_RULE, has_margin, CONVENTION, why, margin=True)
    # The two imply this. But it needs no warp shape, so the search can price too large a block before it tries each.
    holds_block = t.block.m * t.block.n * t.accumulator.bits < 32 * gpu.registers
    return Registers(total, accumulators, fragment, all_of([no_spill, has_margin, holds_block]))


def blocks_by_registers(gpu: Gpu, warps: Value, registers: Value) -> Value:
    """The blocks that fit an SM's registers. A thread gets 8 at a time, and no warp spans two schedulers."""
    per_warp = WARP * align_up(minimum(registers, MAX_REGISTERS), 8)
    return gpu.registers // SCHEDULERS // per_warp * SCHEDULERS // warps


def occupancy(gpu: Gpu, warps: Value, registers: Value, smem: Value) -> Value:
    """The blocks that an SM holds at once, as `cudaOccMaxActiveBlocksPerMultiprocessor` counts them."""
    by_smem = gpu.smem_per_sm // align_up(smem + gpu.smem_reserved, gpu.smem_unit)
    by_threads = gpu.threads_per_sm // WARP // warps
    return minimum(gpu.blocks_per_sm, by_threads, by_smem, blocks_by_registers(gpu, warps, registers))


@dataclass(frozen=True, eq=False)
class Product:
    """A product as the kernel sees it. `operands` holds each input tile's contiguous and strided extents."""

    m: Value
    n: Value
    k: Value
    operands: Sequence[tuple[Value, Value]]
    output_bits: Value
    memory_bits: int
    slices: Value = 1
    output_passes: Value = 1
    rounds_down: Value = False  # each slice takes a whole share of K's steps, and the last also takes what is left


def memory_cycles(gpu: Gpu, bits: int) -> int:
    """The time to move this much at the bandwidth of the GPU's memory."""
    return -(-bits * gpu.freq_mhz // (8000 * gpu.gb_per_s))


def minimize_cycles(
    model: Model, gpu: Gpu, t: Tile, work: Product, registers: Registers, ties: Sequence[Value]
) -> None:
    """Sets the cost: the cycles of the busiest SM, or those of the GPU's memory if they are more.

    `ties` decide between kernels of equal cost, after the SM's cycles and spilling.
    """
    constants = {name: model.constant(name, value) for name, value in CONSTANTS.items()}
    smem = model.define("smem", model.pools[gpu.smem.name].peak())
    resident = model.define("occupancy", occupancy(gpu, t.warps, registers.total, smem))
    tiles = ceil_div(work.m, t.block.m) * ceil_div(work.n, t.block.n)
    blocks = model.define("blocks", tiles * work.slices)
    queue = model.define("blocks_per_sm", ceil_div(blocks, gpu.sms))
    running = maximum(minimum(resident, queue), 1)  # a kernel that cannot launch still gets a cost
    model.define("waves", ceil_div(queue, running))
    steps = model.define("steps", _longest_slice(work, t.block.k))
    active = model.define("active_warps", minimum(running * t.warps, HIDING_WARPS))
    step, parts = _step(model, gpu, t, work, registers, active, constants)
    written = work.output_passes * t.block.m * t.block.n * work.output_bits
    store = model.define("store", ceil_div(written * constants["STORE"], 8000))

    # An SM has at least its share of all steps, however K is sliced. The maximum only tightens the search's bounds.
    all_steps = maximum(queue * steps, ceil_div(tiles * ceil_div(work.k, t.block.k), gpu.sms))
    busy = model.define("sm_cycles", (all_steps + queue) * step + queue * store)
    memory = memory_cycles(gpu, work.memory_bits)
    terms = {name: queue * (steps + 1) * cycles for name, cycles in parts.items()}
    ties = [busy, negate(registers.fit), *ties]
    model.minimize(maximum(busy, memory), terms=terms | {"store": queue * store, "memory": memory}, ties=ties)


def _longest_slice(work: Product, depth: Value) -> Value:
    """In steps along K."""
    last = ceil_div(work.k, depth) - (work.slices - 1) * (work.k // (work.slices * depth))
    even = ceil_div(work.k, work.slices * depth)
    return select(work.rounds_down, maximum(last, even), even)  # the maximum only tightens the search's bounds


def _step(
    model: Model, gpu: Gpu, t: Tile, work: Product, registers: Registers, active: Value, constants: Mapping[str, Value]
) -> tuple[Value, dict[str, Value]]:
    """The cycles of one block's step along K, and their parts."""
    macs = t.by_instruction(lambda known: known.macs(gpu, t.element, t.accumulator))
    volume = t.block.m * t.block.n * t.block.k
    math = model.define(
        "math", ceil_div(volume * SCHEDULERS * constants["MATH"], 100 * macs * minimum(active, SCHEDULERS))
    )
    # Shared memory fills one register of a whole warp a cycle, which is what makes small warp tiles slow.
    feed = model.define("feed", t.warps * (t.warp.k // t.instruction.k) * registers.fragment)
    core = maximum(math, feed)
    loaded = sum(rows * maximum(ceil_div(run * t.element.bits, 8), constants["LINE"]) for run, rows in work.operands)
    load = model.define("load", ceil_div(loaded * constants["LOAD"], 1000))
    exposed = model.define("exposed", ceil_div(minimum(core, load) * SCHEDULERS * constants["EXPOSED"], 100 * active))
    unspilled = model.define("unspilled_step", maximum(core, load) + exposed)
    thrashed = select(registers.accumulators > MAX_REGISTERS, ceil_div(volume * constants["THRASH"], 100 * macs), 0)
    spilled = maximum(ceil_div(unspilled * maximum(constants["SPILL"], 100), 100), thrashed)
    step = model.define("step", select(registers.fit, unspilled, spilled))
    return step, {"math": math, "feed": feed, "load": load, "exposed": exposed, "spill": step - unspilled}
