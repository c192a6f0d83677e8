"""Flash attention's forward pass, on chips whose cube and vector cores are separate."""

from tilesat.core.operator import Operator
from tilesat.models.ascend.tiling_struct import TilingStruct
from tilesat.models.ascend.units import ARCH_A2, FRACTAL
from tilesat.models.attention import buffers, on_950, slots, splits
from tilesat.models.attention.cost import set_cost, work
from tilesat.models.attention.design import Design, design_of
from tilesat.models.attention.plans import AttentionSpace
from tilesat.models.attention.share import sequences
from tilesat.schemas.chips import Chip
from tilesat.schemas.problems.attention import AttentionProblem
from tilesat.solver.expr.expression import align_up, all_of, divides, implies
from tilesat.solver.fields import multiples
from tilesat.solver.model import CONVENTION, HARDWARE, KERNEL, UINT32, Model, Symbols

MAX_STAGES = 15
_LARGEST_STOCK_PAGE = 1024
_SIZES = ("batch", "heads_q", "heads_kv", "seq_q", "seq_kv", "head_dim", "head_dim_v")


def flash_attention(p: AttentionProblem, chip: Chip) -> Model:
    """Flash attention's forward pass on a cube core and its two vector cores.

    The cube core computes S = Q K^T, each vector core takes half the rows for the online softmax, the cube core
    computes P V, and the vector cores rescale and accumulate. On A2 and A3, S, P and the partial output pass through a
    workspace in global memory, of `workspace` bytes. With `kv_splits`, several cores share the keys of a task, and the
    vector cores merge their results. [Attention](../attention.md) shows decoding, MLA, ragged batches and the 950.

    | `plan` | default | meaning |
    |---|---|---|
    | `l1` | `whole` | Q, P, K and V each have a place in L1. With `slots`, they take turns in two rings |
    | `accumulator` | `ub` | where the output is summed. With `gm`, the next three do not apply |
    | `score_tiles` | 2 | fp32 score tiles in UB |
    | `prob_tiles` | 1 | score tiles of the input's type in UB |
    | `ub_shared` | false | the partial output reuses those tiles |
    | `l0c_shared` | true | both products use the same slots of L0C |
    | `l0_auto` | false | a compiler slices L0A and L0B, so they are not counted |
    | `tails` | true | short last blocks work |

    On A2, a `head_dim` over 256 defaults to `slots` and `gm`, as in the stock MLA kernel, unless the plan changes a
    default other than `ub_shared`. The 950 has a layout of its own, unless the plan changes one of the first four.

    The cost is that of the busiest core. Its `cube` work, its `transfer` of K, V and the scores, and the `vector` work
    run beside each other where their buffers are doubled. `tasks` is what each task and each step waits for. No kernel
    beats `hbm`, the time for what `cache` leaves in memory. Causal tasks are uneven: the busiest core is taken to have
    the longest task and otherwise average ones. The time to `merge` split tasks is inferred.
    """
    model, design = Model("flash-attention"), design_of(p, chip)
    t = _choose(model, p, design, chip)
    _buffers(model, p, design, chip)
    _rules(model, p, t)
    splits.rules(model, chip, t)
    if design.has_slots:
        slots.rules(model, t)
    if design.is_950:
        on_950.rules(model, p, t)
    implied = [slots.add_implied_limit(model, design, chip, t)] if design.has_slots else []
    model.rule_set("default", adds=implied)
    model.rule_set("usual", adds=["overlap", "pack", "split-worth", *implied])
    set_cost(model, p, design, chip)
    _state_limits(model, p, design, chip)
    return model


