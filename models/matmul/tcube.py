"""The whole `TCubeTiling`: its 50 members, and those of them that follow from the problem and the tiling."""

from collections.abc import Mapping
from typing import Any

from tilesat.core.operator import Instance
from tilesat.models.ascend.units import ARCH_A2, BLOCK_BYTES, FRACTAL
from tilesat.models.matmul import epilogue
from tilesat.models.matmul.fields import FIELDS
from tilesat.schemas.chips import Chip
from tilesat.schemas.errors import InputError
from tilesat.schemas.names import fold
from tilesat.schemas.problems.matmul import MatmulProblem
from tilesat.solver.expr.expression import ceil_div
from tilesat.solver.fields import Domain, Field
from tilesat.solver.model import INT32

Members = Mapping[str, int]

LAYOUTS = (
    *(f"{operand}LayoutInfo{axis}" for operand in "AB" for axis in "BSNGD"),
    *(f"CLayoutInfo{axis}" for axis in ("B", "S1", "N", "G", "S2")),
)
# In the order of the struct. Each is a little-endian int32, and there is no padding.
MEMBERS = (
    *("usedCoreNum", "M", "N", "Ka", "Kb", "singleCoreM", "singleCoreN", "singleCoreK", "baseM", "baseN", "baseK"),
    *("depthA1", "depthB1", "stepM", "stepN", "isBias", "transLength", "iterateOrder"),
    *("shareMode", "shareL1Size", "shareL0CSize", "shareUbSize", "batchM", "batchN", "singleBatchM", "singleBatchN"),
    *("stepKa", "stepKb", "depthAL1CacheUB", "depthBL1CacheUB", "dbL0A", "dbL0B", "dbL0C"),
    *LAYOUTS,
    *("BatchNum", "mxTypePara"),
)
_NOT_FIELDS = {fold(name): name for name in MEMBERS if name not in FIELDS}
_ARCH_310B = 3002
_MOST_SCALE_LOADS = 127  # a count in mxTypePara has seven bits


def whole_struct(p: MatmulProblem, chip: Chip, t: Members) -> dict[str, int]:
    """Every member, as the vendor's library sets it for operands in global memory and a kernel built with CFG_MDL."""
    has_bias = p.bias and not epilogue.adds_bias(p, chip)
    bias_bytes = p.bias_type.bytes * t["baseN"] if has_bias else 0
    tiles = (t["depthA1"] * t["baseM"] + t["depthB1"] * t["baseN"]) * t["baseK"] * p.cube_type.bits // 8
    converts_in_ub = not chip.fixpipe or chip.npu_arch == _ARCH_310B
    members = dict.fromkeys(MEMBERS, 0) | {name: t[name] for name in FIELDS}
    members |= {"M": p.terms * p.m, "N": p.n, "Ka": p.k, "Kb": p.k, "isBias": int(has_bias)}
    members |= dict.fromkeys(("batchM", "batchN", "singleBatchM", "singleBatchN"), 1)
    members |= {
        "transLength": _conversion_bytes(p, t, bias_bytes) if converts_in_ub else 0,
        "shareL1Size": tiles + (bias_bytes if chip.npu_arch in (ARCH_A2, _ARCH_310B) else 0),
        "shareL0CSize": 4 * t["baseM"] * t["baseN"],
        "shareUbSize": _shared_ub_bytes(p, chip, t) if converts_in_ub else 0,
        "BatchNum": t.get("batchL1", 0),
        "mxTypePara": _scale_loads(p, t) if p.b_scale == "mx" else 0,
    }
    if too_large := [name for name, value in members.items() if value not in INT32]:
        raise InputError(f"{too_large[0]} would be {members[too_large[0]]}, but TCubeTiling holds it in an int32")
    return members


def _conversion_bytes(p: MatmulProblem, t: Members, bias_bytes: int) -> int:
    """The largest piece that passes through UB on its way to or from the cube."""
    bits = p.cube_type.bits

    def one_load(rows: int, row_length: int) -> int:
        has_bank_conflict = ceil_div(row_length, FRACTAL) % FRACTAL == 0
        return rows * (row_length + (FRACTAL if has_bank_conflict else 0)) * bits // 8

    m, ka, n, kb = t["stepM"] * t["baseM"], t["stepKa"] * t["baseK"], t["stepN"] * t["baseN"], t["stepKb"] * t["baseK"]
    sizes = [t["baseM"] * t["baseN"] * p.out_dtype.bytes, bias_bytes, 8 * t["baseN"] if bits == 8 else 0]
    if p.formats[0] == "ND":
        sizes.append(one_load(ka, m) if p.trans_a else one_load(m, ka))
    if p.formats[1] == "ND" or (bits == 8 and not p.trans_b):
        sizes.append(one_load(n, kb) if p.trans_b else one_load(kb, n))
    return max(sizes)


