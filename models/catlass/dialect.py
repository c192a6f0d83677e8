"""CATLASS: nested tilings in, and `GemmShape` lines out."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilesat.core.operator import Dialect, Emitter, Instance, Operator
from tilesat.models.ascend.units import ARCH_950
from tilesat.models.catlass.fields import STAGES
from tilesat.schemas.base import split_list
from tilesat.schemas.errors import InputError
from tilesat.schemas.names import fold, resolve_keys
from tilesat.schemas.results import Solution
from tilesat.schemas.terms import Tiling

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
        return {"cpp": _cpp, "tla": _tla, "nested": _nested}


def _spread(group: str, value: Any) -> Mapping[str, Any]:
    fields, parts = _GROUPS[group], split_list(value)
    if isinstance(parts, Mapping):
        return resolve_keys(f"part of {group}", parts, fields)
    if not isinstance(parts, list | tuple) or len(parts) != len(fields):
        raise InputError(f"{group} takes {len(fields)} values ({', '.join(fields)}), not {str(value)[:60]!r}")
    return dict(zip(fields, parts, strict=True))


def _listed(tiling: Tiling, group: str) -> str:
    return ", ".join(str(tiling[field]) for field in _GROUPS[group])


def _cpp(instance: Instance, solutions: Sequence[Solution]) -> str:
    return _declared(instance, solutions, _tla_types if instance.problem.policy == "tla-pingpong" else _gemm_shapes)


def _tla(instance: Instance, solutions: Sequence[Solution]) -> str:
    if instance.problem.policy not in ("pingpong", "tla-pingpong"):
        raise InputError(f"policy {instance.problem.policy} takes GemmShape types: use --emit cpp")
    return _declared(instance, solutions, _tla_types)


def _gemm_shapes(instance: Instance, tiling: Tiling) -> list[str]:
    return [f"using {level.upper()}TileShape = GemmShape<{_listed(tiling, level)}>;" for level in ("l1", "l0")]


def _tla_types(instance: Instance, tiling: Tiling) -> list[str]:
    arch = "Arch::Ascend950" if instance.chip.npu_arch == ARCH_950 else "Arch::AtlasA2"
    arguments = {"ENABLE_UNIT_FLAG": tiling["unit_flag"]}
    policy = "MmadPingpongTlaV2"
    if instance.problem.policy == "tla-pingpong":
        policy = "MmadPingpong"
        arguments |= {"USE_HF32_MODE": False, "L0C_STAGES": tiling["l0c"], "ENABLE_L1_RESIDENT": False}
        arguments |= {f"{name.upper()}_STAGES": tiling[name] for name in ("l1a", "l1b", "l0a", "l0b")}
    named = ", ".join(f"/*{name}=*/{str(value).lower()}" for name, value in arguments.items())
    lines = [f"using DispatchPolicy = Gemm::{policy}<{arch}, {named}>;"]
    for level in ("l1", "l0"):
        extents = ", ".join(f"tla::Int<{tiling[field]}>" for field in _GROUPS[level])
        lines.append(f"using {level.upper()}TileShape = tla::Shape<{extents}>;")
    return lines


def _declared(instance: Instance, solutions: Sequence[Solution], types: Callable[[Instance, Tiling], list[str]]) -> str:
    """Tilings after the first are commented out, so that the text compiles as it is."""
    blocks = []
    for rank, solution in enumerate(solutions, 1):
        tiling, lines = solution.tiling, types(instance, solution.tiling)
        if instance.problem.policy != "single-core-splitk":  # that policy has a scheduler of its own
            lines.append(f"using BlockScheduler = Gemm::Block::GemmIdentityBlockSwizzle<{_listed(tiling, 'swizzle')}>;")
        stages = ", ".join(f"{name}={tiling[name]}" for name in STAGES) + (", unit flag" if tiling["unit_flag"] else "")
        cost = f": {solution.cost.cycles} modelled cycles" if solution.cost else ""
        title = f"// #{rank}, {instance.problem.policy} with {stages}{cost}"
        blocks.append("\n".join([title, *(line if rank == 1 else f"// {line}" for line in lines)]) + "\n")
    return "\n".join(blocks)


def _nested(instance: Instance, solutions: Sequence[Solution]) -> str:
    def nest(tiling: Tiling) -> dict[str, Any]:
        lists = {group: [tiling[field] for field in fields] for group, fields in _GROUPS.items()}
        return lists | {"stages": {name: tiling[name] for name in STAGES}, "unit_flag": tiling["unit_flag"]}

    return "".join(json.dumps(nest(solution.tiling)) + "\n" for solution in solutions)


DIALECT = Catlass()
