"""How an input lives in L1: streamed through a few buffers, or resident, so that a panel stays with all its K."""

from typing import NamedTuple

from tilesat.models.ascend.units import FRACTAL
from tilesat.models.matmul.cube import input_bytes, row_unit
from tilesat.models.matmul.fields import MX_K, Choices, cube_rows, steps_in_l1
from tilesat.schemas.chips import Chip
from tilesat.schemas.problems.product import Product
from tilesat.solver.expr.expression import (
    Expr,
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
from tilesat.solver.model import KERNEL, Model


class Input(NamedTuple):
    """The names under which the fields and formulas speak of A or of B."""

    name: str
    axis: str
    size: Expr
    block: Expr
    blocks: Expr
    base: Expr
    step: Expr
    k_step: Expr
    depth: Expr


def inputs(p: Product) -> tuple[Input, Input]:
    a = map(Expr.named, ("block_m", "blocks_m", "baseM", "stepM", "stepKa", "depthA1"))
    b = map(Expr.named, ("block_n", "blocks_n", "baseN", "stepN", "stepKb", "depthB1"))
    return Input("a", "m", cube_rows(p), *a), Input("b", "n", Expr.named("n"), *b)


def streamed(p: Product) -> list[Input]:
    return [side for side in inputs(p) if not p.keeps(side.name)]


def resident(p: Product) -> list[Input]:
    return [side for side in inputs(p) if p.keeps(side.name)]


def resident_choices(p: Product, chip: Chip) -> Choices:
    """A resident input chooses only the tiles in its panel. No rule reads its K step or its depth."""
    choices: Choices = {}
    k_tiles = Expr.named("k_tiles")
    for side in resident(p):
        size = p.terms * p.m if side.name == "a" else p.n
        letter = side.name.upper()
        choices[f"step{side.axis.upper()}"] = steps_in_l1(size, p.k, p, chip)
        choices |= {f"stepK{side.name}": k_tiles, f"copies{letter}": [1], f"depth{letter}1": side.step * k_tiles}
    return choices


def l1_buffers(model: Model, p: Product, chip: Chip) -> None:
    """Puts A and B in L1. For a resident A it defines `panel_m` and `panel_a`: the rows that stay, and their bytes."""
    t = model.symbols
    for side, tile in zip(inputs(p), (t.a_tile, t.b_tile), strict=True):
        if not p.keeps(side.name):
            model.buffer(chip.l1, f"{side.name.upper()} tiles", tile, copies=side.depth)
            continue
        unit = row_unit(p, chip, side.name)
        extent = minimum(side.step * align_up(side.base, unit), align_up(side.size, unit))
        depth = align_up(t.k, MX_K) if p.b_scale == "mx" else t.k
        size = input_bytes(p, chip, side.name, model.define(f"panel_{side.axis}", extent), depth)
        model.buffer(chip.l1, f"resident {side.name.upper()}", model.define(f"panel_{side.name}", size))


def stream_rules(model: Model, p: Product, copies: tuple[int, ...] = (1, 2), *, may_have_more: bool = False) -> None:
    """The library's rules for the streamed inputs, each of which has one of these numbers of buffers.

    If the chip's library `may_have_more`, a tiling with another number is not judged.
    """
    t, sides = model.symbols, streamed(p)
    for side in sides:
        tiles = side.step * side.k_step
        why = f"L1 holds {' or '.join(map(str, copies))} buffers of {side.name.upper()}"
        is_whole = any_of(side.depth == count * tiles for count in copies)
        if may_have_more:
            model.covers(f"depth-{side.name}", is_whole, f"{why}; kernel=sliding has up to four")
        else:
            model.require(f"depth-{side.name}", is_whole, KERNEL, why)
    for side in sides:
        why = f"several tiles along {side.axis.upper()} need {side.name.upper()}'s whole K in L1"
        model.require(f"step-{side.axis}", implies(side.step > 1, side.k_step >= t.k_tiles), KERNEL, why)
    if p.resident == "none":
        nests = [divides(t.stepKa, t.stepKb), divides(t.stepKb, t.stepKa), maximum(t.stepKa, t.stepKb) >= t.k_tiles]
        why = "one side's K step spans the other's, or all of K (inferred)"
        model.require("step-nest", any_of(nests), KERNEL, why)


def least_l1_bytes(model: Model, p: Product, chip: Chip) -> Value:
    """What the rules imply whatever the steps along K are: a buffer of several tiles has a block's whole depth."""
    t = model.symbols
    least = sum(Expr.named(f"panel_{side.name}") for side in resident(p))
    for side in streamed(p):
        depth = select(side.k_step >= t.k_tiles, t.block_k, t.baseK)
        depth = select(side.step > 1, t.block_k, depth)
        copies = select(side.depth >= 2 * side.step * side.k_step, 2, 1)
        least += copies * side.step * input_bytes(p, chip, side.name, side.base, depth)
    return least


def define_panels(model: Model, p: Product) -> Value:
    """Defines `panels`, the different sets of resident data, and `panel_items`, the items that use one of them."""
    t = model.symbols
    panels: Value = 1
    items = t.batch
    for side in inputs(p):
        if p.keeps(side.name):
            span = side.step * side.base
            held = select(span >= side.size, side.blocks, maximum(span // align_up(side.block, FRACTAL), 1))
            held = model.define(f"panel_blocks_{side.axis}", held)
            fewest = ceil_div(side.size, span)  # only gives the search a bound before the block is chosen
            panels, items = panels * maximum(ceil_div(side.blocks, held), fewest), items * held
        else:
            items = items * side.blocks
    model.define("panel_items", items)
    return model.define("panels", panels)


def panel_rule(model: Model, p: Product) -> None:
    """Each panel gets the same number of cores, which take its blocks in turn."""
    t = model.symbols
    holds_a_block = all_of(side.step * side.base >= side.block for side in resident(p))
    is_shared_evenly = divides(t.panels, t.usedCoreNum) | (t.items <= t.usedCoreNum)
    each_has_a_core = t.panels <= t.usedCoreNum  # this follows, but bounds settle it sooner
    why = "a panel holds whole blocks, and a core never changes its panel (inferred)"
    model.require("resident-panel", all_of([holds_a_block, is_shared_evenly, each_has_a_core]), KERNEL, why)
