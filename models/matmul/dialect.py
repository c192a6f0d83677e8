"""Ascend C's matmul: tuning banks in, and `TCubeTiling` in and out."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tilesat.core.operator import Dialect, Emitter, Instance, Operator
from tilesat.models.matmul.tcube import own_fields
from tilesat.schemas.errors import InputError
from tilesat.schemas.names import fold
from tilesat.schemas.rows import Row

# Kernels as the vendor's tools record them. One that its compiler generates walks its block as a user's own does.
_RECORDED_KERNELS = {
    "generated": {"kernel": "api"},
    "a_resident": {"kernel": "waves", "resident": "a"},
    "b_resident": {"kernel": "waves", "resident": "b"},
}
_KERNEL_OF_FIELD = {"batchL1": "batched", "batchL0": "batched", "mTailCnt": "sliding", "nTailCnt": "sliding"}


class Cann(Dialect):
    """Reads CANN's tuning banks, and reads and writes a whole `TCubeTiling`."""

    def read_problem(self, operator: Operator, given: Mapping[str, Any]) -> Mapping[str, Any]:
        problem = {**given, **_RECORDED_KERNELS.get(str(given.get("kernel")), {})}
        for member, name in (("Ka", "k"), ("isBias", "bias")):
            if member in problem and name not in map(fold, problem):
                problem[name] = problem.pop(member)
        return problem

    def read_tiling(self, instance: Instance, given: Mapping[str, Any]) -> Mapping[str, Any]:
        for name, kernel in _KERNEL_OF_FIELD.items():
            if name in given and name not in instance.model.fields:
                raise InputError(f"{name} is a field only with kernel={kernel}")
        return own_fields(instance, given)

    def read_vendor_file(self, operator: Operator, path: Path) -> list[Row] | None:
        from tilesat.models.ascend.banks import bank_rows
        from tilesat.models.matmul.bank_file import read_bank

        rows = bank_rows(path)
        return None if rows is None else read_bank(path, rows)

    def read_dump(self, operator: Operator, source: Path | bytes, offset: int | None) -> list[Row] | None:
        from tilesat.models.matmul.tcube_dump import read_dump, read_file

        if isinstance(source, bytes):
            return read_dump(operator.name, "the tiling", source, offset)
        return read_file(operator.name, source, offset)

    def emitters(self, operator: Operator) -> Mapping[str, Emitter]:
        from tilesat.models.matmul.tcube_code import EMITTERS

        return EMITTERS


DIALECT = Cann()
