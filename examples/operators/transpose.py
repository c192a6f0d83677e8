"""A complete operator: `tilesat solve examples/operators/transpose.py rows=3000 cols=500`."""

from pydantic import Field

import tilesat
from tilesat import HARDWARE, ceil_div, divides, maximum, multiples, select


class Problem(tilesat.Schema):
    rows: tilesat.Size = Field(description="rows of the input")
    cols: tilesat.Size = Field(description="columns of the input")
    dtype: tilesat.DType = Field(tilesat.DataType.FLOAT16, description="type of the elements")


def transpose(p: Problem, chip: tilesat.Chip) -> tilesat.Model:
    """Transposes a matrix through UB, one tile at a time."""
    model = tilesat.Model("transpose")
    rows, cols = model.size("rows", p.rows), model.size("cols", p.cols)
    tile_rows = model.choose("tile_rows", multiples(16, covering=p.rows, most=4096), "rows of a tile")
    tile_cols = model.choose("tile_cols", multiples(16, covering=p.cols, most=4096), "columns of a tile")
    copies = model.choose("copies", [1, 2], "2 overlaps a load with a store")

    tile_bytes = model.define("tile_bytes", tile_rows * tile_cols * p.dtype.bytes)
    model.buffer(chip.ub, "input", tile_bytes, copies=copies)
    model.buffer(chip.ub, "output", tile_bytes, copies=copies)

    in_range = (tile_rows >= 1) & (tile_cols >= 1) & (copies >= 1) & (copies <= 2)
    model.require("domain", in_range, why="a tile is not empty, and has one or two copies", gate=True)
    square = divides(16, tile_rows) & divides(16, tile_cols)
    model.require("align", square, HARDWARE, "the unit transposes squares of 16 x 16")

    cores = chip.vector_cores or chip.cube_cores
    steps = model.define("steps", ceil_div(ceil_div(rows, tile_rows) * ceil_div(cols, tile_cols), cores))
    start = model.constant("START", 300)
    load = model.define("load", start + ceil_div(tile_bytes, chip.rate("ddr_read")))
    store = model.define("store", start + ceil_div(tile_bytes, chip.rate("ddr_write")))
    overlapped = load + (steps - 1) * maximum(load, store) + store
    cycles = select(copies == 2, overlapped, steps * (load + store))
    model.minimize(cycles, terms={"load": steps * load, "store": steps * store})
    return model


OPERATOR = tilesat.Operator("transpose", transpose, Problem, example={"rows": 3000, "cols": 500})
