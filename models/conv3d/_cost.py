"""The cost of a tiling, in cycles of the busiest core. No measured times are public, so it is not calibrated."""

from dataclasses import dataclass

from tilesat.models.conv3d._geometry import FRACTAL_BYTES, Geometry
from tilesat.models.conv3d._tiling import Gemm, Tiling
from tilesat.solver.expr import Value, ceil_div, maximum, select
from tilesat.solver.model import Model

# A rate is in bytes per cycle. The others are the cycles that it takes to start one load or one product.
CONSTANTS = {"L1_RATE": 96, "L1_LOAD": 300, "WINDOWED_LOAD": 42, "PLAIN_LOAD": 20, "PRODUCT": 20}
_L0A_RATE, _L0B_RATE, _DRAIN_RATE, _WRITE_RATE = 256, 128, 256, 128


@dataclass(frozen=True, eq=False)
class Traffic:
    """What the busiest core moves. It makes `outputs` results, each the sum of `taps` products."""

    outputs: Value
    taps: int
    a_bytes: Value  # into L1, for one product
    a_loads: Value
    b_bytes: Value
    b_loads: Value
    written: int  # bytes for each 16 x 16 of a result
    kept_bytes: Value = 0  # of B in all, if it stays in L1 from one product to the next


def price(model: Model, g: Geometry, t: Tiling, gemm: Gemm, traffic: Traffic) -> None:
    """An L1 load or a write overlaps the arithmetic if its buffer is doubled, and else adds to it.

    A and B share the path into L1, and the path into L0.
    """
    c = {name: model.constant(name, value) for name, value in CONSTANTS.items()}
    outputs, taps = model.define("outputs", traffic.outputs), model.define("taps", traffic.taps)

    def load(side: str, size: Value, loads: Value) -> Value:
        transfer = ceil_div(model.define(f"{side}_bytes", size), c["L1_RATE"])
        return model.define(f"load_{side}", taps * (transfer + c["L1_LOAD"] * model.define(f"{side}_loads", loads)))

    load_a, load_b = load("a", traffic.a_bytes, traffic.a_loads), load("b", traffic.b_bytes, traffic.b_loads)
    kept = ceil_div(model.define("kept_bytes", traffic.kept_bytes), c["L1_RATE"])
    steps = model.define("steps", gemm.tiles_m * gemm.tiles_k * gemm.tiles_n)
    cube = model.define("cube", taps * (g.passes * gemm.m * gemm.k * gemm.n + c["PRODUCT"] * steps))
    per_k = FRACTAL_BYTES // _L0A_RATE * gemm.tiles_n * gemm.m + FRACTAL_BYTES // _L0B_RATE * gemm.tiles_m * gemm.n
    feed = model.define("load_l0", taps * (gemm.k * per_k + (c["WINDOWED_LOAD"] + c["PLAIN_LOAD"]) * steps))
    store = model.define("store", gemm.m * gemm.n * (traffic.written // _DRAIN_RATE + traffic.written // _WRITE_RATE))

    overlaps = (t.db_al1, load_a), (t.db_bl1, load_b), (t.db_l0c, store)
    exposed = model.define("exposed", sum(select(copies == 2, 0, cycles) for copies, cycles in overlaps))
    output = model.define("output", maximum(maximum(cube, feed) + exposed, load_a + load_b, store))
    terms = {
        "cube": outputs * cube,
        "load-l0": outputs * feed,
        "load-l1": outputs * (load_a + load_b) + kept,
        "store": outputs * store,
    }
    # Of equally fast tilings, the one that keeps the units least busy suffers least from a wrong price.
    busy = outputs * (cube + feed + load_a + load_b + store) + kept
    model.minimize(outputs * output + kept, terms=terms, ties=[busy])
