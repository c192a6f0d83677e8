"""The fields of `TCubeTiling`, and the values that a search tries for them."""

from collections.abc import Iterable, Mapping

from tilesat.models.ascend.units import BLOCK_BYTES, FRACTAL
from tilesat.schemas.chips import Chip
from tilesat.schemas.problems.product import Product
from tilesat.solver.expr.expression import Expr, Value, align_up, ceil_div
from tilesat.solver.fields import multiples
from tilesat.solver.model import Model

FIELDS = {
    "usedCoreNum": "cores started",
    "singleCoreM": "rows of a block",
    "singleCoreN": "columns of a block",
    "singleCoreK": "depth of a block",
    "baseM": "rows of one cube instruction",
    "baseN": "columns of one cube instruction",
    "baseK": "depth of one cube instruction",
    "depthA1": "tiles of A that L1 holds in all",
    "depthB1": "tiles of B that L1 holds in all",
    "stepM": "tiles along M in one L1 buffer of A",
    "stepN": "tiles along N in one L1 buffer of B",
    "stepKa": "tiles along K in one L1 buffer of A",
    "stepKb": "tiles along K in one L1 buffer of B",
    "iterateOrder": "0: move along M first, so B stays. 1: along N first, so A stays",
    "dbL0A": "copies of the L0A buffer",
    "dbL0B": "copies of the L0B buffer",
    "dbL0C": "copies of the L0C buffer",
}
L2_FIELDS = ("l2MTileCnt", "l2NTileCnt", "l2MTileBlock", "l2NTileBlock", "l2IterateOrder")
MX_K, SCALE_BLOCK = 64, 128  # the K that one cube instruction takes a multiple of, with MX and with block scales

Choices = dict[str, range | list[int] | Value]  # for each field, the values to choose from or the formula to follow


def fractal_depth(p: Product, chip: Chip) -> int:
    """The vendor's C0: the elements along K in one fractal, which fill 32 bytes."""
    return chip.cube_mkn[p.cube_type].k


def k_alignment(p: Product, c0: int) -> int:
    """What the cube needs `baseK` to be a multiple of. An input that must be transposed is moved 16 rows at a time."""
    return c0 if p.trans_b and not p.trans_a else max(FRACTAL, c0)


def k_unit(p: Product, chip: Chip) -> int:
    """The smallest `baseK` that both the cube and the scales allow."""
    return {"mx": MX_K, "block": SCALE_BLOCK}.get(p.b_scale) or k_alignment(p, fractal_depth(p, chip))


def cube_rows(p: Product) -> Expr:
    """The rows that the cube multiplies, as a formula: more than m, if A is expanded."""
    return Expr.named("m") if p.terms == 1 else p.terms * Expr.named("m")


def even_cuts(size: int, parts: Iterable[int], *units: int) -> list[int]:
    """One part of a size, for each number of parts, rounded up to each of the units."""
    return [min(size, align_up(ceil_div(size, count), unit)) for count in parts for unit in units]


def steps_in_l1(size: int, depth: int, p: Product, chip: Chip) -> range:
    """The tiles along M or N that one L1 buffer may have. Several tiles each stay with a block's whole depth."""
    most = 8 * chip.l1 // (FRACTAL * depth * p.cube_type.bits) + 1
    return range(1, min(ceil_div(size, FRACTAL), most) + 1)


def tile_choices(p: Product, chip: Chip) -> Choices:
    """The fields below the block, with all the freedom that the library gives them."""
    named = Expr.named  # the model does not have these fields yet
    c0, unit, rows = fractal_depth(p, chip), k_unit(p, chip), p.terms * p.m
    k_bytes = unit * BLOCK_BYTES // c0
    k_steps = range(1, min(ceil_div(p.k, unit), chip.l1 // (FRACTAL * k_bytes) + 1) + 1)
    # Each base stops at the largest value that fits L0 beside the other two at their smallest.
    most_in_l0c = chip.l0c // (4 * FRACTAL)
    most_k = min(chip.l0a, chip.l0b) * c0 // (FRACTAL * BLOCK_BYTES)
    return {
        "baseM": multiples(FRACTAL, covering=rows, most=min(chip.l0a // k_bytes, most_in_l0c)),
        "baseN": multiples(FRACTAL, covering=p.n, most=min(chip.l0b // k_bytes, most_in_l0c)),
        "baseK": multiples(unit, covering=p.k, most=most_k),
        "dbL0A": [1, 2],
        "dbL0B": [1, 2],
        "dbL0C": [1, 2],
        "iterateOrder": [0, 1],
        "stepM": steps_in_l1(rows, p.k, p, chip),
        "stepN": steps_in_l1(p.n, p.k, p, chip),
        "stepKa": k_steps,
        "copiesA": [1, 2],
        "stepKb": k_steps,
        "copiesB": [1, 2],
        "depthA1": named("copiesA") * named("stepM") * named("stepKa"),
        "depthB1": named("copiesB") * named("stepN") * named("stepKb"),
    }


def declare(model: Model, choices: Choices, docs: Mapping[str, str] = FIELDS) -> None:
    """Adds the fields. One with a formula may be set otherwise, and one that `docs` lacks is hidden."""
    for name, values in choices.items():
        if isinstance(values, range | list):
            model.choose(name, values, docs.get(name, "L1 buffers of that input"), hidden=name not in docs)
        else:
            model.derive(name, values, docs[name], free=True)
