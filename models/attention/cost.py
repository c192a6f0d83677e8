"""The cost of flash attention: a cube core and its two vector cores, which work as a pipeline."""

from tilesat.core.operator import Work
from tilesat.models.ascend.costs import Transfer, in_step, overlap
from tilesat.models.ascend.units import FRACTAL, LINE_BYTES, byte_count, per_block
from tilesat.models.ascend.vector import Instructions, VectorCosts, repeats_of
from tilesat.models.attention import on_950, splits
from tilesat.models.attention.design import Design
from tilesat.models.attention.share import Share, busiest_share, sequences
from tilesat.schemas.chips import Chip
from tilesat.schemas.problems.attention import AttentionProblem
from tilesat.solver.expr.expression import Value, align_up, ceil_div, divides, maximum, minimum, select
from tilesat.solver.model import Model, Symbols

# On each score: scale it, take the running maximum and subtract it, exp, add to the running sum, and cast.
_SOFTMAX: Instructions = {"scalar": 1, "binary": 3, "exp": 1, "cast": 1}
_ROW_STATISTICS: Instructions = {"reduce": 2}  # on each row of a step: the last fold of its maximum and of its sum
_RESCALE: Instructions = {"binary": 2}  # on each value of a step's output: scale the accumulator, and add
# For each integer term of a score: convert and add the cube's result, then round P and keep the remainder.
_TERM: Instructions = {"cast": 2, "binary": 2}
_WIDEN: Instructions = {"cast": 1, "binary": 1}  # on each value of a narrow cache: convert it, and scale it
_DECODE_QUERIES = 16
_USUAL_BLOCK, _USUAL_STACK = 128, 16


def set_cost(model: Model, p: AttentionProblem, design: Design, chip: Chip) -> None:
    """Sets the cycles of the busiest core, or those that memory needs if it is slower."""
    costs, t = VectorCosts(model, chip), model.symbols
    share = busiest_share(model, p, chip, t)
    _define_workspace(model, p, design, chip)
    cube, transfers = _cube_core(costs, p, design, share)
    vector = _vector_core(costs, p, design, share)
    cold = costs.memory_bytes(p.cache, **_tensor_bytes(p))
    with_misses = transfers + costs.misses(cold)
    cube_core = maximum(cube, with_misses)
    # The two sides take turns as a task starts and ends, for the softmax of one step.
    one_step = _half(p, t) * minimum(t.step_keys, p.seq_kv)
    drain = costs.compute(_SOFTMAX, repeats_of(share.parts * one_step), calls=0, price="SOFTMAX")
    pipeline = in_step(cube_core, vector, is_double_buffered=t.stages >= 2) + drain
    # A step waits for its trip through the workspace. The 950 has none, and its three copies of P hide the wait.
    waits = select(t.stages >= 2, 0, share.steps) if design.is_950 else share.steps
    tasks = share.parts * _task_cycles(costs, p, t) + waits * costs.price("STEP")
    hbm = costs.at_memory_rate(cold, "GATHER")
    merge = splits.merge_cycles(costs, p, t)
    overhead = costs.launch(is_library=False) + costs.price("ATTENTION_SETUP")
    model.minimize(
        maximum(pipeline + tasks, hbm) + merge + overhead,
        terms={
            "cube": cube,
            "transfer": with_misses,
            "vector": vector,
            "tasks": tasks + drain,
            "hbm": hbm,
            "merge": merge,
            "overhead": overhead,
        },
        ties=[_unusual_choices(t, design), pipeline + tasks, cube + transfers + vector],
    )
    costs.label(model.name, timed_regime(p, chip))


def _unusual_choices(t: Symbols, design: Design) -> Value:
    """How often a tiling departs from the public kernels, which double every buffer and take round blocks."""
    single = (t.stages < 2) + (_kv_copies(t, design) < 2) + (t.l0_buffers < 2) + (t.l0c_buffers < 2)
    odd_queries = (t.block_q < t.seq_q) & ~divides(FRACTAL, t.block_q)
    odd_keys = (t.block_kv < t.seq_kv) & ~divides(_USUAL_BLOCK, t.block_kv)
    sliced = (t.d_step < minimum(t.head_dim, _USUAL_BLOCK)) | (t.dv_step < minimum(t.head_dim_v, _USUAL_BLOCK))
    return single + odd_queries + odd_keys + sliced + (t.kv_stack > _USUAL_STACK)


