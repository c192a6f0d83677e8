"""Reads the rows of the CSV that `cutlass_profiler --output` writes."""

import re
from collections.abc import Mapping
from typing import Any

from tilesat.core.rows import MICROSECONDS, read_time
from tilesat.schemas.errors import InputError, at_place
from tilesat.schemas.names import fold
from tilesat.schemas.problems.cutlass import GemmProblem
from tilesat.schemas.rows import Row

_OTHER_PROVIDERS = ("cublas", "cudnn", "reference_host", "reference_device")
_GOOD_DISPOSITIONS = ("passed", "notverified")
_WIDEST_STORE_BITS, _MOST_STORED = 128, 8  # as the library's generator chooses the epilogue's vector


def is_profiler_row(cells: Mapping[str, Any]) -> bool:
    """Whether a row has a column that only the profiler writes."""
    return "operationkind" in map(fold, cells)


def profiler_rows(op: str, place: str, cells: Mapping[str, Any]) -> list[Row]:
    """The row's kernel, problem and time. The rows of other providers, such as cuBLAS, time no CUTLASS kernel."""
    row = {fold(name): str(value).lower() for name, value in cells.items()}
    is_header = row.get("operationkind") == "operationkind"  # of a further report, joined to the first
    if is_header or row.get("provider") in _OTHER_PROVIDERS:
        return []
    with at_place(place):
        try:
            if gap := _outside_the_model(op, row):
                return [Row(place, unsupported=gap)]
            problem = _problem(row)
            try:
                parsed = GemmProblem.parse(problem, "the kernel")
            except InputError as error:  # a complex type, say, or an interleaved layout
                return [Row(place, unsupported=str(error))]
            tiling = _tiling(row, parsed)
        except KeyError as error:
            raise InputError(f"the profiler's row has no {error.args[0]}") from None
        if row.get("status", "success") != "success":
            return [Row(place, tiling, problem, error=row["status"])]
        if fold(row.get("disposition", "passed")) not in _GOOD_DISPOSITIONS:
            return [Row(place, tiling, problem, error=row["disposition"])]
        return [Row(place, tiling, problem, time_us=read_time(row.get("runtime"), MICROSECONDS["ms"]))]


def _outside_the_model(op: str, row: Mapping[str, str]) -> str | None:
    if row["operationkind"] != "gemm" or op != "cutlass-gemm":
        return "only the profiler's gemm rows are read, by cutlass-gemm"
    if row["operation"].startswith("cutlass3x"):
        return "the rules do not cover 3.x kernels"
    if row.get("gemmkind", "gemm") not in ("gemm", "universal"):
        return f"the rules do not cover gemm_kind={row['gemmkind'][:40]}"
    return "the rules do not cover a batch" if _count(row, "batch_count", 1) > 1 else None


def _problem(row: Mapping[str, str]) -> dict[str, Any]:
    problem: dict[str, Any] = {size: _count(row, size) for size in "mnk"}
    problem |= {"element_accumulator": row["accum"], "op_class": row["opclass"]}
    for operand in "ABC":
        problem[f"element_{operand}"], _, problem[f"layout_{operand}"] = row[operand.lower()].partition(":")
    return problem


def _tiling(row: Mapping[str, str], problem: GemmProblem) -> dict[str, Any]:
    slices = _count(row, "split_k_slices", 1)
    mode = row.get("splitkmode", "serial") if slices > 1 else "none"
    tiling: dict[str, Any] = {"stages": row["stages"], "split_k_slices": slices, "split_k_mode": mode}
    for axis in "mnk":
        block, warps = _count(row, f"cta_{axis}"), _count(row, f"warps_{axis}")
        if block % warps:
            raise InputError(f"warps_{axis}={warps} does not divide cta_{axis}={block}")
        tiling[f"threadblock_shape_{axis}"] = block
        tiling[f"warp_shape_{axis}"] = block // warps
        tiling[f"instruction_shape_{axis}"] = row[f"inst{axis}"]
    if aligned := re.search(r"_align(\d{1,4})\b", row["operation"]):
        tiling["alignment_A"] = tiling["alignment_B"] = int(aligned[1])
        if not problem.element_A.is_integer and mode != "parallel":
            tiling["alignment_C"] = min(int(aligned[1]), _MOST_STORED, _WIDEST_STORE_BITS // problem.element_C.bits)
    return tiling


def _count(row: Mapping[str, str], name: str, default: int | None = None) -> int:
    text = row[fold(name)] if default is None else row.get(fold(name), str(default))
    if not re.fullmatch(r"[1-9]\d{0,9}(\.0*)?", text):
        raise InputError(f"{name} must be a positive whole number, not {text[:40]!r}")
    return int(text.partition(".")[0])
