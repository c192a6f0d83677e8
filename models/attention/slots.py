"""L1 as two rings of equal slots, as in the stock MLA kernel: one for Q and then P, and one for K and then V."""

from tilesat.models.ascend.units import FRACTAL
from tilesat.models.attention.design import Design
from tilesat.schemas.chips import Chip
from tilesat.solver.expr.expression import Value, all_of, ceil_div, divides, maximum
from tilesat.solver.fields import multiples
from tilesat.solver.model import CONVENTION, KERNEL, Model, Symbols

FIELDS = ("row_step", "d_l1", "qp_slots", "kv_slots")
_MOST_KV_SLOTS = 4  # that the search tries; more than two are legal, and never cheaper


def choose(model: Model, design: Design, chip: Chip, *, most_rows: int) -> None:
    """Adds the fields."""
    elements = 8 * chip.l1 // design.cube_type.bits
    model.choose("row_step", multiples(FRACTAL, most=most_rows), "rows in one cube step")
    model.choose("d_l1", multiples(FRACTAL, most=elements // (2 * FRACTAL)), "slice of head_dim in one slot of L1")
    # More slots than needed are legal and never cheaper, so the search leaves them out.
    model.derive("qp_slots", _slots_needed(model.symbols), "slots in which Q and P take turns", free=True)
    model.choose("kv_slots", range(1, _MOST_KV_SLOTS + 1), "slots in which K and V take turns")


def l1_buffers(model: Model, design: Design, chip: Chip, t: Symbols) -> None:
    """Any slot can hold a slice of the queries or of the keys."""
    slot = design.bytes_of(maximum(design.terms * t.row_step, t.block_kv) * t.d_l1)
    model.buffer(chip.l1, "Q or P", slot, copies=t.qp_slots)
    model.buffer(chip.l1, "K or V", slot, copies=t.kv_slots)


def rules(model: Model, t: Symbols) -> None:
    """A slot holds whole cube steps, and the first ring holds a whole operand."""
    nested = [divides(t.d_step, t.d_l1), divides(FRACTAL, t.row_step), t.block_kv <= t.d_l1, t.dv_step <= t.d_l1]
    model.require("slot-steps", all_of(nested), KERNEL, "a slot holds whole cube steps of each operand (inferred)")
    enough = (t.qp_slots >= _slots_needed(t)) & (t.kv_slots >= 1)
    model.require("slot-count", enough, KERNEL, "all of Q, or all of P, fits its ring, and K has a slot (inferred)")


def add_implied_limit(model: Model, design: Design, chip: Chip, t: Symbols) -> str:
    """Adds a convention that the rules imply, and returns its name. It prunes a search before the slots are chosen."""
    first_ring = design.terms * t.rows * maximum(t.head_dim, t.step_keys)
    second_ring = t.kv_slots * maximum(design.terms * t.row_step, t.block_kv) * maximum(t.block_kv, t.d_step, t.dv_step)
    why = "Q or P would fit L1 beside the least slots for K and V; every legal tiling meets this"
    model.require("rings-in-l1", design.bytes_of(first_ring + second_ring) <= chip.l1, CONVENTION, why)
    return "rings-in-l1"


def _slots_needed(t: Symbols) -> Value:
    """Each step of rows has its slices of Q, and later its blocks of P, of which a slot may hold several."""
    for_q = ceil_div(t.head_dim, t.d_l1)
    for_p = ceil_div(t.kv_stack, maximum(t.d_l1 // t.block_kv, 1))
    return ceil_div(t.rows, t.row_step) * maximum(for_q, for_p)
