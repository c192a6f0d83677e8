"""CATLASS: nested tilings in, and `GemmShape` lines out."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from tilesat.formats.dialects import Dialect, Emitter
from tilesat.models.cube._catlass_tiling import STAGES
from tilesat.models.operator import Instance, Operator
from tilesat.schemas.base import fold, resolve_keys, split_list
from tilesat.schemas.errors import InputError
from tilesat.schemas.results import Solution, Tiling

_GROUPS = {
    "l1": ("l1_m", "l1_n", "l1_k"),
    "l0": ("l0_m", "l0_n", "l0_k"),
    "stages": STAGES,
    "swizzle": ("swizzle_offset", "swizzle_direction"),
}


class Catlass(Dialect):
    def read_tiling(self, instance: Instance, given: Mapping[str, Any]) -> Mapping[str, Any]:
        flat: dict[str, Any] = {}
        for name, value in given.items():
            group = fold(str(name)).removesuffix("tileshape")
            for field, part in (_spread(group, value) if group in _GROUPS else {name: value}).items():
                if field in flat:
                    raise InputError(f"tiling field {field!r} is given twice")
                flat[field] = part
        return flat

    def emitters(self, operator: Operator) -> Mapping[str, Emitter]:
        return {"cpp": _shapes, "nested": _nested}


def _spread(group: str, value: Any) -> Mapping[str, Any]:
    fields, parts = _GROUPS[group], split_list(value)
    if isinstance(parts, Mapping):
        return resolve_keys(f"part of {group}", parts, fields)
    if not isinstance(parts, list | tuple) or len(parts) != len(fields):
        raise InputError(f"{group} takes {len(fields)} values ({', '.join(fields)}), not {str(value)[:60]!r}")
    return dict(zip(fields, parts, strict=True))


def _listed(tiling: Tiling, group: str) -> str:
    return ", ".join(str(tiling[field]) for field in _GROUPS[group])


def _shapes(instance: Instance, solutions: Sequence[Solution]) -> str:
    """Tilings after the first are commented out, so that the text compiles as it is."""
    blocks = []
    for rank, solution in enumerate(solutions, 1):
        tiling, cycles = solution.tiling, solution.cost.cycles if solution.cost else 0
        stages = ", ".join(f"{name}={tiling[name]}" for name in STAGES) + (", unit flag" if tiling["unit_flag"] else "")
        lines = [
            f"using L1TileShape = GemmShape<{_listed(tiling, 'l1')}>;",
            f"using L0TileShape = GemmShape<{_listed(tiling, 'l0')}>;",
            f"using BlockScheduler = Gemm::Block::GemmIdentityBlockSwizzle<{_listed(tiling, 'swizzle')}>;",
        ][: 2 if instance.problem.policy == "single-core-splitk" else 3]  # that policy has a scheduler of its own
        title = f"// #{rank}, {instance.problem.policy} with {stages}: {cycles} modelled cycles"
        blocks.append("\n".join([title, *(line if rank == 1 else f"// {line}" for line in lines)]) + "\n")
    return "\n".join(blocks)


def _nested(instance: Instance, solutions: Sequence[Solution]) -> str:
    def nest(tiling: Tiling) -> dict[str, Any]:
        lists = {group: [tiling[field] for field in fields] for group, fields in _GROUPS.items()}
        return lists | {"stages": {name: tiling[name] for name in STAGES}, "unit_flag": tiling["unit_flag"]}

    return "".join(json.dumps(nest(solution.tiling)) + "\n" for solution in solutions)


DIALECT = Catlass()
