"""Which kernel a problem means on a chip."""

from dataclasses import dataclass

from tilesat.models.ascend.units import ARCH_950, ARCH_A2, byte_count, is_950
from tilesat.schemas.chips import Chip
from tilesat.schemas.dtypes import DataType
from tilesat.schemas.errors import InputError
from tilesat.schemas.problems.attention import AttentionProblem, Plan
from tilesat.solver.expr.expression import Value

WIDE_HEAD = 256  # the stock kernels treat a longer head_dim in another way
_LAYOUT = ("l1", "accumulator", "score_tiles", "prob_tiles")


@dataclass(frozen=True)
class Design:
    """The choices of a `plan` with their defaults settled, and how a narrow cache reaches the cube."""

    is_950: bool  # the 950's own layout, with no workspace between the cores
    has_slots: bool  # L1 is two rings of equal slots
    sums_in_gm: bool  # the accumulator is in the workspace
    widens_cache: bool  # the vector cores convert K and V to the type of Q
    cube_type: DataType
    terms: int  # Q and P are sums of so many integer terms of the cache's type, stacked as rows

    def bytes_of(self, elements: Value) -> Value:
        """The bytes of so many of the cube's inputs."""
        return byte_count(elements, self.cube_type)


def design_of(p: AttentionProblem, chip: Chip) -> Design:
    """Settles the design, or refuses one that the chip does not have."""
    is_narrow = p.kv_type != p.dtype
    if chip.npu_arch in (ARCH_A2, ARCH_950):  # other chips get only an estimate, which says so
        chip.check_multiplies(p.dtype)
    if is_950(chip) and not _describes_own_layout(p.plan):
        return Design(True, has_slots=False, sums_in_gm=False, widens_cache=is_narrow, cube_type=p.dtype, terms=1)
    if is_narrow and not (p.kv_type.is_integer and p.kv_type in chip.cube_mkn):
        raise InputError(f"kv_dtype={p.kv_type}: {chip.name} does not multiply this type in this plan")
    is_stock = defaults_to_slots(p, chip)
    return Design(
        False,
        has_slots=p.plan.l1 == "slots" if p.plan.l1 else is_stock,
        sums_in_gm=p.plan.accumulator == "gm" if p.plan.accumulator else is_stock,
        widens_cache=False,
        cube_type=p.kv_type,
        terms=p.dtype.bits // p.kv_type.bits,
    )


def _describes_own_layout(plan: Plan) -> bool:
    """Whether the plan speaks of buffers that the 950's stock layout does not have."""
    return any(getattr(plan, name) != getattr(Plan(), name) for name in _LAYOUT)


def defaults_to_slots(p: AttentionProblem, chip: Chip) -> bool:
    """Wide heads on A2 mean the stock kernel, unless the plan describes another. The stock one shares UB anyway."""
    fits_stock = p.plan == Plan(l1=p.plan.l1, accumulator=p.plan.accumulator, ub_shared=p.plan.ub_shared)
    return chip.npu_arch == ARCH_A2 and p.head_dim > WIDE_HEAD and fits_stock
