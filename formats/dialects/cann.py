"""Ascend C's matmul: tuning banks in, and `TCubeTiling` out."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

from tilesat.formats.dialects import Dialect, Emitter
from tilesat.formats.tables import is_sheet, read_objects
from tilesat.models.operator import Instance, Operator
from tilesat.schemas.cases import Case
from tilesat.schemas.results import Solution


class Cann(Dialect):
    def read_cases(self, operator: Operator, path: Path) -> list[Case] | None:
        from tilesat.formats.bank import read_bank

        rows = iter(()) if is_sheet(path) else read_objects(path)
        first = next(rows, None)
        return read_bank(path, itertools.chain([first], rows)) if first and "info_dict" in first[1] else None

    def emitters(self, operator: Operator) -> Mapping[str, Emitter]:
        return {"cpp": _host_code, "cpp-struct": _kernel_code}


def _members(instance: Instance, solution: Solution) -> dict[str, int]:
    p = instance.problem
    sizes = {"M": p.m, "N": p.n, "Ka": p.k, "Kb": p.k, "isBias": int(p.bias)}
    return sizes | {name: int(value) for name, value in solution.tiling.items()}


def _code(instance: Instance, solutions: Sequence[Solution], kind: str, statement: str) -> str:
    blocks = []
    for rank, solution in enumerate(solutions, 1):
        tiling = "tiling" if rank == 1 else f"tiling{rank}"
        cycles = solution.cost.cycles if solution.cost else 0
        lines = [
            f"// kernel {instance.problem.kernel}, {instance.problem.dtype}: {cycles} modelled cycles",
            f"{kind} {tiling};",
        ]
        lines += [statement.format(tiling, name, value) for name, value in _members(instance, solution).items()]
        blocks.append("\n".join(lines) + "\n")
    return "\n".join(blocks)


def _host_code(instance: Instance, solutions: Sequence[Solution]) -> str:
    return _code(instance, solutions, "optiling::TCubeTiling", "{}.set_{}({});")


def _kernel_code(instance: Instance, solutions: Sequence[Solution]) -> str:
    return _code(instance, solutions, "AscendC::tiling::TCubeTiling", "{}.{} = {};")


DIALECT = Cann()
