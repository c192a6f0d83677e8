"""The 16 fields, and the buffers and rules that the input and the filter gradient share."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from tilesat.models.ascend.units import ARCH_A2, FRACTAL_BYTES
from tilesat.models.conv.geometry import RESULT_BYTES
from tilesat.schemas.chips import Chip
from tilesat.solver.expr.expression import Value, all_of, any_of, ceil_div, divides
from tilesat.solver.model import CONVENTION, HARDWARE, INT32, KERNEL, Model, Symbols

FIELDS = (
    *("m_l0", "k_l0", "n_l0", "m_al1", "n_bl1", "k_al1", "k_bl1", "db_l0c", "db_al1", "db_bl1"),
    *("batch_dim", "d_dim", "group_dim", "m_dim", "n_dim", "k_dim"),
)
MAX_START = 2**16 - 1  # of a windowed load
L0_COPIES = 2
EXAMPLE = {"x_shape": [8, 64, 16, 56, 56], "filter_shape": [128, 64, 3, 3, 3], "pad": 1, "dtype": "float32"}
_L1_RESERVE = 128

Choices = Mapping[str, tuple[int, str]]  # for each field, the largest value to search and the meaning
# The order that keeps counting quick: a core's share before the tiles that it bounds, and B before A.
_CHOICE_ORDER = (
    *("batch_dim", "d_dim", "group_dim", "k_dim", "n_dim", "n_l0", "n_bl1", "m_dim", "k_l0", "m_l0"),
    *("db_l0c", "db_bl1", "k_bl1", "k_al1", "db_al1", "m_al1"),
)


@dataclass(frozen=True, eq=False)
class Gemm:
    """The busiest core's matrix product, in the units of `m_l0`, `k_l0` and `n_l0`, and in tiles."""

    m: Value
    k: Value
    n: Value
    tiles_m: Value
    tiles_k: Value
    tiles_n: Value


def new_model(name: str, chip: Chip) -> Model:
    """An empty model, which says so if the chip is not the one whose kernels were read."""
    model = Model(name)
    if chip.npu_arch != ARCH_A2:
        model.estimated = True
        model.notes.append(f"{chip.name} runs other kernels than the 910B's, so these rules only approximate its own.")
    return model


