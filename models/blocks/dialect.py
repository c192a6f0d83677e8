"""Kernels described by their blocks: sizes as plain words in, and Triton's configurations out."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from tilesat.core.operator import Dialect, Emitter, Instance, Operator
from tilesat.models.blocks.prune import prune_source
from tilesat.schemas.errors import InputError
from tilesat.schemas.names import fold, resolve_name
from tilesat.schemas.problems.blocks import MEMORIES, BlocksProblem
from tilesat.schemas.results import Solution

LAUNCH_OPTIONS = ("num_stages", "num_warps")  # arguments of a triton.Config, which would override its dictionary


@dataclasses.dataclass(frozen=True)
class KernelFile(Operator):
    """`blocks` with a stored problem, its `example`, which a given problem only changes."""


class Triton(Dialect):
    """Reads sizes as plain words, and emits configs and pruning functions for `triton.autotune`."""

    def read_problem(self, operator: Operator, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """A name that is one of the kernel's sizes changes that size."""
        problem = dict(operator.example) if isinstance(operator, KernelFile) else {}
        fields = {fold(name): name for name in BlocksProblem.model_fields}
        stored_sizes = problem.get("sizes", {})
        words = {name: value for name, value in given.items() if name in stored_sizes or fold(name) not in fields}
        problem |= {fields[fold(name)]: value for name, value in given.items() if name not in words}
        if not isinstance(problem.get("sizes", {}), Mapping):
            return problem
        sizes = {**stored_sizes, **problem.get("sizes", {})}
        for name, value in words.items():
            if name not in sizes and isinstance(problem.get("blocks"), Mapping | list) and name in problem["blocks"]:
                raise InputError(f"{name} is a block, not a size: give it with --fix or --tiling")
            sizes[resolve_name("size or field", name, [*sizes, *fields.values()])] = value
        return problem | {"sizes": sizes}

    def emitters(self, operator: Operator) -> Mapping[str, Emitter]:
        return {"triton": _configs, "prune": lambda instance, solutions: prune_source(instance)}


def _configs(instance: Instance, solutions: Sequence[Solution]) -> str:
    """Names are identifiers and values are numbers, so nothing needs escaping."""
    lines = [f"# Cheapest first, for {instance.chip.name!r}. The bytes are estimates.", "configs = ["]
    for solution in solutions:
        tiling = solution.tiling.items()
        entries = ", ".join(f'"{name}": {value!r}' for name, value in tiling if name not in LAUNCH_OPTIONS)
        options = "".join(f", {name}={value!r}" for name, value in tiling if name in LAUNCH_OPTIONS)
        used = ", ".join(f"{name.upper()} {solution.usage[name].bytes}" for name in MEMORIES if name in solution.usage)
        lines.append(f"    triton.Config({{{entries}}}{options})," + (f"  # {used}" if used else ""))
    return "\n".join([*lines, "]", ""])


DIALECT = Triton()