def _kv_copies(t: Symbols, design: Design) -> Value:
    return t.kv_slots if design.has_slots else t.kv_buffers


def _define_workspace(model: Model, p: AttentionProblem, design: Design, chip: Chip) -> None:
    """Names the bytes of global memory that the kernel needs. One `slot` is what a step passes between the cores."""
    t = model.symbols
    output = 4 * t.rows * t.head_dim_v
    if design.is_950:
        spilled = on_950.outputs_in_workspace(p)
        slot, is_in_gm = output if spilled else 0, spilled == 2
    else:
        slot = t.rows * (4 * design.terms + p.dtype.bytes) * t.step_keys + design.terms * output
        is_in_gm = design.sums_in_gm
    one_core = t.stages * model.define("slot", slot) + (output if is_in_gm else 0)
    model.define("workspace", minimum(t.tasks * t.kv_splits, chip.cube_cores) * one_core + splits.workspace(t))


def _cube_core(costs: VectorCosts, p: AttentionProblem, design: Design, share: Share) -> tuple[Value, Value]:
    """The cycles of both products with what they wait for, and those of the core's transfers."""
    t = costs.model.symbols
    products, rows = _products(costs, p, design, share), design.terms * t.rows
    scores, outputs = rows * share.keys, rows * share.steps * p.head_dim_v
    inputs = _input_loads(costs, p, design, share)
    has_second_slot, whole_lines = t.l0c_buffers >= 2, costs.write_percent(None)
    if design.is_950:  # results go straight into UB, and P into L1, on paths of their own
        results = costs.store(32 * (scores + outputs), whole_lines, is_double_buffered=has_second_slot)
        busy = overlap(in_step(products, results.cycles, is_double_buffered=has_second_slot), inputs)
        return busy.compute, busy.transfers

    score_row = select(t.block_kv >= p.seq_kv, LINE_BYTES, 4 * t.block_kv)  # a lone block is stored in one run
    workspace = [
        costs.store(32 * scores, costs.write_percent(score_row), is_double_buffered=has_second_slot),
        costs.load(design.bytes_of(scores), costs.read_percent(None), loads=share.steps, is_double_buffered=True),
        costs.store(32 * outputs, whole_lines, is_double_buffered=has_second_slot),
    ]
    busy = overlap(products, [*inputs, *workspace])
    return busy.compute, busy.transfers


def _products(costs: VectorCosts, p: AttentionProblem, design: Design, share: Share) -> Value:
    """The cycles of the cube and of the moves into L0. With slots, K and V enter L0B again for each step of rows."""
    t = costs.model.symbols
    rows = design.terms * t.rows
    row_steps = ceil_div(t.rows, t.row_step) if design.has_slots else 1
    slices = ceil_div(t.head_dim, t.d_step) + ceil_div(t.head_dim_v, t.dv_step)
    instructions = share.blocks * row_steps * slices
    depth = align_up(p.head_dim, FRACTAL) + align_up(p.head_dim_v, FRACTAL)
    fractals = ceil_div(rows * share.keys * depth, FRACTAL**2 * per_block(design.cube_type))
    left = design.bytes_of(rows * (share.blocks * p.head_dim + share.keys))
    right = design.bytes_of(p.head_dim + p.head_dim_v) * share.keys * row_steps
    multiply, feed = costs.multiply(fractals, instructions, design.cube_type), costs.feed(left, right, instructions)
    return in_step(multiply, feed, is_double_buffered=t.l0_buffers >= 2)


def _input_loads(costs: VectorCosts, p: AttentionProblem, design: Design, share: Share) -> list[Transfer]:
    """K and V into L1. With slots, they come a slice at a time, and Q comes back in each step, as P took its place."""
    t = costs.model.symbols
    is_doubled = _kv_copies(t, design) >= 2
    transfers = []
    for width in (p.head_dim, p.head_dim_v):
        row = byte_count(width, p.kv_type)
        if design.widens_cache:  # each vector core fetches half of a block, in two pieces
            half = ceil_div(row * share.keys, 2)
            transfers.append(costs.copy(half, copies=2 * share.blocks, is_double_buffered=is_doubled))
        else:
            loads = share.blocks * (ceil_div(width, t.d_l1) if design.has_slots else 1)
            percent = costs.read_percent(row)
            transfers.append(costs.load(row * share.keys, percent, loads=loads, is_double_buffered=is_doubled))
    if design.has_slots:
        row = p.dtype.bytes * p.head_dim
        queries = row * t.rows * share.steps
        transfers.append(costs.load(queries, costs.read_percent(row), loads=share.steps, is_double_buffered=True))
    return transfers


