"""The kernels' tiling data: the members that follow from the 16 fields."""

import math
from collections.abc import Mapping

from tilesat.models.conv3d._geometry import Geometry
from tilesat.models.conv3d._tiling import L0_COPIES
from tilesat.solver.expr import ceil_div

KernelData = dict[str, dict[str, int]]  # by the name of each inner structure
Values = Mapping[str, int]  # a tiling's fields and the model's named formulas
_N_OUTER = 1


def input_data(g: Geometry, v: Values) -> KernelData:
    grid = {
        "batchDim": v["batch_dim"],
        "groupDim": v["group_dim"],
        "mDim": ceil_div(g.h.size, v["core_rows"]),
        "kDim": v["k_dim"],
        "nDim": v["n_dim"],
        "dDim": v["d_dim"],
    }
    shares = {
        "singleCoreBatch": v["core_batch"],
        "singleCoreCout": g.co1 * g.c0,
        "singleCoreCout1": g.co1,
        "singleCoreCin1": v["core_blocks"],
        "singleCoreM": v["core_rows"] * g.w.size,
        "singleCoreDin": v["core_depth"],
    }
    return {"params": grid | {"coreNum": math.prod(grid.values())}, "conv3DDxTiling": _shared(g, v, g.kk) | shares}


def filter_data(g: Geometry, v: Values) -> KernelData:
    grid = {
        "batchDim": ceil_div(g.batch * g.d.out, v["core_slices"]),
        "groupDim": v["group_dim"],
        "mDim": ceil_div(g.co1 * g.c0, 16 * v["core_m"]),
        "kDim": ceil_div(g.h.out, v["core_rows"]),
        "nDim": ceil_div(v["blocks"], v["core_blocks"]),
        "dkDim": v["tap_dim"],
    }
    shares = {
        "singleCoreBatch": v["core_slices"],
        "singleCoreCout": 16 * v["core_m"],
        "singleCoreHo": v["core_rows"],
        "singleCoreDk": v["core_taps"],
        "bl1Bound": v["b_l1_bytes"] // g.element,
    }
    return {"params": grid, "dwTiling": _shared(g, v, 1) | shares}


def _shared(g: Geometry, v: Values, k_unit: int) -> dict[str, int]:
    return {
        "baseM": 16 * v["m_l0"],
        "baseK": g.c0 * v["k_l0"],
        "baseN": 16 * v["n_l0"],
        "stepM": v["m_al1"],
        "stepN": v["n_bl1"],
        "stepKa": v["k_al1"] * k_unit // v["k_l0"],
        "stepKb": v["k_bl1"] * k_unit // v["k_l0"],
        "al0Pbuffer": L0_COPIES,
        "bl0Pbuffer": L0_COPIES,
        "cl0Pbuffer": v["db_l0c"],
        "al1Pbuffer": v["db_al1"],
        "bl1Pbuffer": v["db_bl1"],
        "iterateOrder": _N_OUTER,
        "singleCoreGroup": v["core_groups"],
        "singleCoreCin": v["core_blocks"] * g.c0,
    }
