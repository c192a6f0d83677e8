"""Makes an entry of CANN's MatMulV3 tuning bank: the key that the operator looks up, its hash, and the tiling."""

import itertools
import struct
from collections.abc import Mapping
from typing import Any

from tilesat.formats.bank import DTYPES, FORMATS, KERNELS
from tilesat.models.cube._matmul_tiling import L2_FIELDS
from tilesat.schemas.chips import Chip
from tilesat.schemas.dtypes import DataType
from tilesat.schemas.matmul import MatmulProblem
from tilesat.solver.expr import align_up, ceil_div

OP = "MatMulV3"
_BATCHES = [f"batch_{side}{axis}" for side in "ab" for axis in range(1, 5)]
_FUSED = {"l1_fused_num": 0.0, "aub_double_num": 1.0, "bub_double_num": 1.0, "fused_double_operand_num": 0.0}
_RESERVED = [f"reserved_params{number}" for number in range(1, 7)]
# The vendor hashes a packed C struct with these members.
_KEY = (
    *("m", "k", "n", *_BATCHES, *_FUSED),
    *(f"{operand}_{what}" for what in ("dtype", "format") for operand in ("a", "b", "out")),
    *("trans_a_flag", "trans_b_flag", "bias_flag", "reserved_bool", "m_align_flag", "k_align_flag", "n_align_flag"),
    *_RESERVED,
)
_PACKED = struct.Struct("<11q4f6i7?6Q")
_SEED, _GOLDEN_RATIO, _WORD = 271828, 0x9E3779B9, 2**32
_FILED_AS = {DataType.FLOAT32: "float32", DataType.FLOAT16: "float16", DataType.BFLOAT16: "float16"}
_KNOWLEDGE = (
    *("usedCoreNum", "singleCoreM", "singleCoreN", "singleCoreK", "baseM", "baseN", "baseK", "depthA1", "depthB1"),
    *("stepM", "stepN", "iterateOrder", "stepKa", "stepKb", "dbL0A", "dbL0B", "dbL0C"),
)
_PANEL_SHARE = 100 / 192  # of L2, which the vendor lets one panel's inputs and output fill
_PANEL_ROWS, _MOST_SHARING = 4, 6


def refusal(p: MatmulProblem) -> str | None:
    """Why a MatMulV3 bank has no place for this problem, if it has none."""
    if p.kernel not in KERNELS.values():
        return f"a bank tunes the stock kernels, not kernel={p.kernel}"
    if p.batch > 1 or p.per_channel:
        return "MatMulV3 takes no batch and no scale"
    if not {p.dtype, p.out_dtype} <= _FILED_AS.keys():
        return "MatMulV3 multiplies float16, bfloat16 and float32"
    return None


def as_filed(p: MatmulProblem, tiling: Mapping[str, int]) -> tuple[MatmulProblem, dict[str, int]]:
    """The problem with its sizes rounded up, as the bank files it, and the tiling that serves all sizes filed there."""
    sizes = {"m": align_up(p.m, 16), "n": align_up(p.n, 16), "k": align_up(p.k, 256 // p.dtype.bits)}
    exact = tuple(flag and size == getattr(p, name) for flag, (name, size) in zip(p.exact, sizes.items(), strict=True))
    widened = dict(tiling)
    for name, size in sizes.items():  # a block that spans an axis must still span it
        field = f"singleCore{name.upper()}"
        widened[field] = size if getattr(p, name) <= tiling[field] < size else tiling[field]
    return p.model_copy(update={**sizes, "exact": exact}), widened


def entry(p: MatmulProblem, chip: Chip, tiling: Mapping[str, int]) -> dict[str, Any]:
    """The entry for a problem as filed."""
    codes = {name: code for table in (DTYPES, FORMATS, KERNELS) for code, name in reversed(table.items())}
    dtype, out_dtype = codes[_FILED_AS[p.dtype]], codes[_FILED_AS[p.out_dtype]]
    layouts = [codes[layout] for layout in p.formats]
    flags = [p.trans_a, p.trans_b, p.bias, False, p.exact[0], p.exact[2], p.exact[1]]
    values = [p.m, p.k, p.n, *[1] * len(_BATCHES), *_FUSED.values(), dtype, dtype, out_dtype, *layouts, *flags]
    info = dict(sorted(zip(_KEY, [*values, *[0] * len(_RESERVED)], strict=True)))
    panels = dict(zip(L2_FIELDS, _panels(p, chip, tiling), strict=True))
    knowledge = {name: tiling[name] for name in _KNOWLEDGE} | panels | {"tilingEnable": codes[p.kernel]}
    return {"id": entry_id(info), "info_dict": info, "knowledge": knowledge, "op": OP, "version": 0}


def entry_id(info: Mapping[str, Any]) -> int:
    """The vendor's hash of a key. Its last round mixes the last word with the key's first bytes, not its last ones."""
    packed = _PACKED.pack(*(info[name] for name in _KEY))
    whole, rest = divmod(len(packed), 4)
    words = list(struct.unpack_from(f"<{whole}I", packed))
    words.append((words[-1] << 8 * rest | int.from_bytes(packed[:rest], "little")) % _WORD)
    state: int = _SEED
    for word in words:
        state ^= (word + _GOLDEN_RATIO + (state << 6) + (state >> 2)) % _WORD
    state ^= len(packed)
    return state ^ state >> 16


def _panels(p: MatmulProblem, chip: Chip, tiling: Mapping[str, int]) -> list[int]:
    """The number of panels along M and N, the blocks in one along M and N, and the order.

    The `plain` kernel finishes one panel of C before the next, so that what a panel reads stays in L2. The others have
    no panels, and `k_serial` reads an order of 1 as another nesting of its loops.
    """
    if p.kernel != "plain":
        return [1, 1, 1, 1, 0]
    block_m, block_n, cores = tiling["singleCoreM"], tiling["singleCoreN"], chip.cube_cores
    blocks = ceil_div(p.m, block_m), ceil_div(p.n, block_n)

    def fits(panel: tuple[int, ...]) -> bool:
        m, n = min(panel[0] * block_m, p.m), min(panel[1] * block_n, p.n)
        return (m + n) * p.k * p.dtype.bits + m * n * p.out_dtype.bits <= 8 * _PANEL_SHARE * chip.l2

    def sharing(panel: tuple[int, ...]) -> list[int]:
        """How many cores read one block's row or column at once in the last panel, which is the smallest."""
        return [ceil_div(cores, (count - 1) % size + 1) for count, size in zip(blocks, panel, strict=True)]

    evenly = ({ceil_div(count, max(count // wanted, 1)) for wanted in range(1, cores + 1)} for count in blocks)
    good = (
        [] if fits(blocks) else [x for x in itertools.product(*evenly) if fits(x) and max(sharing(x)) <= _MOST_SHARING]
    )
    one_wave = min(_PANEL_ROWS, blocks[0]), min(max(cores // _PANEL_ROWS, 1), blocks[1])
    rows, columns = min(good, key=lambda panel: (sum(sharing(panel)), -panel[0] * panel[1], panel), default=one_wave)
    return [ceil_div(blocks[0], rows), ceil_div(blocks[1], columns), rows, columns, 0]
