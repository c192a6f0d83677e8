"""Writes GEMM tilings as C++ declarations, and as the lines of a kernel table."""

import json
from collections.abc import Sequence

from tilesat.models.operator import Instance
from tilesat.schemas.cutlass import SHAPES, GemmProblem
from tilesat.schemas.dtypes import DataType
from tilesat.schemas.errors import InputError
from tilesat.schemas.results import Solution, Tiling
from tilesat.solver.expr import Expr
from tilesat.solver.judge import Judge

HEADERS = ("cutlass/gemm/device/gemm.h", "cutlass/gemm/device/gemm_splitk_parallel.h")
_TYPES = {
    DataType.FLOAT32: "float",
    DataType.TFLOAT32: "cutlass::tfloat32_t",
    DataType.FLOAT16: "cutlass::half_t",
    DataType.BFLOAT16: "cutlass::bfloat16_t",
    DataType.INT8: "int8_t",
    DataType.INT32: "int32_t",
}
_LAYOUTS = {"row": "cutlass::layout::RowMajor", "col": "cutlass::layout::ColumnMajor"}
_ARCH_TAGS = (50, 60, 61, 70, 75, 80)  # later GPUs run the kernels of the last
_KEPT = ("element_A", "layout_A", "element_B", "layout_B", "element_C", "layout_C", "element_accumulator", "op_class")


def _type(element: DataType) -> str:
    if element not in _TYPES:
        raise InputError(f"a declaration can be written for {', '.join(_TYPES)}, but not for {element}")
    return _TYPES[element]


def _shape(tiling: Tiling, name: str) -> list[int]:
    return [int(tiling[f"{name}_{axis}"]) for axis in "mnk"]


def declaration(p: GemmProblem, tiling: Tiling, name: str = "Gemm") -> str:
    """The `using` declaration of one kernel, legal or not."""
    output, accumulator, count = _type(p.element_C), _type(p.element_accumulator), tiling["alignment_C"]
    combine, scalar = (
        ("LinearCombinationClamp", "float") if p.element_C.bits == 8 else ("LinearCombination", accumulator)
    )
    tag = max((tag for tag in _ARCH_TAGS if tag <= int(tiling["arch"])), default=_ARCH_TAGS[0])
    arguments = [
        f"{_type(p.element_A)}, {_LAYOUTS[p.layout_A]}",
        f"{_type(p.element_B)}, {_LAYOUTS[p.layout_B]}",
        f"{output}, {_LAYOUTS[p.layout_C]}",
        accumulator,
        f"cutlass::arch::OpClass{'Simt' if p.op_class == 'simt' else 'TensorOp'}, cutlass::arch::Sm{tag}",
        *("cutlass::gemm::GemmShape<{}, {}, {}>".format(*_shape(tiling, shape)) for shape in SHAPES),
        f"cutlass::epilogue::thread::{combine}<{output}, {count}, {accumulator}, {scalar}>",
    ]
    alignments = [tiling["alignment_A"], tiling["alignment_B"]]
    if is_parallel := tiling["split_k_mode"] == "parallel":
        if p.layout_C == "col":  # unlike Gemm, this template swaps the operands but not their alignments
            alignments.reverse()
        arguments += [
            f"cutlass::epilogue::thread::Convert<{accumulator}, {count}, {accumulator}>",
            f"cutlass::reduction::thread::ReduceAdd<{accumulator}, {accumulator}, {count}>",
            "cutlass::gemm::threadblock::GemmSplitKHorizontalThreadblockSwizzle",
        ]
    else:
        arguments.append("cutlass::gemm::threadblock::GemmIdentityThreadblockSwizzle<>")
    arguments.append("/*Stages=*/{}, /*AlignmentA=*/{}, /*AlignmentB=*/{}".format(tiling["stages"], *alignments))
    if tiling["split_k_mode"] == "serial":
        arguments.append("/*SplitKSerial=*/true")
    template = "GemmSplitKParallel" if is_parallel else "Gemm"
    return f"using {name} = cutlass::gemm::device::{template}<\n    " + ",\n    ".join(arguments) + ">;\n"


def declarations(instance: Instance, solutions: Sequence[Solution]) -> str:
    """A header that declares `Gemm`, then `Gemm2` and so on."""
    needs_parallel = any(solution.tiling["split_k_mode"] == "parallel" for solution in solutions)
    blocks = ["".join(f"#include <{header}>\n" for header in HEADERS[: 1 + needs_parallel])]
    for rank, solution in enumerate(solutions, 1):
        model, tiling = instance.model, solution.tiling
        judge = Judge(model, {name: model.fields[name].encode(value) for name, value in tiling.items()})
        threads, smem, workspace = (judge.value(Expr.named(name)) for name in ("threads", "smem", "workspace"))
        comment = f"// {threads} threads and {smem} bytes of shared memory a block\n"
        if workspace:
            comment += f"// Call with split_k_slices = {tiling['split_k_slices']} and {workspace} bytes of workspace\n"
        blocks.append(comment + declaration(instance.problem, tiling, "Gemm" if rank == 1 else f"Gemm{rank}"))
    return "\n".join(blocks)


def kernel_lines(instance: Instance, solutions: Sequence[Solution]) -> str:
    """One line for each key. Of tilings that differ only in what no key holds, the first is kept."""
    lines: dict[str, str] = {}
    for tiling in (solution.tiling for solution in solutions):
        rest = {name: value for name, value in tiling.items() if not name.startswith((*SHAPES, "split_k_slices"))}
        types = {name: getattr(instance.problem, name) for name in _KEPT}
        kernel = {"kind": "gemm", **types, **{name: _shape(tiling, name) for name in SHAPES}, **rest}
        lines.setdefault(json.dumps(kernel | {"arch": None, "alignment_C": None}), json.dumps(kernel) + "\n")
    return "".join(lines.values())