def _vector_core(costs: VectorCosts, p: AttentionProblem, design: Design, share: Share) -> Value:
    """The cycles of the online softmax on half the rows, and of what the design adds to it."""
    t = costs.model.symbols
    half = _half(p, t)
    passes = share.steps * ceil_div(half, t.vec_rows)
    rows, scores = share.steps * half, repeats_of(half * share.keys)
    cycles = (
        costs.compute(_SOFTMAX, scores, calls=passes, price="SOFTMAX")
        + costs.compute(_ROW_STATISTICS, rows, calls=passes, price="SOFTMAX")
        + costs.compute(_RESCALE, rows * repeats_of(p.head_dim_v), calls=share.steps, price="SOFTMAX")
    )
    if design.terms > 1:
        cycles += design.terms * costs.compute(_TERM, scores, calls=passes, price="SOFTMAX")
    if design.widens_cache:
        values = repeats_of(ceil_div(p.head_dim + p.head_dim_v, 2) * share.keys, bits=16)
        cycles += costs.compute(_WIDEN, values, calls=4 * share.blocks, bits=16, price="SOFTMAX")
    if design.sums_in_gm:  # the accumulator comes in and goes out, beside the arithmetic
        copies = costs.copy(2 * 4 * p.head_dim_v * rows, copies=2 * passes, is_double_buffered=True)
        cycles = maximum(cycles, copies.cycles)
    return cycles


def _task_cycles(costs: VectorCosts, p: AttentionProblem, t: Symbols) -> Value:
    """The cycles of a task that do not depend on its keys. Each packed head has its own copies of Q and the output."""
    cycles = costs.price("TASK") + 2 * costs.price("STEP") * minimum(p.seq_q, t.heads_per_task)
    return cycles + costs.price("MASK") * _half(p, t) if p.causal else cycles


def _half(p: AttentionProblem, t: Symbols) -> Value:
    """The rows of one vector core. It skips those that only pad all the queries of a group to 16."""
    return minimum(t.rows // 2, ceil_div(p.seq_q * (p.heads_q // p.heads_kv), 2))


def _tensor_bytes(p: AttentionProblem) -> dict[str, int]:
    counts = sequences(p).items()
    queries = p.dtype.bytes * p.heads_q * sum(count * lengths.queries for lengths, count in counts)
    keys = p.heads_kv * sum(count * lengths.keys for lengths, count in counts)
    kv = ceil_div(keys * p.cache_width * p.kv_type.bits, 8)
    return {"activations": queries * p.head_dim, "weights": kv, "outputs": queries * p.head_dim_v}


def work(p: AttentionProblem) -> Work:
    """Both products on the scores that the mask leaves."""
    scores = 0
    for (queries, keys), count in sequences(p).items():
        seeing = min(queries, keys)  # under the mask, the last queries; each sees one key fewer than the next
        scores += count * (seeing * keys - seeing * (seeing - 1) // 2 if p.causal else queries * keys)
    return Work(p.heads_q * scores * (p.head_dim + p.head_dim_v), p.dtype, 8 * sum(_tensor_bytes(p).values()))


def timed_regime(p: AttentionProblem, chip: Chip) -> str:
    """The kind of problem for which an error is stated. No timings cover the further forms."""
    phase = "prefill"
    if p.seq_q <= _DECODE_QUERIES:  # the time is that of reading K and V, so where they are makes it another regime
        is_warm = p.cache == "warm" and sum(_tensor_bytes(p).values()) <= chip.l2
        phase = "warm decode" if is_warm else "decode"
    forms = {
        "ragged": len(sequences(p)) > 1,
        "narrow-cache": p.kv_type != p.dtype,
        "latent": p.is_mla or p.cache_width == p.head_dim,
    }
    return " ".join([f"{p.dtype.bits}-bit", phase, *(form for form, applies in forms.items() if applies)])
