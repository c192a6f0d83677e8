"""The cost of a 3D convolution gradient's tiling, in cycles of the busiest core."""

import math
from dataclasses import dataclass

from tilesat.models.ascend.costs import Busy, Costs, Transfer, overlap
from tilesat.models.ascend.units import FRACTAL_BYTES
from tilesat.models.conv.geometry import Geometry, multiplied_type
from tilesat.models.conv.gradient import Gemm
from tilesat.schemas.chips import Chip
from tilesat.schemas.problems.conv import Conv3dProblem
from tilesat.solver.expr.expression import Value, maximum
from tilesat.solver.model import Model, Symbols


@dataclass(frozen=True, eq=False)
class Traffic:
    """What the busiest core moves. It makes `outputs` results, each the sum of `taps` products."""

    outputs: Value
    taps: int
    a_bytes: Value  # into L1, for one product
    a_loads: Value
    b_bytes: Value
    b_loads: Value
    kept_bytes: Value = 0  # of B in all, if it stays in L1 from one product to the next


def minimize_cycles(
    model: Model, p: Conv3dProblem, chip: Chip, t: Symbols, gemm: Gemm, traffic: Traffic, *, for_filter: bool
) -> None:
    """For each result the core loads A and B, feeds them to the cube through doubled L0 buffers, and stores the sum."""
    costs = Costs(model, chip)
    outputs, taps = model.define("outputs", traffic.outputs), model.define("taps", traffic.taps)
    percent = costs.read_percent(None)

    def load(side: str, size: Value, loads: Value, copies: Value) -> Transfer:
        size, loads = model.define(f"{side}_bytes", size), model.define(f"{side}_loads", loads)
        one = costs.load(size, percent, loads=loads, is_double_buffered=copies == 2)
        return Transfer(model.define(f"load_{side}", taps * one.cycles), one.is_double_buffered)

    load_a = load("a", traffic.a_bytes, traffic.a_loads, t.db_al1)
    load_b = load("b", traffic.b_bytes, traffic.b_loads, t.db_bl1)
    kept = costs.load(model.define("kept_bytes", traffic.kept_bytes), percent, loads=0, is_double_buffered=False).cycles
    steps = model.define("steps", gemm.tiles_m * gemm.tiles_k * gemm.tiles_n)
    fed_a, fed_b = (gemm.k * FRACTAL_BYTES * across for across in (gemm.tiles_n * gemm.m, gemm.tiles_m * gemm.n))
    feed = model.define("load_l0", taps * costs.feed(fed_a, fed_b, steps))
    cube = model.define("cube", taps * costs.multiply(gemm.m * gemm.k * gemm.n, steps, multiplied_type(model, p)))
    written = gemm.m * gemm.n * 16 * 16 * (32 if for_filter else p.dtype.bits)
    store = costs.store(written, costs.write_percent(None, adds=for_filter), is_double_buffered=t.db_l0c == 2)

    busy = overlap(maximum(cube, feed), [load_a, load_b, store]).times(outputs)
    memory_bytes = costs.memory_bytes(p.cache, **_tensor_bytes(p, for_filter))
    terms = {
        "cube": outputs * cube,
        "load-l0": outputs * feed,
        "load-l1": outputs * (load_a.cycles + load_b.cycles) + kept + costs.misses(memory_bytes),
        "store": outputs * store.cycles,
    }
    costs.minimize(
        Busy(busy.compute + kept, busy.transfers + kept),
        cores=model.names["used_cores"],
        memory_bytes=memory_bytes,
        once={"overhead": costs.launch()},
        terms=terms,
    )


def _tensor_bytes(p: Conv3dProblem, for_filter: bool) -> dict[str, int]:
    """The filter is stored in whole blocks of its merged groups. Its gradient reads no weights, and writes float32."""
    g = Geometry.of(p, for_filter=for_filter)
    filters = g.groups * g.ci1 * g.co1 * g.c0**2 * math.prod(p.filter_shape[2:])
    x = math.prod(p.x_shape) * p.dtype.bytes
    dy = p.x_shape[0] * p.filter_shape[0] * math.prod(axis.out for axis in p.axes) * p.dtype.bytes
    if for_filter:
        return {"activations": x + dy, "weights": 0, "outputs": 4 * filters}
    return {"activations": dy, "weights": filters * p.dtype.bytes, "outputs": x}