def declare_fields(model: Model, chip: Chip, own: Choices) -> None:
    """Adds the fields. Each stops at the operator's own limit, or where it alone would overflow the chip."""
    choices = {
        "db_l0c": (2, "copies of the L0C buffer"),
        "db_al1": (2, "copies of A's L1 buffer"),
        "db_bl1": (2, "copies of B's L1 buffer"),
        **own,
    }
    in_l0a, in_l0b = (memory // (L0_COPIES * FRACTAL_BYTES) for memory in (chip.l0a, chip.l0b))
    room = {"m_l0": in_l0a, "n_l0": in_l0b, "k_l0": min(in_l0a, in_l0b)} | dict.fromkeys(FIELDS[-6:], chip.cube_cores)
    for name in _CHOICE_ORDER:
        most, meaning = choices[name]
        if name in ("k_al1", "k_bl1"):  # `verify` must be able to complete any k_l0 that fits L0
            most = max(most, 2 * room["k_l0"])
        last = min(most, max(room.get(name, most), 2))  # float32 may need 2, and then a capacity says why it cannot
        model.choose(name, range(1, last + 1), meaning)
    model.field_type(INT32)
    model.show_fields(FIELDS)


def define_gemm(model: Model, t: Symbols, m: Value, k: Value, n: Value) -> Gemm:
    """Names the busiest core's extents, and its tiles along each."""
    extents = [model.define(f"core_{axis}", extent) for axis, extent in zip("mkn", (m, k, n), strict=True)]
    sides = zip("mkn", extents, (t.m_l0, t.k_l0, t.n_l0), strict=True)
    return Gemm(*extents, *(model.define(f"tiles_{axis}", ceil_div(extent, tile)) for axis, extent, tile in sides))


def add_buffers(model: Model, chip: Chip, t: Symbols, in_l1: Mapping[str, Value], spare_k: int = 0) -> None:
    """`in_l1` names one L1 buffer of A and one of B, and gives their bytes."""
    model.buffer(chip.l0a, "A tile", t.m_l0 * t.k_l0 * FRACTAL_BYTES, copies=L0_COPIES)
    model.buffer(chip.l0b, "B tile", t.n_l0 * (t.k_l0 + spare_k) * FRACTAL_BYTES, copies=L0_COPIES)
    model.buffer(chip.l0c, "C tile", t.m_l0 * t.n_l0 * RESULT_BYTES, copies=t.db_l0c)
    for side, (name, size), copies in zip("ab", in_l1.items(), (t.db_al1, t.db_bl1), strict=True):
        model.buffer(chip.l1, name, model.define(f"{side}_l1_bytes", size), copies=copies)


def note_halo(model: Model, chip: Chip, tensor: str, rows: int, row_bytes: int) -> None:
    """Says so if the fewest rows that any tiling holds are too many for L1."""
    if rows * row_bytes > chip.l1:
        model.notes.append(
            f"One row with its halo is {rows} rows of {tensor}, of {row_bytes} bytes each in a single channel block: "
            f"{rows * row_bytes} bytes, and L1 has {chip.l1}. No field cuts a row, so cut the image along W."
        )


def every_core_works(extent: int, cores: Value) -> Value:
    """Whether equal shares of `extent`, rounded up, leave something for the last core."""
    return (cores - 1) * ceil_div(extent, cores) < extent


def require_shared(model: Model, chip: Chip, t: Symbols, groups: int, k_unit: int) -> None:
    """`k_unit` is how many of `k_l0`'s units one of `k_al1`'s holds."""
    counts = [getattr(t, name) >= 1 for name in FIELDS]
    in_range = all_of([*counts, t.db_l0c <= 2, t.db_al1 <= 2, t.db_bl1 <= 2])
    model.require("domain", in_range, KERNEL, "every field is at least 1, and a db field is 1 or 2", gate=True)
    used = model.define("used_cores", t.batch_dim * t.d_dim * t.group_dim * t.m_dim * t.n_dim * t.k_dim)
    model.require("cores", used <= chip.cube_cores, HARDWARE, "the grid has no more cores than there are to use")
    whole = all_of(divides(t.k_l0, step * k_unit) for step in (t.k_al1, t.k_bl1))
    model.require("k-step", whole, KERNEL, "an L1 buffer holds whole L0 tiles along K")
    nested = any_of([divides(t.k_al1, t.k_bl1), divides(t.k_bl1, t.k_al1)])
    model.require("k-nest", nested, KERNEL, "one side's K step is a multiple of the other's (inferred)")
    why = "a core without a group would wrap an unsigned remainder (inferred)"
    model.require("group-no-idle", every_core_works(groups, t.group_dim), KERNEL, why)


def suggest_shared(model: Model, chip: Chip, t: Symbols, gemm: Gemm) -> None:
    """The vendor's conventions that both gradients have."""
    spare = model.pools[chip.l1.name].peak() <= chip.l1 - _L1_RESERVE
    model.require("l1-reserve", spare, CONVENTION, f"{_L1_RESERVE} bytes of L1 stay free for messages between cores")
    inside = all_of([t.m_l0 <= gemm.m, t.n_l0 <= gemm.n, t.m_al1 <= gemm.tiles_m, t.n_bl1 <= gemm.tiles_n])
    model.require("tile-in-core", inside, CONVENTION, "no tile or L1 buffer passes a core's share along M or N")


def suggest_core_use(model: Model, chip: Chip, percent: int, dims: Iterable[Collection[int]]) -> None:
    """`dims` holds the useful core counts of each axis. The convention is dropped if no grid of them meets it."""
    reachable = {1}
    for counts in dims:
        reachable = {used * count for used in reachable for count in counts if used * count <= chip.cube_cores}
    least = ceil_div(chip.cube_cores * percent, 100)
    enough = model.names["used_cores"] >= least if max(reachable) >= least else True
    model.require("core-use", enough, CONVENTION, "most of the cores are used, where the shape allows it")


def busy_counts(extent: int, chip: Chip) -> list[int]:
    """The numbers of cores that all get a share of `extent`."""
    return [cores for cores in range(1, min(extent, chip.cube_cores) + 1) if every_core_works(extent, cores)]


def declare_rule_sets(model: Model, own: Collection[str], host_edit: str) -> None:
    """`own` are the conventions that are not the vendor's. Its host code enforces `host_edit` on any tiling."""
    vendor = [rule.name for rule in model.rules() if rule.kind == CONVENTION and rule.name not in own]
    # None of the vendor's other conventions is known to keep the cheapest tiling.
    model.rule_set("default", adds=["dims-in-range", *own])
    model.rule_set("host", adds=["dims-in-range", "l1-reserve", host_edit])
    model.rule_set("vendor", adds=vendor)