def _choose(model: Model, p: AttentionProblem, design: Design, chip: Chip) -> Symbols:
    for name in _SIZES:
        model.size(name, getattr(p, name), symbolic=True)
    group = max(p.heads_q // p.heads_kv, 1)
    side = max(chip.l0c // (4 * FRACTAL), FRACTAL)  # of the longest tile that L0C holds
    most_rows = max(chip.l1 // (p.dtype.bytes * p.head_dim), FRACTAL) if design.has_slots else side
    stacks_in_l1 = chip.l1 // (FRACTAL * FRACTAL * p.dtype.bytes)
    stacks = 1 if design.is_950 else min(-(-p.seq_kv // FRACTAL), stacks_in_l1)
    model.choose("block_q", range(1, min(p.seq_q, most_rows) + 1), "queries of one task")
    model.choose("block_kv", multiples(FRACTAL, covering=p.seq_kv, most=side), "keys in one cube step")
    model.choose("heads_per_task", range(1, min(group, most_rows) + 1), "query heads of one group, packed as rows")
    model.choose("kv_stack", range(1, max(stacks, 1) + 1), "key blocks in one softmax step")
    model.choose("kv_splits", range(1, chip.cube_cores + 1), "parts into which the keys of a task are cut")
    t = model.symbols
    model.define("rows", align_up(t.block_q * t.heads_per_task, FRACTAL))
    model.define("step_keys", t.block_kv * t.kv_stack)
    if design.has_slots:  # UB, then L1, then L0: fields of one memory stand together, which keeps `count` quick
        _choose_softmax(model, most_rows)
        slots.choose(model, design, chip, most_rows=min(side, align_up(min(p.seq_q * group, most_rows), FRACTAL)))
        _choose_slices(model, p)
    else:
        _choose_slices(model, p)
        _choose_softmax(model, most_rows)
        model.choose("kv_buffers", [1, 2], "copies of the tiles of K and V in L1")
    model.choose("l0_buffers", [1, 2], "copies of the tiles of L0A and L0B")
    model.choose("l0c_buffers", [1, 2], "copies of the tiles of L0C")
    model.field_type(UINT32)
    _assume(model, design)
    return t


def _choose_slices(model: Model, p: AttentionProblem) -> None:
    model.choose("d_step", multiples(FRACTAL, covering=p.head_dim), "slice of head_dim in one cube step")
    model.choose("dv_step", multiples(FRACTAL, covering=p.head_dim_v), "slice of head_dim_v in one cube step")


def _choose_softmax(model: Model, most_rows: int) -> None:
    model.choose("vec_rows", range(1, most_rows // 2 + 1), "score rows in one vector step")
    model.choose("stages", range(1, MAX_STAGES + 1), "workspace slots in flight")


def _assume(model: Model, design: Design) -> None:
    """What a given tiling means by the fields that it leaves out."""
    t = model.symbols
    model.assume("kv_splits", 1)
    for name in ("heads_per_task", "kv_stack", "stages", "l0_buffers", "l0c_buffers"):
        model.assume(name, 1, yields=True)
    model.assume("d_step", align_up(t.head_dim, FRACTAL), yields=True)
    model.assume("dv_step", align_up(t.head_dim_v, FRACTAL), yields=True)
    model.assume("vec_rows", t.rows // 2, yields=True)
    if design.has_slots:
        model.show_fields(list(model.fields), ignoring=["kv_buffers"])
    else:
        model.assume("kv_buffers", 1, yields=True)


def _buffers(model: Model, p: AttentionProblem, design: Design, chip: Chip) -> None:
    t = model.symbols
    if design.is_950:
        on_950.l1_buffers(model, p, chip, t)
    elif design.has_slots:
        slots.l1_buffers(model, design, chip, t)
    else:
        buffers.whole_l1(model, design, chip, t)
    buffers.l0(model, p.plan, design, chip, t)
    model.memory(chip.ub, reserve=p.reserved_ub)
    if design.is_950:
        on_950.ub_buffers(model, p, design, chip, t)
    elif design.sums_in_gm:
        buffers.ub_without_accumulator(model, chip, t)
    else:
        buffers.ub_with_accumulator(model, p, chip, t)


def _rules(model: Model, p: AttentionProblem, t: Symbols) -> None:
    ruled_below = ("vec_rows", "stages", "kv_splits", "qp_slots", "kv_slots")
    counts = all_of(field.expr >= 1 for name, field in model.fields.items() if name not in ruled_below)
    model.require("domain", counts, KERNEL, "every count is at least 1", gate=True)
    grouped = divides(t.heads_kv, t.heads_q) & (t.heads_per_task * t.heads_kv <= t.heads_q)
    model.require("gqa", grouped, KERNEL, "a task's query heads share one key head")
    aligned = all_of(divides(FRACTAL, extent) for extent in (t.block_kv, t.d_step, t.dv_step))
    model.require("fractal", aligned, HARDWARE, "the cube takes its extents in sixteens")
    slices = [t.d_step <= align_up(t.head_dim, FRACTAL), t.dv_step <= align_up(t.head_dim_v, FRACTAL)]
    steps = all_of([*slices, t.vec_rows >= 1, 2 * t.vec_rows <= t.rows])
    model.require("steps", steps, KERNEL, "a step is no larger than what it walks")
    staged = (t.stages >= 1) & (t.stages <= MAX_STAGES)
    model.require("stages", staged, KERNEL, "each slot takes one of the 15 flags between cores")
    if p.page_size:
        model.require("page", divides(t.block_kv, p.page_size), KERNEL, "a key block lies within one page")
    if not p.plan.tails:
        whole = divides(t.block_q, t.seq_q) & divides(t.step_keys, t.seq_kv)
        model.require("divides", whole, KERNEL, "the kernel has no code for a short last block")
    model.require("overlap", t.stages >= 2, CONVENTION, "with two slots the cube and vector cores work at once")
    packed = implies(t.heads_per_task > 1, t.block_q >= t.seq_q)
    model.require("pack", packed, CONVENTION, "heads are packed only when one head's queries do not fill a task")


def _state_limits(model: Model, p: AttentionProblem, design: Design, chip: Chip) -> None:
    """Says in each result what is inferred, and not read from the vendor's source."""
    is_other_chip = chip.npu_arch != ARCH_A2 and not design.is_950
    model.estimated = p.plan.l0_auto or is_other_chip or design.sums_in_gm or design.terms > 1
    if is_other_chip:
        model.notes.append(f"The rules describe the 910B and A3; {chip.name} passes scores between cores another way.")
        model.calibrated, model.error = False, None
    if design.has_slots:
        model.notes.append("The plan has l1=slots. Its rules slot-steps and slot-count are inferred.")
    if design.sums_in_gm:
        model.notes.append("The plan has accumulator=gm. Its bytes of UB are inferred from a kernel of fixed sizes.")
    if design.terms > 1:
        model.notes.append(f"Q and P count as {design.terms} terms of {p.kv_type} in L1 and L0. This is inferred.")
    if len(sequences(p)) > 1:
        model.notes.append("The cores are taken to share ragged sequences evenly. This is inferred.")
    if p.page_size and p.page_size > _LARGEST_STOCK_PAGE:
        model.notes.append(f"The stock kernel takes pages of at most {_LARGEST_STOCK_PAGE} keys.")


OPERATOR = Operator(
    "flash-attention",
    flash_attention,
    AttentionProblem,
    example={"batch": 4, "heads_q": 16, "seq_q": 4096, "seq_kv": 4096, "head_dim": 128},
    variants=[{"page_size": 128}, {"plan": {"tails": False}}, {"head_dim": 576, "head_dim_v": 512}],
    dialect=TilingStruct(),
    work=work,
    space_type=AttentionSpace,
)