def _shared_ub_bytes(p: MatmulProblem, chip: Chip, t: Members) -> int:
    """Room to pad the inputs' rows to whole blocks and, where there is no fixpipe, for a tile of C."""
    stored = [("K", "M") if p.trans_a else ("M", "K"), ("N", "K") if p.trans_b else ("K", "N")]
    ragged = [rows for rows, run in stored if t[f"singleCore{run}"] * p.cube_type.bits // 8 % BLOCK_BYTES]
    size = max((BLOCK_BYTES * t[f"base{rows}"] for rows in ragged), default=0) if "ND" in p.formats[:2] else 0
    if chip.npu_arch == _ARCH_310B:
        return size
    size += t["baseM"] * t["baseN"] * p.out_dtype.bytes
    if p.formats[2] == "NZ":
        return size + (8 * t["baseN"] if p.b_scale == "channel" else 0)
    return size + (BLOCK_BYTES if t["singleCoreN"] * p.out_dtype.bytes % BLOCK_BYTES else 0)


def _scale_loads(p: MatmulProblem, t: Members) -> int:
    """A byte each, lowest first: the loads of values that one load of scales spans along A's K, B's K, M and N."""
    spans = [t.get("scaleKL1", p.k) // (t[step] * t["baseK"]) for step in ("stepKa", "stepKb")]
    return int.from_bytes([min(max(span, 1), _MOST_SCALE_LOADS) for span in (*spans, 1, 1)], "little")


def unmodelled(members: Members) -> str | None:
    """What a struct says of its kernel that the model does not cover."""
    if "Kb" in members and members["Kb"] != members.get("Ka", members["Kb"]):
        return "Ka and Kb differ, so the product is of slices, and its K is not stated"
    if any(members.get(name) for name in LAYOUTS):
        return "a batch in an attention layout (the LayoutInfo members) is not modelled"
    if members.get("depthAL1CacheUB") or members.get("depthBL1CacheUB"):
        return "caching UB's tiles in L1 (depthAL1CacheUB, depthBL1CacheUB) is not modelled"
    return None


def own_fields(instance: Instance, given: Mapping[str, Any]) -> Mapping[str, Any]:
    """A tiling without the members that are no fields. Those that state the problem must agree with it.

    The sizes of shared memory and `transLength` are not judged: stock operators leave old values in them.
    """
    fields = {name: value for name, value in given.items() if fold(str(name)) not in _NOT_FIELDS}
    if len(fields) == len(given):
        return given
    others = {_NOT_FIELDS[fold(name)]: value for name, value in given.items() if name not in fields}
    members = {name: read_member(name, value) for name, value in others.items()}
    if why := unmodelled(members):
        raise InputError(why)
    p, known = instance.problem, instance.model.fields
    for name, size, value in (("M", "m", p.terms * p.m), ("N", "n", p.n), ("Ka", "k", p.k), ("Kb", "k", p.k)):
        if members.get(name, value) != value:
            raise InputError(f"the tiling has {name}={members[name]}, but the problem's {size} makes it {value}")
    if members.get("isBias") and not p.bias:
        raise InputError("the tiling has isBias=1, but the problem has no bias; give bias=true")
    if "batchL1" in known and members.get("BatchNum"):
        fields["batchL1"] = members["BatchNum"]
    elif members.get("BatchNum", 0) > 1:
        raise InputError(
            f"BatchNum={members['BatchNum']} loads several products at once; give kernel=batched and batch"
        )
    if members.get("mxTypePara") and p.b_scale != "mx":
        raise InputError("mxTypePara is set, so the product has MX scales; give dtype, scale_a=mx and scale_b=mx")
    if "scaleKL1" in known and members.get("mxTypePara") and {"baseK", "stepKb"} <= fields.keys():
        fields.setdefault("scaleKL1", _scale_depth(p, members["mxTypePara"], fields))
    return fields


def _scale_depth(p: MatmulProblem, loads: int, fields: Mapping[str, Any]) -> int:
    """The model has one depth for both sides' scales, so it gets the larger."""
    sides = [("a", "stepKa", loads & _MOST_SCALE_LOADS), ("b", "stepKb", loads >> 8 & _MOST_SCALE_LOADS)]
    steps = [span * read_member(step, fields.get(step, 1)) for side, step, span in sides if not p.keeps(side)]
    return max(steps) * read_member("baseK", fields["baseK"])


def read_member(name: str, value: Any) -> int:
    return int(value) if isinstance(value, bool) else Field(name, Domain(INT32)).encode(value)
